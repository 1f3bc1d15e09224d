"""Stacks of noisy curves whose true parameters are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fit:
    name: str
    model: Callable  # model(x, *parameters, xp=np), where `xp` may be jax.numpy
    x: np.ndarray
    truths: list  # the range of each true parameter
    bounds: list
    start: list  # a sensible one for all the curves
    noise: float
    outliers: float = 0  # their share of the points; such curves are fitted with the soft L1 loss

    def make(self, n, seed=0):
        """The true parameters (n, d) and the curves (n, points)."""
        rng = np.random.default_rng(seed)
        truth = rng.uniform(*np.transpose(self.truths), (n, len(self.truths)))
        y = self.model(self.x, *truth.T[..., None])
        y += self.noise * rng.standard_normal(y.shape)
        if self.outliers:
            y += (rng.random(y.shape) < self.outliers) * rng.normal(0, 20 * self.noise, y.shape)
        return truth, y

    def loss(self, p, y):
        squares = (self.model(self.x, *p) - y) ** 2
        if self.outliers:
            squares = 2 * self.noise**2 * (np.sqrt(1 + squares / self.noise**2) - 1)
        return squares.sum(axis=-1)

    @property
    def options(self):
        """For either `curve_fit`."""
        robust = {"method": "trf", "loss": "soft_l1", "f_scale": self.noise}
        return robust if self.outliers else {}


def peak(x, height, centre, width, base, xp=np):
    return height * xp.exp(-0.5 * ((x - centre) / width) ** 2) + base


def decay(t, a1, tau1, a2, tau2, xp=np):
    return a1 * xp.exp(-t / tau1) + a2 * xp.exp(-t / tau2)


def spot(xy, height, x0, y0, width, base, xp=np):
    return height * xp.exp(-0.5 * ((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / width**2) + base


_PEAK = {
    "model": peak,
    "x": np.linspace(-5, 5, 50),
    "truths": [(1, 5), (-2, 2), (0.5, 1.5), (0, 1)],
    "bounds": [(0, 10), (-5, 5), (0.1, 5), (-2, 2)],
    "start": [3, 0, 1, 0.5],
    "noise": 0.1,
}

FITS = [
    Fit("Gaussian peak", **_PEAK),
    Fit(
        "two exponentials",
        decay,
        np.linspace(0, 10, 64),
        truths=[(1, 3), (0.3, 0.8), (0.5, 2), (2, 5)],
        bounds=[(0, 10), (0.05, 20), (0, 10), (0.05, 20)],
        start=[2, 0.5, 1, 3],
        noise=0.02,
    ),
    Fit(
        "7 x 7 spot",
        spot,
        np.indices((7, 7), float).reshape(2, -1),
        truths=[(100, 500), (2, 4), (2, 4), (0.8, 1.5), (5, 20)],
        bounds=[(0, 1000), (0, 6), (0, 6), (0.3, 4), (0, 100)],
        start=[300, 3, 3, 1.2, 10],
        noise=8,
    ),
    Fit("peak, robust loss", **_PEAK, outliers=0.1),
]
