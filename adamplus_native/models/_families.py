"""The families of the linear models.

`residuals` turns the linear predictor, in place, into the slope of each row's log-likelihood,
and returns the total loss: half the deviance, which is 0 for a perfect fit.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import xlogy

from .._typing import Floats, Reals
from ._coordinates import Moments


class Family(ABC):
    n_outputs = 1
    curvature = 1.0  # typical, of a row's loss in its predictor

    def observe(self, y: Reals) -> None:  # noqa: B027
        """Learn the targets' scale."""

    def in_units(self, slopes: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        """The coefficients for the targets as the user gave them."""
        return slopes, intercept

    @abstractmethod
    def residuals(self, predictor: Reals, y: Reals) -> float: ...


class Gaussian(Family):
    def __init__(self) -> None:
        self.moments = Moments(1)

    def observe(self, y: Reals) -> None:
        self.moments.observe(y[:, None])
        self.spread = math.sqrt(self.moments.covariance.item()) or 1.0

    def in_units(self, slopes: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        return self.spread * slopes, self.spread * intercept + self.moments.mean

    def residuals(self, predictor: Reals, y: Reals) -> float:
        errors = (y - self.moments.mean) / self.spread - predictor[:, 0]
        predictor[:, 0] = errors
        return float(errors @ errors) / 2


class Poisson(Family):
    def __init__(self) -> None:
        self.n, self.total, self.most = 0, 0.0, 0.0

    def observe(self, y: Reals) -> None:
        self.n, self.total, self.most = (
            self.n + len(y),
            self.total + y.sum(),
            y.max(initial=self.most),
        )
        self.unit = self.total / self.n or 1.0

    def in_units(self, slopes: Floats, intercept: Floats) -> tuple[Floats, Floats]:
        return slopes, intercept + math.log(self.unit)

    def residuals(self, predictor: Reals, y: Reals) -> float:
        # Far above every count the exponential goes on as a line, so that a bad step cannot
        # overflow. No fit ends there.
        logs, counts = predictor[:, 0].astype(np.float64), y / self.unit
        capped = np.minimum(logs, math.log(20 * max(self.most / self.unit, 1)))
        means = np.exp(capped)
        predictor[:, 0] = counts - means
        losses = means * (1 + logs - capped) - counts * (1 + logs) + xlogy(counts, counts)
        return float(losses.sum())


class Logistic(Family):
    curvature = 0.2

    def residuals(self, predictor: Reals, y: Reals) -> float:
        signs = 2 * y.astype(predictor.dtype) - 1
        margins = signs * predictor[:, 0]
        losses = np.log(1 + np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        predictor[:, 0] = signs * (1 - np.exp(-losses))
        return float(losses.sum())


class Multinomial(Family):
    curvature = 0.2

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def residuals(self, predictor: Reals, y: Any) -> float:
        logits = predictor[:, : self.n_outputs].T.copy()  # NumPy is slow along short rows.
        labelled = y, np.arange(len(y))
        logits -= logits.max(axis=0)
        loss = -logits[labelled].sum()
        # The floor is far below rounding, and keeps slow subnormal numbers out of the products.
        odds = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        totals = odds.sum(axis=0)
        odds *= -1 / totals
        odds[labelled] += 1
        predictor[:, : self.n_outputs] = odds.T
        return float(loss + np.log(totals).sum())
