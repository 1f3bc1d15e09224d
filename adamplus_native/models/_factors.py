"""Non-negative matrix factorisation as a model for `Learner`."""

import math
from typing import Any

import numpy as np

from _adamplus_native import models as kernels

from .._typing import Reals
from ._base import NativeModel
from ._products import empty, multiply, multiply_transposed, over_rows, padded, zeros

# Sweeps of coordinate descent: over a new batch's mixtures, over those kept from the last pass,
# and over the components.
_COLD_SWEEPS, _WARM_SWEEPS, _COMPONENT_SWEEPS = 12, 2, 2
# For a final answer: the most sweeps, and a relative move that counts as none.
_FINAL_SWEEPS, _SETTLED = 1000, 1e-5
# The least entry of a component while it learns. At 0, a component could die for good.
_FLOOR = 1e-8


class Factors(NativeModel):
    """Alternating least squares. The numerator is `curvature * swept row`, over the curvature.

    `weights` has a row per component, and then rows of zeros that fill the vectors.
    """

    def __init__(self, n_components: int, n_features: int, rng: np.random.Generator) -> None:
        self.n_components, self.rng = n_components, rng
        self.weights = zeros(n_features, padded(n_components)).T
        self.is_seen = np.zeros(n_features, bool)
        self.unit, self.n_rows = 0.0, 0  # the estimator's record of the data
        self.release()

    def release(self) -> None:
        self._last: tuple[Any, Reals, float] | None = None

    def evaluate(self, batch: Any) -> tuple[float, Reals, Reals]:
        threads = self.threads
        if self._last is not None and self._last[0] is batch:
            (_, mixtures, energy), sweeps = self._last, _WARM_SWEEPS
        else:
            self._seed_new_features(batch)
            mixtures, sweeps = zeros(batch.shape[0], len(self.weights)), _COLD_SWEEPS
            energy = _squared_norm(batch)
            self._last = batch, mixtures, energy
        components = self.weights.T
        projected = multiply(batch, components, threads)
        gram = multiply_transposed(components, components, threads)
        self._descend(mixtures, projected, gram, sweeps, threads)
        curvature = multiply_transposed(mixtures, mixtures, threads)
        loss = energy - 2 * _inner(projected, mixtures) + _inner(gram, curvature)
        swept = empty(*components.shape)
        np.copyto(swept, components)
        target = multiply_transposed(batch, mixtures, threads)
        self._descend(swept, target, curvature, _COMPONENT_SWEEPS, threads, _FLOOR)
        swept *= curvature.diagonal().copy()
        return max(loss, 0) / batch.shape[0], swept.T, curvature.diagonal()[:, None]

    def _descend(
        self, factor: Reals, target: Reals, gram: Reals, sweeps: int, threads: int, floor: float = 0
    ) -> None:
        n, k = len(factor), self.n_components
        over_rows(
            kernels.descend,
            *(factor, target, np.ascontiguousarray(gram[:k, :k]), floor, sweeps, _SETTLED),
            n=n,
            work=n * k * k * sweeps,
            threads=threads,
        )

    def components(self) -> Reals:
        """A column of length 1 for each component. Entries at the floor become 0."""
        columns = np.multiply(
            self.weights.T, self.is_seen[:, None], out=empty(*self.weights.T.shape)
        )
        columns[columns < 2 * _FLOOR] = 0
        lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=np.float64))
        columns /= np.where(lengths > 0, lengths, 1).astype(np.float32)
        return columns

    def solve(self, batch: Any, threads: int) -> Reals:
        """The best mixtures of `components()` for each row."""
        components = self.components()
        # BLAS rounds by a row's place in the batch. From float64, float32 does not show that.
        wide = components.astype(np.float64) if isinstance(batch, np.ndarray) else components
        projected = multiply(batch, wide, threads).astype(np.float32, copy=False)
        gram = multiply_transposed(components, components, threads)
        mixtures = zeros(*projected.shape)
        self._descend(mixtures, projected, gram, _FINAL_SWEEPS, threads)
        return mixtures[:, : self.n_components]

    def _draw(self, count: int) -> Reals:
        """Starting values for features, such that a whole component has a length near 1."""
        values = self.rng.random((count, self.n_components), np.float32)
        return values * math.sqrt(3 / len(self.is_seen))

    def _seed_new_features(self, batch: Any) -> None:
        """Earlier batches have driven their entries to the floor, which is slow to leave."""
        if self.is_seen.all():
            return
        is_present = np.zeros_like(self.is_seen)
        is_present[
            batch.any(axis=0) if isinstance(batch, np.ndarray) else batch.indices[batch.data > 0]
        ] = True
        new = np.flatnonzero(is_present & ~self.is_seen)
        self.weights.T[new, : self.n_components] = self._draw(len(new))
        self.is_seen |= is_present


def _squared_norm(batch: Any) -> float:
    values = batch.ravel() if isinstance(batch, np.ndarray) else batch.data
    return float(np.einsum("i,i", values, values, dtype=np.float64))


def _inner(a: Reals, b: Reals) -> float:
    return float(np.vecdot(a, b).sum(dtype=np.float64))
