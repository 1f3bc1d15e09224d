"""Non-negative matrix factorisation as a model for `Learner`."""

import math
from typing import Any

import numpy as np

from _adamplus_native import models as kernels

from .._typing import Floats, Reals
from ._base import NativeModel
from ._products import empty, multiply, multiply_transposed, over_rows, padded, with_values, zeros

# Sweeps of coordinate descent: over a new batch's mixtures, over those kept from the last pass,
# and over the components.
_COLD_SWEEPS, _WARM_SWEEPS, _COMPONENT_SWEEPS = 12, 2, 2
# For a final answer: the most sweeps, and a relative move that counts as none.
_FINAL_SWEEPS, _SETTLED = 1000, 1e-5
# The least entry of a component while it learns. At 0, a component could die for good.
_FLOOR = 1e-8
# The size of the noise in a starting component of length 1. It sets equal rows apart.
_NOISE = 0.1
_MOST_MOMENTUM = 0.9


class Visit:
    """What a batch leaves for the next update, which can use it if it gets the same batch."""

    def __init__(self, batch: Any, width: int) -> None:
        self.batch, self.mixtures = batch, zeros(batch.shape[0], width)
        self.energies = _squared_lengths(batch)
        self.loss, self.run = math.inf, 0
        self.swept: Reals | None = None

    def extrapolated(self, swept: Reals, loss: float) -> Reals:
        """Nesterov's momentum, which is checked when the loss rises. It halves the passes."""
        previous, self.swept = self.swept, swept
        has_fallen, self.loss = loss <= self.loss, loss
        if previous is None or not has_fallen:
            self.run //= 2
            return swept.copy()
        self.run += 1
        ahead = np.subtract(swept, previous, out=previous)
        ahead *= min(_MOST_MOMENTUM, self.run / (self.run + 3))
        ahead += swept
        return np.maximum(ahead, _FLOOR, out=ahead)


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
        self._visit: Visit | None = None

    def evaluate(self, batch: Any) -> tuple[float, Reals, Reals]:
        threads, visit, sweeps = self.threads, self._visit, _WARM_SWEEPS
        if visit is None or visit.batch is not batch:
            self._visit = visit = Visit(batch, len(self.weights))
            self._seed_new_features(batch, visit.energies)
            sweeps = _COLD_SWEEPS
        components, mixtures = self.weights.T, visit.mixtures
        projected = multiply(batch, components, threads)
        gram = multiply_transposed(components, components, threads)
        self._descend(mixtures, projected, gram, sweeps, threads)
        curvature = multiply_transposed(mixtures, mixtures, threads)
        loss = visit.energies.sum() - 2 * _inner(projected, mixtures) + _inner(gram, curvature)
        swept = components.copy()
        target = multiply_transposed(batch, mixtures, threads)
        self._descend(swept, target, curvature, _COMPONENT_SWEEPS, threads, _FLOOR)
        numerator = visit.extrapolated(swept, loss)
        numerator *= curvature.diagonal().copy()
        return max(float(loss), 0) / batch.shape[0], numerator.T, curvature.diagonal()[:, None]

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

    def _seed_new_features(self, batch: Any, energies: Floats) -> None:
        """Earlier batches have driven their entries to the floor, which is slow to leave."""
        if self.is_seen.all():
            return
        is_present = np.zeros_like(self.is_seen)
        is_present[
            batch.any(axis=0) if isinstance(batch, np.ndarray) else batch.indices[batch.data > 0]
        ] = True
        new = np.flatnonzero(is_present & ~self.is_seen)
        noise = self.rng.random((len(new), self.n_components), np.float32)
        self.weights.T[new, : self.n_components] = noise * (_NOISE / math.sqrt(len(self.is_seen)))
        if not self.is_seen.any():
            self._seed_from_rows(batch, energies)
        self.is_seen |= is_present

    def _seed_from_rows(self, batch: Any, energies: Floats) -> None:
        """Rows drawn by their share of the loss lead to better minima than noise alone does."""
        keys = energies / self.rng.standard_exponential(len(energies))
        chosen = np.argsort(-keys)[: min(self.n_components, np.count_nonzero(energies))]
        rows = batch[chosen] if isinstance(batch, np.ndarray) else batch[chosen].toarray()
        self.weights[: len(chosen)] += rows / np.sqrt(energies[chosen, None])


def _squared_lengths(batch: Any) -> Floats:
    if isinstance(batch, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", batch, batch, dtype=np.float64))
    squares = with_values(batch, np.square(batch.data, dtype=np.float64))
    return np.asarray(squares.sum(axis=1)).ravel()


def _inner(a: Reals, b: Reals) -> float:
    return float(np.vecdot(a, b).sum(dtype=np.float64))
