"""Default searches at the edges of their range, each beside the peer that suits it best."""

import subprocess
import sys
from functools import partial

import numpy as np
from scipy import optimize

import adamplus_native as ap

from .objectives import rosenbrock
from .timing import best_time, print_table

T = np.linspace(0, 10, 100_000)
Y = 2 * np.exp(-0.3 * T) + np.sin(1.5 * T) + np.random.default_rng(0).normal(0, 0.1, len(T))
FIT_BOX, FIT_START = [(0, 5), (0, 2), (0, 3), (0, 5)], [1, 0.5, 1, 1.4]
SMALL_SOLVE = "import adamplus_native as ap; ap.minimize(ap.jit(lambda x: x @ x), [(-1, 2)] * 10)"


def ripple(x):
    return np.sin(5 * x[0]) + x[0] ** 2


def chain(x):
    return ((x - 1) ** 2).sum() + (np.diff(x) ** 4).sum()


def residuals(p):
    return p[0] * np.exp(-p[1] * T) + p[2] * np.sin(p[3] * T) - Y


def misfit(p):
    return (residuals(p) ** 2).sum()


def ours(fun, bounds=None, traced=True, **options):
    return lambda: ap.minimize(ap.jit(fun) if traced else fun, bounds, rng=0, **options).fun


def evolution(fun, bounds):
    return (
        "differential_evolution",
        lambda: optimize.differential_evolution(fun, bounds, seed=0).fun,
    )


def lbfgs(fun, x0):
    options = {"maxfun": 10**6}
    return "L-BFGS-B", lambda: optimize.minimize(fun, x0, method="L-BFGS-B", options=options).fun


def least_squares():
    box = np.transpose(FIT_BOX)
    return (
        "least_squares",
        lambda: 2 * optimize.least_squares(residuals, FIT_START, bounds=box).cost,
    )


ORIGIN = np.zeros(10)
CASES = {
    "d = 1": (ours(ripple, [(-3, 3)]), *evolution(ripple, [(-3, 3)])),
    "d = 2,000": (ours(chain, [(-4, 6)] * 2000), *lbfgs(chain, np.linspace(-3, 3, 2000))),
    "one seed, d = 10": (ours(rosenbrock, x0=[ORIGIN]), *lbfgs(rosenbrock, ORIGIN)),
    "the same without `ap.jit`": (
        ours(rosenbrock, traced=False, x0=[ORIGIN]),
        *lbfgs(rosenbrock, ORIGIN),
    ),
    "a fit to 100,000 points": (ours(misfit, FIT_BOX), *evolution(misfit, FIT_BOX)),
    "the same from one fair start": (ours(misfit, FIT_BOX, x0=[FIT_START]), *least_squares()),
}


def rows():
    for name, (we, peer_name, peer) in CASES.items():
        assert np.isclose(we(), peer(), rtol=1e-6, atol=1e-8)
        mine, theirs = 1e3 * best_time(we), 1e3 * best_time(peer)
        yield name, mine, peer_name, theirs, theirs / mine


def start_up():
    for name, code in ("import NumPy", "import numpy"), ("import and a small solve", SMALL_SOLVE):
        yield name, 1e3 * best_time(partial(subprocess.check_call, [sys.executable, "-c", code]), 2)


if __name__ == "__main__":
    print_table(["problem", "ours, ms", "peer", "its ms", "speed-up"], rows())
    print_table(["a new process", "ms"], start_up())
