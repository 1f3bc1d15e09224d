"""From a recorded graph to the code that an `Interpreter` runs, in either precision."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from _adamplus_native import compiler
from _adamplus_native.compiler import Code, Graph
from _adamplus_native.machine import Op

from .._typing import Indices, Precision, Reals
from .loops import roll_sums
from .tape import Tape

# Past this many products, the Gram matrix costs more to compile and to factor than it saves.
_LARGEST_GRAM = 1 << 20

# Rough nanoseconds per lane of an instruction.
_COSTS = np.full(len(Op), 0.05)
_COSTS[[Op.DIVIDE, Op.SQRT]] = 0.1
_COSTS[[Op.EXP, Op.SIN, Op.COS]] = 0.2
_COSTS[Op.CALL] = 2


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
        compiler.regroup_chains(graph, roots)
        self._graph, (*self._outputs, self._fault) = compiler.simplify(graph, roots)
        self._columns = {int(k): columns[int(k)] for k in self._leaves(Op.COLUMN)}
        self._data = [int(entry) for entry in self._leaves(Op.DATUM)]

        self.values = self._schedule(self._graph, self._outputs, self._fault, [])
        graph, squares, results, worst = self._expand()
        self.changes = self._schedule(graph, results, worst, [])
        size = compiler.gram_size(squares) + n_parameters**2
        self.sum_of_squares = bool(squares) and size <= _LARGEST_GRAM

    @cached_property
    def gram(self) -> tuple[Code, NDArray[np.intc]]:
        """Its code, and the flat place in the matrix of each row that follows the data."""
        graph, squares, results, worst = self._expand()
        places, entries = compiler.gram_entries(graph, squares, self.n_parameters)
        return self._schedule(graph, results, worst, entries), np.array(places, np.intc)

    @property
    def cost(self) -> float:
        return _cost(self.changes)

    @property
    def fits_float32(self) -> bool:
        constants = [column for column in self._columns.values() if column.dtype.kind == "f"]
        sizes = np.abs(np.concatenate([self._leaves(Op.CONSTANT), *constants]))
        sizes, limits = sizes[(sizes > 0) & (sizes < np.inf)], np.finfo(np.float32)
        return bool(sizes.min() >= float(limits.tiny) and sizes.max() <= float(limits.max))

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

    def _leaves(self, op: Op) -> Any:
        nodes = self._graph.view()
        return nodes["value"][nodes["op"] == op.value]

    def _expand(self) -> tuple[Graph, list[compiler.Square], list[int], int]:
        graph = Graph(self._graph.view())
        negative = {k for k, column in self._columns.items() if column.min() < 0}
        squares = compiler.find_squares(graph, self._outputs[0], negative) or []
        stencil = compiler.Stencil(graph, self.n_parameters)
        changes, worst = stencil.expand(self._outputs, self._fault, squares)
        return graph, squares, self._outputs + changes.ravel().tolist(), worst

    def _schedule(self, graph: Graph, results: list[int], fault: int, extra: list[int]) -> Code:
        d, first_extra = self.n_parameters, self.fault_row + 1 + len(self._data)
        rows = [*range(3 * d, 3 * d + len(results)), self.fault_row]
        rows += range(first_extra, first_extra + len(extra))
        outputs = [*results, fault, *extra]
        return compiler.schedule(graph, outputs, rows, d, self.fault_row + 1, self._data)


def _cost(code: Code) -> float:
    own = float(_COSTS[code.instructions[:, 0]].sum())
    return own + sum(loop.length * _cost(loop.body) for loop in code.loops)
