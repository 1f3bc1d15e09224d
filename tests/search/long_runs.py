"""What the tests of checkpoints and executors share."""

import numpy as np
from kinds import rastrigin, same_bits
from scipy import signal
from scipy.optimize import LinearConstraint, NonlinearConstraint

import adamplus_native as ap

BOX = [(-5, 5)] * 3
SMALL = {"n_seeds": 12, "maxiter": 15, "rng": 0}


def radius(x):
    return x[0] ** 2 + x[1] ** 2


VARIANTS = {
    "plain": {},
    "jit": {"fun": ap.jit(rastrigin), "n_seeds": 1100},  # more than the history tracks
    "vectorized": {"vectorized": True},
    "maxfev": {"n_seeds": None, "maxiter": None, "maxfev": 9000},
    "no polish": {"polish": False, "dtype": np.float64},
    "callback": {"callback": id},
    "integers": {"integrality": [1, 0, 1], "x0": [2, 2, 2], "bounds": [(0, None)] * 3},
    "constraints": {
        "constraints": [NonlinearConstraint(radius, 3, 9), LinearConstraint([1, 1, 1], 1, 1)]
    },
    "filter": {
        "rule": ap.Adam([0.1] * 3, milestones=[9], momentum_filter=signal.butter(2, 0.3)),
        "x0": np.linspace(-4, 4, 36).reshape(12, 3),
        "fd_step": 1e-3,
        "gtol": 1.0,
    },
}


def options(variant="plain", **more):
    return {"fun": rastrigin, "bounds": BOX, **SMALL, **VARIANTS[variant], **more}


def assert_same(a, b):
    assert same_bits(a, b)
    assert (a.nfev, a.message, a.dtype) == (b.nfev, b.message, b.dtype)
    first, second = ([(*m.x, m.fun, m.count) for m in result.minima()] for result in (a, b))
    assert first == second


class Counted:
    """Rastrigin's function, which raises `error` at call number `limit`."""

    def __init__(self, limit=None, error=ZeroDivisionError):
        self.calls, self.limit, self.error = 0, limit, error

    def __call__(self, x):
        self.calls += 1
        if self.calls == self.limit:
            raise self.error
        return rastrigin(x)
