"""The coordinates in which a linear model learns, so that the features' units do not matter.

They follow the rows seen so far, which makes a stream and an unshuffled pass learn alike. The
weights have a row per feature and a last row for the intercept.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from _adamplus_native import models as kernels

from .._typing import Floats, Reals
from ._products import empty, multiply, multiply_transposed, scatter, with_values

# Takes the residuals and the penalty's strength, and gives the gradient and the penalty.
Backward = Callable[[Reals, float], tuple[Reals, float]]

# Standardised features that vary less than this along a direction are collinear there.
_COLLINEAR = 1e-10
# Sparse columns within this factor of the typical size share one scale: in text, their
# differences are information.
_SAME_UNITS = 8
# A minibatch's noise curves the loss by the squared length of a row over the number of rows.
# The scales keep that below 1 / _STEADINESS, and the data's own curvature below _MOST_CURVATURE.
_STEADINESS, _MOST_CURVATURE = 8, 2
_POWER_STEPS = 4
# Fewer rows than this for each feature make the covariance's small eigenvalues far too small.
_ROWS_PER_FEATURE = 3
# Up to this many features, the eigenvectors take well under a millisecond.
_QUICKLY_WHITENED = 32


class Moments:
    """The running mean and covariance of dense rows, by Chan's update."""

    def __init__(self, width: int) -> None:
        self.n, self.mean, self.covariance = 0, np.zeros(width), np.zeros((width, width))

    def observe(self, rows: Reals, threads: int = 1) -> None:
        centred = np.subtract(rows, rows[0], dtype=np.float64)  # exactly 0 in a constant column
        offset = np.full(len(rows), 1 / len(rows)) @ centred
        centred -= offset
        gap = rows[0] + offset - self.mean
        self.n += len(rows)
        share = len(rows) / self.n
        self.mean += share * gap
        self.covariance *= 1 - share
        self.covariance += multiply_transposed(centred, centred, threads) / self.n
        self.covariance += share * (1 - share) * np.outer(gap, gap)


class Whitened:
    """For few features: centred and decorrelated, in float64."""

    def __init__(self, n_features: int) -> None:
        self.moments = Moments(n_features)
        self.batch_size, self.fitted_rows, self.doubt = 0, 0, 0.0
        self.scale = np.zeros((n_features, 1))

    def observe(self, X: Any, alpha: float, threads: int) -> None:
        self.moments.observe(X if isinstance(X, np.ndarray) else X.toarray(), threads)
        self.batch_size = max(self.batch_size, X.shape[0])
        scale = _inverse_root(self.moments.covariance.diagonal())[:, None]
        is_stale = self.moments.n >= 2 * self.fitted_rows or not np.allclose(
            scale, self.scale, 0.5, 0
        )
        if is_stale or len(scale) <= _QUICKLY_WHITENED:
            self._refit(alpha, max(0, 1 - self.moments.n / (_ROWS_PER_FEATURE * len(scale))))

    def settle(self, alpha: float) -> None:
        """Catch up with the rows seen, which are all that there are."""
        if self.fitted_rows < self.moments.n or self.doubt:
            self._refit(alpha, 0)

    def _refit(self, alpha: float, doubt: float) -> None:
        self.fitted_rows, self.doubt = self.moments.n, doubt
        self.scale = _inverse_root(self.moments.covariance.diagonal())[:, None]
        variances, axes = np.linalg.eigh(self.scale * self.moments.covariance * self.scale.T)
        # The penalty curves the loss too, as much as 10 * alpha of variance would.
        stretch = _inverse_root((variances + doubt + 10 * alpha) * (variances > _COLLINEAR))
        stretch /= math.sqrt(max(1, _STEADINESS * np.count_nonzero(stretch) / self.batch_size))
        self.whiten = axes * stretch @ axes.T

    def coefficients(self, weights: Reals) -> tuple[Floats, Floats]:
        slopes = self.scale * (self.whiten @ weights[:-1])
        return slopes, weights[-1] - self.moments.mean @ slopes

    def forward(self, X: Any, weights: Reals, threads: int) -> tuple[Reals, Backward]:
        slopes, intercept = self.coefficients(weights)
        is_dense = isinstance(X, np.ndarray)
        X = X.astype(np.float64, copy=False)

        def backward(residuals: Reals, alpha: float) -> tuple[Reals, float]:
            total, standard = _column_sums(residuals), self.whiten @ weights[:-1]
            raw = multiply_transposed(X, residuals, threads) if is_dense else X.T @ residuals
            raw -= np.outer(self.moments.mean, total)
            gradient = np.vstack([self.whiten @ (self.scale * raw - alpha * standard), total])
            return gradient, alpha / 2 * float(np.vdot(standard, standard))

        return (multiply(X, slopes, threads) if is_dense else X @ slopes) + intercept, backward


