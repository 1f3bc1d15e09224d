"""A generalised linear model for `Learner`."""

import math
from typing import Any

import numpy as np

from .._typing import Floats, Reals
from ._base import NativeModel, count_entries
from ._coordinates import Scaled, Whitened
from ._families import Family
from ._products import padded, zeros

# Whitening costs each new row the square of the features, which sparse rows repay only when few.
_MOST_WHITENED, _MOST_WHITENED_SPARSE, _SPARSE = 1024, 256, 0.1
# Up to this many outputs, filling a whole vector with zeros costs more than it gains.
_MOST_UNPADDED = 4
# Beyond this many classes the default penalty weakens, as each has fewer rows to outweigh it.
_FEW_CLASSES = 8


class Linear(NativeModel):
    """The gradient is that of the mean log-likelihood, less `alpha / 2 * |scaled slopes| ** 2`."""

    def __init__(self, family: Family, X: Any, alpha: float | None) -> None:
        self.family, self.alpha = family, alpha
        self.n_rows = self.last_rows = 0
        n_features, width = X.shape[1], family.n_outputs
        is_sparse = count_entries(X) < _SPARSE * math.prod(X.shape)
        self.coordinates: Whitened | Scaled
        if n_features <= (_MOST_WHITENED_SPARSE if is_sparse else _MOST_WHITENED):
            self.coordinates = Whitened(n_features)
            self.weights = np.zeros((n_features + 1, width))
        else:
            self.coordinates = Scaled(n_features)
            self.weights = zeros(n_features + 1, padded(width) if width > _MOST_UNPADDED else width)

    def evaluate(self, batch: tuple[Any, Reals]) -> tuple[float, Reals]:
        X, y = batch
        self.n_rows += self.is_new_data * len(y)
        usual = min(1, _FEW_CLASSES / self.family.n_outputs) ** 2 / self.n_rows
        alpha = usual if self.alpha is None else self.alpha
        if self.is_new_data:
            self.coordinates.observe(X, alpha, self.threads)
            self.family.observe(y)
        else:
            self.coordinates.settle(alpha)
        # The short batch that ends a pass weighs no more per row than the one before it.
        rows, self.last_rows = max(len(y), self.last_rows), len(y)
        with np.errstate(over="ignore", invalid="ignore"):  # `Learner` reports a divergence.
            predictor, backward = self.coordinates.forward(X, self.weights, self.threads)
            loss = self.family.residuals(predictor, y) / len(y)
            predictor /= rows
            gradient, penalty = backward(predictor, alpha * len(y) / rows)
        return loss + penalty * rows / len(y), gradient

    def coefficients(self) -> tuple[Floats, Floats]:
        """The slopes, with a column per output, and the intercepts, in the user's units."""
        weights = self.weights[:, : self.family.n_outputs]
        return self.family.in_units(*self.coordinates.coefficients(weights))
