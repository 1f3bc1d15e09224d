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
from ._products import empty, multiply, multiply_transposed, scatter

# Takes the residuals and the penalty's strength, and gives the gradient and the penalty.
Backward = Callable[[Reals, float], tuple[Reals, float]]

# Standardised features that vary less than this along a direction are collinear there.
_COLLINEAR = 1e-10
# Sparse columns within this factor of the typical size share one scale: in text, their
# differences are information.
_SAME_UNITS = 8
# Features that are non-zero in less than this share of the rows add little curvature together.
_COMMON = 0.05
# The curvature that the default steps suit, and the rows of each batch that measure it.
_MOST_CURVATURE, _PROBED_ROWS = 4, 32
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
        self.fitted_rows, self.scale = 0, np.zeros((n_features, 1))

    def observe(self, X: Any, alpha: float, threads: int) -> None:
        self.moments.observe(X if isinstance(X, np.ndarray) else X.toarray(), threads)
        scale = _inverse_root(self.moments.covariance.diagonal())[:, None]
        is_stale = self.moments.n >= 2 * self.fitted_rows or not np.allclose(
            scale, self.scale, 0.5, 0
        )
        if is_stale or len(scale) <= _QUICKLY_WHITENED:
            self.settle(alpha)

    def settle(self, alpha: float) -> None:
        """Catch up with the rows seen."""
        if self.fitted_rows == self.moments.n:
            return
        self.fitted_rows = self.moments.n
        self.scale = _inverse_root(self.moments.covariance.diagonal())[:, None]
        variances, axes = np.linalg.eigh(self.scale * self.moments.covariance * self.scale.T)
        # The penalty curves the loss too, as much as 10 * alpha of variance would.
        stretch = _inverse_root((variances + 10 * alpha) * (variances > _COLLINEAR))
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
    """For many features: each is scaled, and centred if it is mostly non-zero. In float32."""

    def __init__(self, n_features: int) -> None:
        self.n, self.moments = 0, np.zeros((n_features, 4))
        self.n_pairs, self.overlap = 0, 0.0

    def observe(self, X: Any, alpha: float, threads: int) -> None:
        self.n += X.shape[0]
        if isinstance(X, np.ndarray):
            kernels.add_dense_moments(np.ascontiguousarray(X, np.float64), self.moments)
        else:
            kernels.add_moments(_columns(X), X.data, self.moments)
        counts, origins, sums, squares = self.moments.T
        gaps = sums / np.maximum(counts, 1)
        means, spreads = origins + gaps, squares / np.maximum(counts, 1) - gaps**2  # of non-zeros
        power = spreads + means**2
        self.centred = np.flatnonzero(counts > self.n / 2)
        density = counts[self.centred] / self.n
        self.mean = density * means[self.centred]
        variance = density * (spreads[self.centred] + (1 - density) * means[self.centred] ** 2)
        power[self.centred] = 0
        if (present := power > 0).any():
            typical = np.exp(np.average(np.log(power[present]), weights=counts[present]))
            power = np.clip(typical, power / _SAME_UNITS**2, power * _SAME_UNITS**2)
        power[self.centred] = variance
        self.scale = _inverse_root(power)
        self.shrink = 1 / max(1, self._curvature(X) / _MOST_CURVATURE)
        self.scale *= math.sqrt(self.shrink)
        # A column with no zeros may be far from 0, and is shifted before it is rounded to float32.
        self.shift = np.zeros(len(power))
        self.shift[self.centred] = self.mean * (density == 1)

    def settle(self, alpha: float) -> None:
        """It is never behind."""

    def _curvature(self, X: Any) -> float:
        """A bound on the largest eigenvalue of the scaled features' second moments.

        The mean squared product of two rows is the sum of the squared eigenvalues.
        """
        common = np.flatnonzero(self.moments[:, 0] > _COMMON * self.n)
        rows = X[:_PROBED_ROWS][:, common]
        rows = (rows if isinstance(rows, np.ndarray) else rows.toarray()).astype(np.float64)
        rows[:, np.searchsorted(common, self.centred)] -= self.mean
        rows *= self.scale[common]
        products = np.triu(rows @ rows.T, len(rows) > 1)
        self.n_pairs += max(1, math.comb(len(rows), 2))
        self.overlap += float(np.vdot(products, products))
        return math.sqrt(self.overlap / self.n_pairs)

    def coefficients(self, weights: Reals) -> tuple[Floats, Floats]:
        slopes = self.scale[:, None] * weights[:-1]
        return slopes, weights[-1] - self.mean @ slopes[self.centred]

    def forward(self, X: Any, weights: Reals, threads: int) -> tuple[Reals, Backward]:
        slopes, centred = weights[:-1], self.centred
        offset = ((self.mean - self.shift[centred]) * self.scale[centred]).astype(np.float32)
        if isinstance(X, np.ndarray):
            X = np.subtract(X, self.shift.astype(X.dtype))
            X = np.multiply(X, self.scale.astype(X.dtype), out=X).astype(np.float32, copy=False)
        else:
            values = kernels.standardize(_columns(X), X.data, self.shift, self.scale)
            X = type(X)((values, X.indices, X.indptr), shape=X.shape)

        def backward(residuals: Reals, alpha: float) -> tuple[Reals, float]:
            alpha *= self.shrink
            gradient = np.multiply(weights, -alpha, out=empty(*weights.shape))
            if isinstance(X, np.ndarray):
                gradient[:-1] += multiply_transposed(X, residuals, threads)
            else:
                scatter(X, X.data, residuals, threads, onto=gradient)
            gradient[-1] = _column_sums(residuals)
            gradient[centred] -= np.outer(offset, gradient[-1])
            return gradient, alpha and alpha / 2 * float(np.vdot(slopes, slopes))

        predictor = multiply(X, slopes, threads)
        predictor += weights[-1] - offset @ slopes[centred]
        return predictor, backward


def _columns(X: Any) -> Any:
    return np.ascontiguousarray(X.indices, np.int32)


def _inverse_root(power: Floats) -> Floats:
    """0 for 0, which leaves a constant feature out of the model."""
    return np.divide(1, np.sqrt(np.abs(power)), out=np.zeros(len(power)), where=power > 0)


def _column_sums(matrix: Reals) -> Reals:
    return np.ones(len(matrix), matrix.dtype) @ matrix  # far quicker than `sum` on short rows
