"""A curve's misfit as an objective, and the error bars that follow from it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from _adamplus_native.brake import Brake
from _adamplus_native.float64 import Evaluator, covariances

from .._checks import as_floats
from .._search.objective import Constraints, Data, Objective, kernels
from .._search.problem import Status
from .._search.survey import DOUBLE
from .._typing import Floats, Precision
from .job import Columns, Job
from .table import Chunk

_PYTHON_COST = 5000  # rough nanoseconds for one call of a model
_STEP = 1e-7  # of a parameter's size: near the root of the rounding, as the difference is one-sided


@dataclass(frozen=True)
class Misfit:
    """The sum of squares for a row of data: `y`, then its weights and its own `x` if it has any."""

    model: Callable[..., Any]
    xdata: Any
    omits: bool

    def __call__(self, p: Any, y: Any, weights: Any = None, x: Any = None) -> Any:
        curve = self.model(self.xdata if x is None else x, *p)
        residuals = np.reshape(_fitting(curve, len(y)), -1) - y
        if weights is None:
            return np.sum(residuals**2)
        squares = (weights * residuals) ** 2
        return np.sum(np.where(weights == 0, 0, squares) if self.omits else squares)


@dataclass
class PlainMisfit(Objective):
    """The same for a Python model. It keeps the residuals, which Levenberg-Marquardt needs."""

    misfit: Misfit
    n_parameters: int
    data: Data

    def __post_init__(self) -> None:
        self.constraints = Constraints.none(self.n_parameters)
        self.native = self.runs_in_dtype = self.traced = False
        self.sum_of_squares, self.cost = True, _PYTHON_COST * (self.n_parameters + 1)

    def with_data(self, data: Data) -> Self:
        return replace(self, data=data)

    def evaluator(self, dtype: Precision, lanes: int) -> Evaluator:
        native, d, y = kernels(dtype), self.n_parameters, self.data[0]
        weights = self.data[1] if len(self.data) > 1 else y[:0]
        xs = list(self.data[2]) if len(self.data) > 2 else [self.misfit.xdata] * len(y)
        check = functools.partial(_as_curve, y.shape[1])
        function = native.CurveFunction(d, self.misfit.model, xs, y, weights, check)
        evaluator: Evaluator = native.Dense(d, [function], min(lanes, 16), dtype == DOUBLE)
        return evaluator


class FitJob(Job):
    """Adds `pcov` for errors of 1 after weighting, and the degrees of freedom to scale it by."""

    @classmethod
    def blank(cls, n: int, d: int) -> Columns:
        return {**super().blank(n, d), "pcov": np.full((n, d, d), np.nan), "dof": np.zeros(n)}

    def _solve(self, chunk: Chunk, workers: int | None, brake: Brake) -> Columns:
        columns = self.blank(len(chunk), self.objective.n_parameters)
        columns |= super()._solve(chunk, workers, brake)
        if len(fitted := np.flatnonzero(columns["status"] == int(Status.CONVERGED))):
            batch = self._batch(chunk.take(fitted), 1, 1, brake)
            box, x, data = batch.box, columns["x"][fitted], batch.chunk.data
            size = np.clip(abs(x), 1e-2 * box.scale * (box.low <= 0) * (box.high >= 0), box.scale)
            step = np.maximum(_STEP * size, 1e-12 * abs(x))
            probes = np.clip(np.where(x + step > box.high, x - step, x + step), box.low, box.high)
            evaluator = batch.crew.evaluator(DOUBLE, len(x))
            gram = evaluator.stencil(x.T, x.T, probes.T, batch.problems(1), gram=True)[3]
            columns["pcov"][fitted] = covariances(gram, (probes - x).T)
            points = np.count_nonzero(data[1], axis=1) if len(data) > 1 else data[0].shape[1]
            columns["dof"][fitted] = points - (box.low < box.high).sum(axis=1)
        return columns


def _fitting(curve: Any, n: int) -> Any:
    if (
        curve is None
        or np.size(curve) not in (1, n)
        or max(np.shape(curve), default=1) < np.size(curve)
    ):
        came = f"the shape {np.shape(curve)}" if np.ndim(curve) else repr(curve)
        raise ValueError(
            f"f must return one value for each of the {n} points on the last axis of ydata, "
            f"but it returned {came}"
        )
    return curve


def _as_curve(n: int, result: object) -> Floats:
    return np.resize(as_floats(_fitting(result, n), "the result of f"), n)
