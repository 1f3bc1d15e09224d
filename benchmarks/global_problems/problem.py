"""A test problem, and how a formula is moved and rotated into one."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    kind: str
    fun: Callable  # without the noise
    bounds: np.ndarray  # (d, 2)
    integrality: np.ndarray | None
    x_min: np.ndarray  # one of the global minima, to the digits that are published
    f_min: float
    rotated: bool
    noise: Callable | None  # (value, generator) -> the value that a solver sees

    @property
    def d(self):
        return len(self.bounds)

    def objective(self, rng):
        """What a solver is given."""
        if self.noise is None:
            return self.fun
        fun, noise = self.fun, self.noise
        generator = np.random.default_rng([rng, 1])  # not the solver's own stream
        return lambda x: noise(fun(x), generator)

    def snap(self, x):
        """`x` with its integers rounded."""
        return x if self.integrality is None else np.where(self.integrality, np.rint(x), x)

    def error(self, x):
        """How far the value at `x` is above the minimum. Solved is `TOLERANCE` or less."""
        return float(self.fun(self.snap(x)) - self.f_min) / max(1, abs(self.f_min))


def problem(kind, formula, d, box, x_min=0, f_min=0, *, place="moved", integers=0, noise=None):
    """`formula` on `box`, with its first `integers` parameters whole.

    `place` is "moved", which puts the minimum 10% to 40% of the box from the centre along each
    axis; "rotated", which also turns the formula about it; or "published", for a minimum that is
    already off the centre and may be the least only inside its box.
    """
    tags = [formula.__name__, str(d), "rotated" * (place == "rotated")]
    name = "-".join(filter(None, [*tags, kind * (kind in ("noisy", "integer"))]))
    bounds = np.broadcast_to(box, (d, 2)).astype(float)
    x_min = np.broadcast_to(x_min, d).astype(float)
    integrality = np.arange(d) < integers if integers else None
    fun = formula
    if place != "published":
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        low, high = bounds.T
        target = low + (high - low) * (0.5 + rng.choice([-1, 1], d) * rng.uniform(0.1, 0.4, d))
        target[:integers] = np.rint(target[:integers])
        if place == "rotated":
            fun = _rotated(formula, target, x_min, rng)
        else:
            fun = _moved(formula, target - x_min)
        x_min = target
    return Problem(name, kind, fun, bounds, integrality, x_min, f_min, place == "rotated", noise)


def _moved(formula, shift):
    return lambda x: formula(x - shift)


def _rotated(formula, target, x_min, rng):
    q, r = np.linalg.qr(rng.standard_normal((len(target), len(target))))
    rotation = q * np.sign(np.diag(r))  # uniform over the orthogonal matrices
    shift = rotation @ target - x_min
    return lambda x: formula(rotation @ x - shift)
