"""A recorded function, as an objective for the search."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from _adamplus_native.compiler import MOST_NODES, GraphTooLarge
from _adamplus_native.float64 import Evaluator
from _adamplus_native.machine import Op

from .._search.dense import DenseObjective
from .._search.objective import Constraints, Data, Objective, kernels
from .._typing import Floats, Indices, Precision
from . import functions, ufuncs  # noqa: F401  They fill the tables of what can be recorded.
from .check import check_values
from .errors import PLAIN, TraceError, refusal
from .program import Program
from .recording import record
from .tape import Tape
from .traced import lift, wrap

_FLOAT64 = np.dtype(np.float64)


class TracedObjective(Objective):
    native = True

    def __init__(self, program: Program, constraints: Constraints, data: Data) -> None:
        self.program, self.constraints, self.data = program, constraints, data
        self.n_parameters, self.sum_of_squares = program.n_parameters, program.sum_of_squares
        self.cost, self.fits_float32 = program.cost, program.fits_float32

    def with_data(self, data: Data) -> Self:
        other = copy.copy(self)
        other.data = data
        vars(other).pop("_rows", None)
        return other

    def evaluator(self, dtype: Precision, lanes: int) -> Evaluator:
        width = 512 // np.dtype(dtype).itemsize
        evaluator: Evaluator = kernels(dtype).Interpreter(
            self.program, self._rows, min(lanes, width)
        )
        return evaluator

    @cached_property
    def _rows(self) -> Floats:
        """Each problem's data, flat."""
        flat = [array.reshape(len(array), math.prod(array.shape[1:])) for array in self.data]
        if len(flat) > 1:
            flat = [np.concatenate(flat, axis=1, dtype=np.float64)]
        return np.ascontiguousarray(flat[0], np.float64) if flat else np.empty((0, 0))


def trace(
    fun: Callable[..., Any],
    args: tuple[Any, ...],
    constraints: Constraints,
    data: Data,
    points: Floats,
    problems: Indices,
) -> TracedObjective:
    """Record `fun(x, *row, *args)` and the constraints, and check them at `points` (d, a few)."""
    d, each = len(points), np.arange(len(problems))
    rows = tuple(np.asarray(a[problems], bool if a.dtype == bool else float) for a in data)
    plain = DenseObjective(fun, d, args, constraints, False, rows).evaluator(_FLOAT64, len(each))
    with np.errstate(all="ignore"):
        expected = plain.values(points, each)  # First, so that the function's own errors show.
        try:
            program = _compile(fun, args, constraints, data, d)
        except GraphTooLarge:
            raise TraceError(
                f"the function and its stencil take more than the {MOST_NODES:,} operations that "
                f"jit can hold.\nInstead, {PLAIN}."
            ) from None
        objective = TracedObjective(program, constraints, data)
        try:
            recorded = objective.with_data(rows).evaluator(_FLOAT64, len(each)).values(points, each)
        except Exception as error:
            if error not in program.errors:
                raise
            raise _unrecordable(error) from error
        check_values(plain, points, expected, recorded)
    return objective


def _compile(
    fun: Callable[..., Any], args: tuple[Any, ...], constraints: Constraints, data: Data, d: int
) -> Program:
    tape, errors = Tape(), list[Exception]()
    graph = tape.graph
    x = wrap(tape, graph.leaves(Op.PARAMETER, np.arange(d)))
    row, first = [], 0
    for array in data:
        entries = first + np.arange(math.prod(array.shape[1:])).reshape(array.shape[1:])
        row.append(wrap(tape, graph.leaves(Op.DATUM, entries), array.dtype == bool))
        first += entries.size

    def nodes(result: object, size: int) -> list[int]:
        flat: list[int] = np.reshape(lift(tape, result).nodes, size).tolist()
        return flat

    runs = [lambda: nodes(fun(x.copy(), *(part.copy() for part in row), *args), 1)]
    for function, size in zip(constraints.functions, constraints.sizes, strict=True):
        runs.append(lambda f=function, n=size: nodes(f(x.copy()), n))  # type: ignore[misc]
    if len(constraints.matrix):
        runs.append(lambda: nodes(constraints.matrix @ x, len(constraints.matrix)))
    outputs, faults = [], []
    for run in runs:
        outcome = record(tape, run, errors)
        if outcome.values is None:
            raise _unrecordable(errors[-1]) from errors[-1]
        outputs += outcome.values
        faults.append(outcome.fault)
    fault = graph.accumulate(Op.MAXIMUM, np.unique(faults))[-1]
    return Program(tape, d, outputs, int(fault), errors)


def _unrecordable(error: Exception) -> TraceError:
    return refusal(
        f"jit cannot record the function, which raised {error!r} on traced values only",
        "keep to NumPy's functions, with np.stack for np.array and np.logaddexp.reduce for "
        f"logsumexp, or {PLAIN}",
        error,
    )
