"""SciPy's `curve_fit`, for a whole stack of curves."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_floats
from .._jit import Jitted
from .._search.objective import Data, Objective
from .._search.options import make_objective
from .._typing import Floats
from .curves import Curves
from .minimize import solve
from .misfit import FitJob, Misfit, PlainMisfit
from .result import ManyResult
from .table import Table

# SciPy's choices of a method and of when to stop. Here the polish goes as far as float64 allows.
_NOT_NEEDED = ("method", "jac", "ftol", "xtol", "gtol", "x_scale", "diff_step", "epsfcn")


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Any = (-np.inf, np.inf),
    nan_policy: Literal["raise", "omit"] | None = None,
    full_output: bool = False,
    *,
    check_finite: bool | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *params)` to each curve of a stack, by least squares.

    Parameters
    ----------
    f
        The model, plain or `jit(f)`.
    xdata
        What `f` takes first. With the shape of `ydata`, it holds each curve's own.
    ydata
        (..., n). It is read a chunk at a time, so it may be a memory map.
    p0
        (d,) or (..., d). It is not needed if the bounds are finite.
    sigma, absolute_sigma
        Standard deviations that broadcast against `ydata`. Unless they are absolute, `pcov` is
        scaled by each fit's reduced chi-square.
    bounds
        `(low, high)`, each a number, (d,) or (..., d); or `scipy.optimize.Bounds`.
    nan_policy
        `None`: a curve with NaN fails alone. "omit" leaves out such points, and "raise" raises.
    full_output
        Also return the `ManyResult`, whose `fun` is the chi-square.
    check_finite
        Raise if `ydata` holds NaN or infinity.
    **options
        Those of `minimize_many`, such as `workers`. SciPy's `method`, `jac` and tolerances are
        accepted and not needed.

    Returns
    -------
    popt, pcov
        (..., d) and (..., d, d). Both are NaN where a fit has failed, and `pcov` is infinite where
        the data does not determine the parameters.
    """
    if not callable(f):
        raise TypeError(f"f must be callable, got {f!r}")
    if "max_nfev" in options:
        options["maxfev"] = options.pop("max_nfev")
    options = {name: value for name, value in options.items() if name not in _NOT_NEEDED}
    model = f.__wrapped__ if isinstance(f, Jitted) else f
    curves = Curves(xdata, ydata, sigma, nan_policy, bool(check_finite))
    box, start = _box_and_start(model, curves.shape, bounds, p0)
    table, d = Table(curves.size, curves.read, box, start, None), box.shape[-2]
    curves.prepare(model, table)

    def build(points: Floats, rows: Data) -> Objective:
        misfit = Misfit(model, None if curves.own_x else curves.xdata, curves.omits)
        if isinstance(f, Jitted):
            objective = make_objective(Jitted(misfit), (), (), False, points, rows)[0]
            if objective.sum_of_squares:  # unless the model is too large, or is constant
                return objective
        return PlainMisfit(misfit, d, rows)

    trusts_start = p0 is not None and not isinstance(f, Jitted)
    columns, note = solve(table, build, FitJob, trusts_start, **options)
    pcov, dof = columns.pop("pcov"), columns.pop("dof")
    if not absolute_sigma:
        with np.errstate(all="ignore"):
            undetermined = np.isinf(pcov[:, 0, 0]) | (dof <= 0) & ~np.isnan(pcov[:, 0, 0])
            pcov *= (columns["fun"] / dof)[:, None, None]
        pcov[undetermined] = np.inf
    shaped = {name: a.reshape(curves.shape + a.shape[1:]) for name, a in columns.items()}
    result = ManyResult(**shaped, note=note)
    popt = np.where(result.success[..., None], result.x, np.nan)
    return (popt, pcov.reshape(*curves.shape, d, d), result)[: 3 if full_output else 2]


def _box_and_start(
    model: Callable[..., Any], shape: tuple[int, ...], bounds: Any, p0: ArrayLike | None
) -> tuple[Floats, Floats | None]:
    """The bounds and `x0` as `minimize_many` takes them."""
    ends = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else tuple(bounds)
    if len(ends) != 2:
        raise ValueError(
            f"bounds must have 2 entries, the lower bounds and the upper, but it has {len(ends)}"
        )
    low, high = (np.atleast_1d(as_floats(end, "bounds")) for end in ends)
    start = None if p0 is None else np.atleast_1d(as_floats(p0, "p0"))
    d = max(low.shape[-1], high.shape[-1]) if start is None else start.shape[-1]
    if d == 1 and start is None:
        d = _count_parameters(model)
    low, high = np.broadcast_arrays(*(_per_curve(end, "bounds", shape, d) for end in (low, high)))
    if start is not None:
        start = _per_curve(start, "p0", shape, d)
    elif np.isinf(low).any() or np.isinf(high).any():  # As in SciPy: 1, or 1 inside a bound.
        with np.errstate(invalid="ignore"):
            inside = np.where(np.isinf(high), low + 1, (low + high) / 2)
        start = np.where(np.isinf(low), np.where(np.isinf(high), 1, high - 1), inside)
    return np.stack([low, high], axis=-1), start


def _per_curve(array: Floats, name: str, shape: tuple[int, ...], d: int) -> Floats:
    """As (d,) if all curves share it, and otherwise (P, d)."""
    try:
        if array.ndim == 1:
            return np.broadcast_to(array, d)
        return np.broadcast_to(array, (*shape, d)).reshape(math.prod(shape), d)
    except ValueError:
        raise ValueError(
            f"{name} must have the shape {(d,)} or {(*shape, d)}, got {array.shape}"
        ) from None


def _count_parameters(model: Callable[..., Any]) -> int:
    parameters = inspect.signature(model).parameters.values()
    d = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1
    if d < 1:
        raise ValueError("the signature of f does not tell the number of parameters; give p0")
    return d
