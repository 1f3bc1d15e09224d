"""What a search returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._typing import Floats, Indices, Precision
from .lr_check import LearningRateCheck
from .minima import Minimum


@dataclass(repr=False, eq=False)
class Result:
    """The best point of a search, and each seed's.

    Attributes
    ----------
    x, fun
        The best point, and the objective evaluated there afresh in float64.
    success, message
        Whether `x` is a converged, feasible minimum; if not, the likely cause and the remedy.
    maxcv
        The largest violation of a constraint at `x`.
    nit, nfev, dtype
        Adam steps, evaluations in all, and the precision of the Adam stage.
    xs, funs, status
        For each seed its best point, the value there, and a `Status`.
    history, history_steps
        The loss (checkpoints, seeds) of the first 1,024 seeds, at up to 33 steps.
    lr_check
        A `verdict` on the learning rate, with its `reason`.
    bounds
        The box that was searched, (d, 2).
    """

    x: Floats
    fun: float
    success: bool
    message: str
    maxcv: float
    nit: int
    nfev: int
    dtype: Precision
    xs: Floats
    funs: Floats
    status: NDArray[np.uint8]
    history: Floats
    history_steps: Indices
    lr_check: LearningRateCheck
    bounds: Floats
    _minima: list[Minimum] | Callable[[], list[Minimum]] = field(default_factory=list)

    def minima(self) -> list[Minimum]:
        """The distinct minima, best first, each with `x`, `fun` and the `count` of its seeds."""
        if callable(self._minima):
            self._minima = self._minima()
        return list(self._minima)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_minima": self.minima()}  # without the objective

    def __repr__(self) -> str:
        rows = {
            "message": self.message,
            "success": self.success,
            "fun": self.fun,
            "x": np.array2string(self.x, precision=8, threshold=12, prefix=" " * 10),
            **({"maxcv": self.maxcv} if self.maxcv else {}),
            "work": f"{len(self.xs):,} seeds, {self.nit:,} steps in {self.dtype}, "
            f"{self.nfev:,} evaluations",
            "lr_check": self.lr_check,
        }
        return "\n".join(f"{name:>8}: {value}" for name, value in rows.items())
