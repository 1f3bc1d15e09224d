"""The verdict on the learning rate over a sweep of rates, beside what another rate really gives.

A cell holds the verdict, and the seeds' median loss at the last step as a share of the first. A
rate deserves a warning if that is over a thousandth and another rate ends ten times lower.
"""

import warnings

import numpy as np

import adamplus_native as ap

from .objectives import himmelblau, rosenbrock
from .timing import print_table

RATES = 10.0 ** np.arange(-5, 3)
FUNCTIONS = {
    "bowl": (lambda x: ((x - 1) ** 2).sum(), 5, 5),
    "ellipsoid": (lambda x: (np.logspace(0, 4, 5) * (x - 1) ** 2).sum(), 5, 5),
    "cone": (lambda x: abs(x - 1).sum(), 5, 5),
    "Himmelblau": (himmelblau, 2, 5),
    "Rosenbrock": (rosenbrock, 2, 2),
    "funnel": (lambda x: np.log1p(((x - 1) ** 2).sum()), 10, 30),
}


def sweep(fun, d, limit):
    """For each rate: the verdict, and the final loss as a share of the first. Minima are 0."""
    for rate in RATES:
        with warnings.catch_warnings(action="ignore", category=ap.LearningRateWarning):
            result = ap.minimize(
                ap.jit(fun), [(-limit, limit)] * d, rule=ap.Adam(rate), polish=False, rng=0
            )
        first, last = np.median(result.history[[0, -1]], axis=1)
        yield result.lr_check.verdict, last / first


def deserved(losses):
    """The right verdicts, by hindsight."""
    best = np.argmin(losses)
    poor = (losses > 1e-3) & (losses > 10 * losses[best])
    return np.where(poor, np.where(np.arange(len(losses)) < best, "too low", "too high"), "ok")


def rows():
    for name, case in FUNCTIONS.items():
        verdicts, losses = zip(*sweep(*case), strict=True)
        right = deserved(np.array(losses))
        cells = zip(verdicts, losses, right, strict=True)
        yield name, *(f"{v} {loss:.0e}{' ✗' * (v != r)}" for v, loss, r in cells)


if __name__ == "__main__":
    print_table(["lr", *(f"{rate:g}" for rate in RATES)], rows())
