"""All four minima of Himmelblau's function, and all three of Branin's."""

import numpy as np

import adamplus_native as ap


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def branin(x):
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


for fun, bounds, expected in (himmelblau, [(-5, 5)] * 2, 4), (branin, [(-5, 10), (0, 15)], 3):
    minima = ap.minimize(ap.jit(fun), bounds, rng=0).minima()
    print(fun.__name__)
    for minimum in minima:
        print(f"  {minimum.fun:.6f} at {minimum.x.round(5)}, reached by {minimum.count} seeds")
    assert len(minima) == expected
