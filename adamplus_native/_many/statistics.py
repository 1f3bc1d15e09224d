"""What least squares knows beyond the minimum: how low it should be, and its error bars."""

from dataclasses import dataclass, replace

import numpy as np

from _adamplus_native.brake import Brake
from _adamplus_native.float64 import covariances

from .._checkpoint import Arrays
from .._search.box import Box
from .._search.objective import Data, Objective
from .._search.problem import Status
from .._search.survey import DOUBLE
from .._typing import Floats
from .job import Columns
from .misfit import Misfit, PlainMisfit
from .table import Chunk

_PLAUSIBLE, _IMPLAUSIBLE = 1.5, 2.5  # times the estimate of the noise, from a few dozen points
# Of a curve's variance. Points that are out of order, or far apart, look like nothing but noise.
_UNEXPLAINED = 0.05
# Of a parameter's size: near the root of the rounding, as the difference is one-sided.
_STEP = 1e-7
_LEAST_SIZE = 1e-2  # of its scale, where a parameter may be 0


@dataclass(frozen=True)
class CurveStatistics:
    misfit: Misfit
    absolute_sigma: bool

    def blank(self, n: int, d: int) -> Columns:
        return {"pcov": np.full((n, d, d), np.nan)}

    def settings(self) -> Arrays:
        return {"absolute_sigma": self.absolute_sigma}

    def noise_levels(self, chunk: Chunk) -> Floats:
        """From each curve's second differences, which keep its noise and little of its shape."""
        y, *rest = chunk.data
        if self.misfit.loss or y.shape[1] < 3:
            return np.full((2, len(y)), np.nan)
        bends, offsets = y[:, :-2] + y[:, 2:] - 2 * y[:, 1:-1], y - y.mean(axis=1, keepdims=True)
        if rest:
            weights, squares = abs(rest[0]), rest[0] ** 2
            bends *= np.minimum(np.minimum(weights[:, :-2], weights[:, 2:]), weights[:, 1:-1])
            offsets = weights * (y - (_dots(squares, y) / squares.sum(axis=1))[:, None])
        noise = _dots(bends, bends) / (1 + 4 + 1)
        low = np.minimum(_PLAUSIBLE * noise, _UNEXPLAINED * _dots(offsets, offsets))
        return np.stack([low, _IMPLAUSIBLE * noise])

    def columns(self, objective: Objective, chunk: Chunk, found: Columns, brake: Brake) -> Columns:
        """`pcov`, from a difference Jacobian."""
        columns = self.blank(*found["x"].shape)
        if not len(fitted := np.flatnonzero(found["status"] == int(Status.CONVERGED))):
            return columns
        chunk, x = chunk.take(fitted), found["x"][fitted]
        evaluator = self._least_squares(objective, chunk.data, x).evaluator(DOUBLE, len(x))
        evaluator.brake, probes = brake, _probes(chunk.box, x)
        gram = evaluator.stencil(x.T, x.T, probes.T, np.arange(len(x)), gram=True)[3]
        pcov = covariances(gram, (probes - x).T)
        if not self.absolute_sigma:
            y, *rest = chunk.data
            points = np.count_nonzero(rest[0], axis=1) if rest else y.shape[1]
            freedom = points - (chunk.box.low < chunk.box.high).sum(axis=1)
            undetermined = np.isinf(pcov[:, 0, 0]) | (freedom <= 0)
            pcov *= (found["fun"][fitted] / freedom)[:, None, None]
            pcov[undetermined] = np.inf
        columns["pcov"][fitted] = pcov
        return columns

    def _least_squares(self, objective: Objective, data: Data, x: Floats) -> Objective:
        """The weighted least squares that bends as the loss does at `x`."""
        if self.misfit.loss is None:
            return objective.with_data(data)
        residuals = np.array([self.misfit.residuals(*row) for row in zip(x, *data, strict=True)])
        weights = self.misfit.loss.weights(residuals) * (data[1] if len(data) > 1 else 1)
        return PlainMisfit(
            replace(self.misfit, loss=None), x.shape[1], (data[0], weights, *data[2:])
        )


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray((a * b).sum(axis=1))


def _probes(box: Box, x: Floats) -> Floats:
    least = _LEAST_SIZE * box.scale * ((box.low <= 0) & (box.high >= 0))
    step = np.maximum(_STEP * np.clip(abs(x), least, box.scale), 1e-12 * abs(x))
    return np.clip(np.where(x + step > box.high, x - step, x + step), box.low, box.high)
