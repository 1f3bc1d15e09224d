"""A wave, fitted from a start at which a local method settles on the wrong frequency."""

import numpy as np
from scipy.optimize import least_squares

import adamplus_native as ap

TRUTH = [2.5, 3.2, 0.8, 4.0]  # amplitude, angular frequency, phase, level
START = [1, 1, 1, 1]
times = np.linspace(0, 10, 200)


def model(b):
    return b[0] * np.cos(b[1] * times + b[2]) + b[3]


measured = model(TRUTH) + np.random.default_rng(0).normal(0, 0.1, len(times))


def squares(b):
    return np.sum((model(b) - measured) ** 2)


local = least_squares(lambda b: model(b) - measured, START)
fit = ap.minimize(ap.jit(squares), x0=START, rng=0)
for name, b in ("truth", TRUTH), ("least_squares", local.x), ("minimize", fit.x):
    print(f"{name:13} {np.round(b, 3)!s:30} sum of squares {squares(b):.3f}")
assert fit.fun <= squares(TRUTH)
