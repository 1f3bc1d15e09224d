"""Standard objectives: in NumPy, for `x` of shape (d,) or (d, m), and as loops for Numba."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(axis=0)


def rastrigin(x):
    return 10 * len(x) + (x**2 - 10 * np.cos(2 * np.pi * x)).sum(axis=0)


def ackley(x):
    radius, ripple = np.sqrt((x**2).mean(axis=0)), np.cos(2 * np.pi * x).mean(axis=0)
    return 20 + np.e - 20 * np.exp(-0.2 * radius) - np.exp(ripple)


def himmelblau_loop(x, d):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def rosenbrock_loop(x, d):
    total = 0.0
    for j in range(d - 1):
        total += 100 * (x[j + 1] - x[j] ** 2) ** 2 + (1 - x[j]) ** 2
    return total


def rastrigin_loop(x, d):
    total = 10.0 * d
    for j in range(d):
        total += x[j] ** 2 - 10 * math.cos(2 * math.pi * x[j])
    return total


def ackley_loop(x, d):
    squares = ripple = 0.0
    for j in range(d):
        squares += x[j] ** 2
        ripple += math.cos(2 * math.pi * x[j])
    return 20 + math.e - 20 * math.exp(-0.2 * math.sqrt(squares / d)) - math.exp(ripple / d)


class Case(NamedTuple):
    fun: Callable
    loop: Callable
    d: int
    limit: float  # The box is [-limit, limit] on every side.
    n_data: int = 0  # the points that it fits

    def __str__(self):
        return f"{self.fun.__name__.replace('_', ' ').capitalize()}, d = {self.d}"

    @property
    def bounds(self):
        return [(-self.limit, self.limit)] * self.d

    def starts(self, n):
        return np.random.default_rng(0).uniform(-self.limit, self.limit, (n, self.d))


CASES = [
    Case(himmelblau, himmelblau_loop, 2, 5),
    Case(rosenbrock, rosenbrock_loop, 10, 2),
    Case(rastrigin, rastrigin_loop, 10, 5),
    Case(ackley, ackley_loop, 30, 30),
    Case(rosenbrock, rosenbrock_loop, 100, 2),
]
