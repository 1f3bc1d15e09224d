"""From a recorded graph to the code that an `Interpreter` runs, in either precision."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _adamplus_native import compiler
from _adamplus_native.compiler import Code, Graph
from _adamplus_native.machine import Op

from .._typing import Indices, Precision, Reals
from .loops import roll_sums
from .tape import Tape

# Past this many products, the Gram matrix costs more to compile and to factor than it saves.
_LARGEST_GRAM = 1 << 20

_FLOAT32_EXPONENTS = 126

# Rough nanoseconds per lane of an instruction.
_COSTS = np.full(len(Op), 0.05)
_COSTS[[Op.DIVIDE, Op.SQRT, Op.GROWTH]] = 0.1
_COSTS[[Op.EXP, Op.LOG, Op.SIN, Op.COS]] = 0.3
_COSTS[Op.POWER] = 1
_COSTS[Op.CALL] = 6


class Program:
    """Code for the outputs' `values`, for their `changes` too, and on demand for the `gram`."""

    def __init__(
        self, tape: Tape, n_parameters: int, outputs: list[int], fault: int, errors: list[Exception]
    ) -> None:
        self.n_parameters, self.n_outputs = n_parameters, len(outputs)
        self.ufuncs, self.errors = tape.ufuncs, errors
        self.fault_row = 3 * n_parameters + len(outputs) * (1 + 2 * n_parameters)

        roots = [*outputs, fault]
        columns = roll_sums(tape.graph, roots)
        graph, roots = compiler.simplify(tape.graph, roots)
        if compiler.regroup_chains(graph, roots):
            graph, roots = compiler.simplify(graph, roots)
        self._graph, (*self._outputs, self._fault) = graph, roots
        self._columns = {int(k): columns[int(k)] for k in graph.leaf_values(Op.COLUMN)}
        self._data = [int(entry) for entry in graph.leaf_values(Op.DATUM)]

        self.values = self._schedule(self._graph, [], self._fault, [])
        graph, squares, changes, worst = self._expand(for_gram=False)
        self.changes = self._schedule(graph, changes, worst, [])
        size = compiler.gram_size(squares) + n_parameters**2
        self.sum_of_squares = bool(squares) and size <= _LARGEST_GRAM
        self.cost = _cost(self.changes)
        bodies = [loop.body.scalars for loop in self.changes.loops]
        self.fits_float32 = _fit_float32([self.changes.scalars, *bodies, *self._columns.values()])

    @cached_property
    def gram(self) -> tuple[Code, NDArray[np.intc]]:
        """Its code, and the flat place in the matrix of each row that follows the data."""
        graph, squares, changes, worst = self._expand(for_gram=True)
        places, entries = compiler.gram_entries(graph, squares, self.n_parameters)
        return self._schedule(graph, changes, worst, entries), np.array(places, np.intc)

    def columns(self, numbers: list[int], length: int, dtype: Precision) -> tuple[Reals, Indices]:
        """A loop's constant columns, and the places in a row of data of the others, if any."""
        chosen = [self._columns[number] for number in numbers]
        from_data = [column.dtype.kind == "i" for column in chosen]
        values = np.empty((len(chosen), length), dtype)
        entries = np.full((len(chosen) * any(from_data), length), -1, np.intp)
        with np.errstate(over="ignore"):
            for k, column in enumerate(chosen):
                (entries if from_data[k] else values)[k] = column
        return values, entries

    def _expand(self, for_gram: bool) -> tuple[Graph, list[compiler.Square], list[int], int]:
        graph = Graph(self._graph.view())
        negative = {k for k, column in self._columns.items() if column.min() < 0}
        squares = compiler.find_squares(graph, self._outputs[0], negative) or []
        stencil = compiler.Stencil(graph, self.n_parameters)
        return graph, squares, *stencil.expand(self._outputs, self._fault, squares, for_gram)

    def _schedule(self, graph: Graph, changes: list[int], fault: int, extra: list[int]) -> Code:
        """`changes` are those of both sides, of the upper one, or of none."""
        d, first_extra = self.n_parameters, self.fault_row + 1 + len(self._data)
        rows = [
            *range(3 * d, 3 * d + self.n_outputs),
            *range(self.fault_row - len(changes), self.fault_row + bool(self.errors)),
            *range(first_extra, first_extra + len(extra)),
        ]
        outputs = [*self._outputs, *changes, *[fault] * bool(self.errors), *extra]
        return compiler.schedule(graph, outputs, rows, d, self.fault_row + 1, self._data)


def _fit_float32(constants: list[ArrayLike]) -> bool:
    exponents = np.frexp(np.concatenate(constants))[1]  # 0 for 0, infinity and NaN
    return bool(abs(exponents).max() < _FLOAT32_EXPONENTS)


def _cost(code: Code) -> float:
    own = float(_COSTS[code.instructions[:, 0]].sum())
    return own + sum(loop.length * _cost(loop.body) for loop in code.loops)
