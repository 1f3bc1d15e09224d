"""SciPy's robust losses, as sums of squares. `z` is a squared residual in units of `f_scale`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import as_number
from .._typing import Floats

_TINY = 1e-30  # keeps 0 / 0 away, in float32 too


def _huber(z: Any) -> Any:
    size = np.sqrt(np.maximum(z, 1))
    return (2 * size - 1) / size**2


# For each loss: rho(z) / z, and half the second derivative of rho(r**2) by r.
_FORMULAS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "soft_l1": (lambda z: 2 / (1 + np.sqrt(1 + z)), lambda z: (1 + z) ** -1.5),
    "huber": (_huber, lambda z: z <= 1),
    "cauchy": (lambda z: np.log1p(z + _TINY) / (z + _TINY), lambda z: (1 - z) / (1 + z) ** 2),
    "arctan": (
        lambda z: np.arctan(z + _TINY) / (z + _TINY),
        lambda z: (1 - 3 * z**2) / (1 + z**2) ** 2,
    ),
}


@dataclass(frozen=True)
class Loss:
    name: str
    scale: float

    def soften(self, residuals: Any) -> Any:
        """Residuals whose squares are the loss."""
        return residuals * np.sqrt(_FORMULAS[self.name][0]((residuals / self.scale) ** 2))

    def weights(self, residuals: Floats) -> Floats:
        """How much each point counts in the error bars."""
        bend = _FORMULAS[self.name][1]((residuals / self.scale) ** 2)
        return np.asarray(np.sqrt(np.maximum(bend, np.finfo(np.float64).eps)))


def parse_loss(name: str, f_scale: float) -> Loss | None:
    if name == "linear":
        return None
    if name not in _FORMULAS:
        raise ValueError(f"loss must be one of {['linear', *_FORMULAS]}, got {name!r}")
    return Loss(name, as_number(f_scale, "f_scale", low=1e-300))
