"""From a stack of curves, with their errors and gaps, to rows of data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._checks import as_floats
from .._problem.objective import Data
from .._typing import Floats
from .stacks import as_stack, is_masked, read_flat
from .table import Table


class Curves:
    """A row is `y`, then weights if any are needed, then `x` if each curve has its own."""

    def __init__(
        self, xdata: Any, ydata: Any, sigma: Any, nan_policy: str | None, check_finite: bool
    ) -> None:
        if nan_policy not in (None, "raise", "omit"):
            raise ValueError(f"nan_policy must be None, 'raise' or 'omit', got {nan_policy!r}")
        self._y = as_stack(ydata, "ydata")
        self.shape: tuple[int, ...] = tuple(self._y.shape[:-1])
        self.size, self._n = math.prod(self.shape), self._y.shape[-1]
        self.omits = nan_policy == "omit" or (nan_policy is None and is_masked(self._y))
        self._refuses_nan, self._refuses_inf = check_finite or nan_policy == "raise", check_finite
        self.xdata, self.own_x, self._fewest = xdata, False, 0
        # As in SciPy, `f` gets any other object as it is, such as a table of named columns.
        is_array = isinstance(xdata, list | tuple | range | np.ndarray)
        if is_array or getattr(xdata, "shape", None) in (self._y.shape, (self._n,)):
            stays_on_disk = isinstance(xdata, np.memmap) and xdata.shape == self._y.shape
            self.xdata = xdata if stays_on_disk else as_floats(xdata, "xdata")
        self._sigma = None if sigma is None else _broadcast_sigma(sigma, self._y.shape)

    def prepare(self, model: Callable[..., Any], table: Table) -> None:
        """Learn what takes the parameters to tell, and refuse what must be before any fit."""
        self._fewest = int((table.low < table.high).sum(axis=1).min(initial=table.n_parameters))
        if self._n < max(self._fewest, 1):
            raise ValueError(
                f"ydata has {self._n} points on its last axis, too few for {self._fewest} unknowns"
            )
        if self.size and self.shape and getattr(self.xdata, "shape", None) == self._y.shape:
            point = table.problem(0).check_points()[0, 0]
            self.own_x = _takes_a_row(model, read_flat(self.xdata, slice(0, 1))[0], point)
        for rows in table.blocks() if self._refuses_nan and self.size else ():
            y = _numbers(self._y, rows, "ydata")
            for curve, point in np.argwhere(~np.isfinite(y) if self._refuses_inf else np.isnan(y))[
                :1
            ]:
                where = [*map(int, np.unravel_index(rows.start + curve, self.shape)), int(point)]
                raise ValueError(f"ydata{where} is {y[curve, point]}; see nan_policy")

    def read(self, rows: slice) -> Data:
        y = _numbers(self._y, rows, "ydata")
        if self._sigma is None and not (self.omits or self.own_x):
            return (y,)
        with np.errstate(divide="ignore"):
            weights = 1 / _numbers(self._sigma, rows, "sigma") if self._sigma is not None else 1.0
        x = (_numbers(self.xdata, rows, "xdata"),) if self.own_x else ()
        gaps = np.zeros(y.shape, bool)
        if self.omits:
            gaps |= np.isnan(y) | np.isnan(weights) | (np.isnan(x[0]) if x else self._gaps_in_x())
            gaps[(~gaps).sum(axis=1) < self._fewest] = False  # Its NaN then fails the fit.
        return (np.where(gaps, 0, y), np.where(gaps, 0.0, weights), *x)

    def _gaps_in_x(self) -> Any:
        if isinstance(self.xdata, np.ndarray) and self.xdata.shape[-1:] == (self._n,):
            return np.isnan(self.xdata).reshape(-1, self._n).any(axis=0)
        return False


def _numbers(array: Any, rows: slice, name: str) -> Floats:
    return as_floats(read_flat(array, rows), name)


def _broadcast_sigma(sigma: Any, shape: tuple[int, ...]) -> Any:
    stack = as_stack(sigma, "sigma") if np.ndim(sigma) else sigma
    if np.shape(stack) == shape:
        return stack
    try:
        return np.broadcast_to(stack, shape)
    except ValueError:
        raise ValueError(
            f"sigma holds standard deviations, so its shape {np.shape(stack)} must broadcast to "
            f"that of ydata, {shape}"
        ) from None


def _takes_a_row(model: Callable[..., Any], row: Any, point: Floats) -> bool:
    """Two curves on (2, n) coordinates also have an `xdata` like `ydata`, but `f` needs it all."""
    try:
        with np.errstate(all="ignore"):
            return bool(np.shape(model(as_floats(row, "xdata"), *point)) == row.shape)
    except (ValueError, IndexError, TypeError):
        return False
