"""`minimize_many`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._checks import as_count, as_number
from .._rule import Adam
from .._search.crew import NO_LIMIT
from .._search.objective import Data, Objective
from .._search.options import check_workers, make_objective, make_steering, parse_args, parse_dtype
from .._search.starts import check_points
from .._typing import Floats
from .job import Columns, Job
from .plan import plan_rounds
from .result import ManyResult
from .run import run
from .stacks import parse_data
from .table import Table


def minimize_many(
    fun: Any,
    data: Any,
    bounds: Any = None,
    *,
    x0: ArrayLike | None = None,
    args: Any = (),
    n_seeds: float | None = None,
    integrality: ArrayLike | None = None,
    constraints: Any = (),
    rule: Adam | None = None,
    fd_step: ArrayLike | None = None,
    maxiter: float | None = None,
    maxfev: float | None = None,
    timeout: float | None = None,
    gtol: float | None = None,
    polish: bool = True,
    vectorized: bool = False,
    dtype: DTypeLike | None = None,
    rng: int | np.random.Generator | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> ManyResult:
    """Minimise `fun` for each of `P` rows of data. No problem's result depends on the others.

    The options that are not described here are those of `minimize`, and count for each problem.

    Parameters
    ----------
    fun
        `fun(x, *row, *args)`, or `jit(fun)`, which is recorded once for all rows.
    data
        An array, or a tuple of arrays, whose first axis has the length `P`. It is read a chunk at
        a time, so it may be a memory map.
    bounds
        (d, 2) for all problems, or (P, d, 2).
    x0
        (d,) or (P, d). Of equally good minima, the result is the one that `x0` leads to.
    n_seeds
        By default each problem gets two, and more while their ends disagree.
    constraints
        The same for every problem: their functions take `x` alone.
    vectorized
        `x` has the shape (d, m), and each part of the row has a last axis of length `m` too.
    timeout
        Seconds for the whole call. The problems that it cuts off are NaN and `UNFINISHED`.
    """
    options = dict(locals())
    for name in ("fun", "data", "bounds", "x0", "args", "integrality", "constraints", "vectorized"):
        del options[name]

    def build(points: Floats, rows: Data) -> Objective:
        return make_objective(fun, parse_args(args), constraints, vectorized, points, rows)[0]

    columns, note = solve(Table(*parse_data(data), bounds, x0, integrality), build, **options)
    return ManyResult(**columns, note=note)


def solve(
    table: Table,
    build: Callable[[Floats, Data], Objective],
    kind: type[Job] = Job,
    trusts_start: bool = False,
    /,
    *,
    n_seeds: float | None = None,
    rule: Adam | None = None,
    fd_step: ArrayLike | None = None,
    maxiter: float | None = None,
    maxfev: float | None = None,
    timeout: float | None = None,
    gtol: float | None = None,
    polish: bool = True,
    dtype: DTypeLike | None = None,
    rng: int | np.random.Generator | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> tuple[Columns, str]:
    """The results, and a note on them. `build(points, rows)` makes the objective from a sample."""
    steering = make_steering(rule, fd_step, gtol, table.n_parameters)
    seconds = math.inf if timeout in (None, math.inf) else as_number(timeout, "timeout")
    if not table.size:
        return kind.blank(0, table.n_parameters), ""
    sample = table.sample()
    x0 = None if sample.lacks_start()[0] else sample.x0
    objective = build(check_points(sample.box, x0), sample.data)
    check_workers(workers, objective)
    rounds = plan_rounds(
        objective,
        has_start=table.x0 is not None,
        trusts_start=trusts_start,
        automatic=steering.automatic,
        n_seeds=None if n_seeds is None else as_count(n_seeds, "n_seeds", least=1),
        maxiter=None if maxiter is None else as_count(maxiter, "maxiter"),
        maxfev=NO_LIMIT if maxfev is None else min(as_count(maxfev, "maxfev", 1), NO_LIMIT),
        polish=bool(polish),
    )
    entropy = int(np.random.default_rng(rng).integers(1 << 63))
    job = kind(objective, steering, parse_dtype(dtype), rounds, entropy, bool(polish))
    columns, in_time = run(job, table, workers, seconds, progress)
    return columns, "" if in_time else "Out of time. Raise timeout."