class Scaled:
    """For many features: centred and scaled, in float32. Sparse rows stay sparse.

    A feature is scaled by its spread, but a rare one only so far that a single row of a minibatch
    cannot throw the fit.
    """

    def __init__(self, n_features: int) -> None:
        self.moments = np.zeros((n_features, 4))
        self.n = self.batch_size = self.probed_rows = 0

    def observe(self, X: Any, alpha: float, threads: int) -> None:
        self.n, self.batch_size = self.n + X.shape[0], max(self.batch_size, X.shape[0])
        if isinstance(X, np.ndarray):
            kernels.add_dense_moments(np.ascontiguousarray(X, np.float64), self.moments)
        else:
            kernels.add_moments(_columns(X), X.data, self.moments)
        density, means, spreads = self._statistics()
        variances = density * (spreads + (1 - density) * means**2)
        units = np.where(density > 0.5, variances, _drawn_together(spreads + means**2, density))
        row_size = np.divide(variances, units, out=np.zeros(len(units)), where=units > 0).sum()
        damping = row_size / self.batch_size + 10 * alpha
        self.mean, self.scale = density * means, _inverse_root(variances + damping * units)
        # A column with no zeros may be far from 0, and is shifted before it is rounded to float32.
        self.shift = self.mean * (density == 1)
        if self.n >= 2 * self.probed_rows:
            self.probed_rows, self.curvature = self.n, self._curvature(X)
        self.scale /= math.sqrt(max(_STEADINESS, self.curvature / _MOST_CURVATURE))
        self.offset = ((self.mean - self.shift) * self.scale).astype(np.float32)
        self.penalties = (units * self.scale**2).astype(np.float32)

    def settle(self, alpha: float) -> None:
        """It is never behind."""

    def _statistics(self) -> tuple[Floats, Floats, Floats]:
        """Each feature's share of non-zeros, and their mean and variance."""
        counts, origins, sums, squares = self.moments.T
        gaps = sums / np.maximum(counts, 1)
        return counts / self.n, origins + gaps, squares / np.maximum(counts, 1) - gaps**2

    def _curvature(self, X: Any) -> float:
        """The largest eigenvalue of the batch's scaled covariance, by the power method."""
        X, offset = self._scaled(X), (self.mean - self.shift) * self.scale
        along = np.cos(np.arange(X.shape[0]) ** 2, dtype=np.float32)  # any start with no pattern
        for _ in range(_POWER_STEPS):
            along /= np.linalg.norm(along) or 1
            axis = (along @ X - along.sum() * offset).astype(np.float32)
            along = (X @ axis - offset @ axis).astype(np.float32)
        return float(np.linalg.norm(along)) / len(along)

    def _scaled(self, X: Any) -> Any:
        if isinstance(X, np.ndarray):
            X = np.subtract(X, self.shift.astype(X.dtype))
            return np.multiply(X, self.scale.astype(X.dtype), out=X).astype(np.float32, copy=False)
        return with_values(X, kernels.standardize(_columns(X), X.data, self.shift, self.scale))

    def coefficients(self, weights: Reals) -> tuple[Floats, Floats]:
        slopes = self.scale[:, None] * weights[:-1]
        return slopes, weights[-1] - self.mean @ slopes

    def forward(self, X: Any, weights: Reals, threads: int) -> tuple[Reals, Backward]:
        X, slopes = self._scaled(X), weights[:-1]

        def backward(residuals: Reals, alpha: float) -> tuple[Reals, float]:
            gradient = empty(*weights.shape)
            gradient[-1] = _column_sums(residuals)
            penalty = kernels.start_gradient(gradient, slopes, alpha, self.penalties, self.offset)
            if isinstance(X, np.ndarray):
                gradient[:-1] += multiply_transposed(X, residuals, threads)
            else:
                scatter(X, X.data, residuals, threads, onto=gradient)
            return gradient, penalty

        predictor = multiply(X, slopes, threads)
        predictor += weights[-1] - self.offset @ slopes
        return predictor, backward


def _drawn_together(powers: Floats, density: Floats) -> Floats:
    """The mean squares of sparse features, each moved toward the typical one."""
    is_sparse = (powers > 0) & (density <= 0.5)
    if not is_sparse.any():
        return powers
    typical = np.exp(np.average(np.log(powers[is_sparse]), weights=density[is_sparse]))
    return np.asarray(np.clip(typical, powers / _SAME_UNITS**2, powers * _SAME_UNITS**2))


def _columns(X: Any) -> Any:
    return np.ascontiguousarray(X.indices, np.int32)


def _inverse_root(power: Floats) -> Floats:
    """0 for 0, which leaves a constant feature out of the model."""
    return np.divide(1, np.sqrt(np.abs(power)), out=np.zeros(len(power)), where=power > 0)


def _column_sums(matrix: Reals) -> Reals:
    return np.ones(len(matrix), matrix.dtype) @ matrix  # far quicker than `sum` on short rows
