"""More objectives for `benchmarks.jit`, in the two forms of `benchmarks.objectives`."""

import math

import numpy as np

from .objectives import CASES, Case, rastrigin, rastrigin_loop, rosenbrock, rosenbrock_loop

RNG = np.random.default_rng(0)
# float32, so that the peers can work in it throughout.
ROTATION = np.linalg.qr(RNG.normal(size=(30, 30)))[0].astype(np.float32)
SHORT, LONG = (np.linspace(0, 4, n, dtype=np.float32) for n in (50, 2000))
PEAK = (2 * np.exp(-((SHORT - 2) ** 2)) + 0.05 * RNG.normal(size=50)).astype(np.float32)
WAVE = (np.exp(-LONG / 2) * np.cos(3 * LONG) + 0.05 * RNG.normal(size=2000)).astype(np.float32)


def along(data, x):
    """Data as a column, where `x` holds many points."""
    return data if x.ndim == 1 else data[:, None]


def counting(x):
    return along(np.arange(1, len(x) + 1, dtype=np.float32), x)


def styblinski_tang(x):
    squares = x**2
    return 0.5 * (squares**2 - 16 * squares + 5 * x).sum(axis=0)


def styblinski_tang_loop(x, d):
    total = 0.0
    for j in range(d):
        total += x[j] ** 4 - 16 * x[j] ** 2 + 5 * x[j]
    return 0.5 * total


def griewank(x):
    return 1 + (x**2).sum(axis=0) / 4000 - np.cos(x / np.sqrt(counting(x))).prod(axis=0)


def griewank_loop(x, d):
    total, product = 0.0, 1.0
    for j in range(d):
        total += x[j] ** 2
        product *= math.cos(x[j] / math.sqrt(j + 1))
    return 1 + total / 4000 - product


def schwefel(x):
    return 418.9829 * len(x) - (x * np.sin(np.sqrt(abs(x)))).sum(axis=0)


def schwefel_loop(x, d):
    total = 418.9829 * d
    for j in range(d):
        total -= x[j] * math.sin(math.sqrt(abs(x[j])))
    return total


def huber_chain(x):
    jumps = abs(x[1:] - x[:-1])
    return np.where(jumps < 1, 0.5 * jumps**2, jumps - 0.5).sum(axis=0) + ((x - 1) ** 2).sum(axis=0)


def huber_chain_loop(x, d):
    total = (x[0] - 1) ** 2
    for j in range(1, d):
        jump = abs(x[j] - x[j - 1])
        total += (0.5 * jump**2 if jump < 1 else jump - 0.5) + (x[j] - 1) ** 2
    return total


def tariff(x):
    power = (x**2).sum(axis=0)
    bill = np.where(power > 20, 20 + 3 * (power - 20), power)
    return bill - (counting(x) * np.minimum(x, 2)).sum(axis=0)


def tariff_loop(x, d):
    power = income = 0.0
    for j in range(d):
        power += x[j] ** 2
        income += (j + 1) * min(x[j], 2)
    return (20 + 3 * (power - 20) if power > 20 else power) - income


def peak_fit(x):
    model = x[0] * np.exp(-(x[2] ** 2) * (along(SHORT, x) - x[1]) ** 2) + x[3]
    return ((model - along(PEAK, x)) ** 2).sum(axis=0)


def peak_fit_loop(x, d):
    total = 0.0
    for i in range(len(SHORT)):
        total += (x[0] * math.exp(-(x[2] ** 2) * (SHORT[i] - x[1]) ** 2) + x[3] - PEAK[i]) ** 2
    return total


def wave_fit(x):
    t = along(LONG, x)
    model = x[0] * np.exp(-x[1] * t) * np.cos(x[2] * t + x[3]) + x[4]
    return ((model - along(WAVE, x)) ** 2).mean(axis=0)


def wave_fit_loop(x, d):
    total = 0.0
    for i in range(len(LONG)):
        t = LONG[i]
        total += (x[0] * math.exp(-x[1] * t) * math.cos(x[2] * t + x[3]) + x[4] - WAVE[i]) ** 2
    return total / len(LONG)


def rotated_rastrigin(x):
    z = ROTATION @ x
    return 10 * len(x) + (z**2 - 10 * np.cos(2 * np.pi * z)).sum(axis=0)


def rotated_rastrigin_loop(x, d):
    total = 10.0 * d
    for i in range(d):
        z = 0.0
        for j in range(d):
            z += ROTATION[i, j] * x[j]
        total += z**2 - 10 * math.cos(2 * math.pi * z)
    return total


def rotated_ellipsoid(x):
    return (counting(x) * (ROTATION @ x) ** 2).sum(axis=0)


def rotated_ellipsoid_loop(x, d):
    total = 0.0
    for i in range(d):
        z = 0.0
        for j in range(d):
            z += ROTATION[i, j] * x[j]
        total += (i + 1) * z**2
    return total


SPARSE = [
    *CASES,
    Case(rosenbrock, rosenbrock_loop, 1000, 2),
    Case(rastrigin, rastrigin_loop, 1000, 5),
    Case(styblinski_tang, styblinski_tang_loop, 50, 5),
    Case(griewank, griewank_loop, 20, 600),
    Case(schwefel, schwefel_loop, 20, 500),
    Case(huber_chain, huber_chain_loop, 50, 3),
    Case(tariff, tariff_loop, 8, 4),
]

# Every term depends on every parameter.
DENSE = [
    Case(peak_fit, peak_fit_loop, 4, 4, len(SHORT)),
    Case(wave_fit, wave_fit_loop, 5, 4, len(LONG)),
    Case(rotated_rastrigin, rotated_rastrigin_loop, 30, 5),
    Case(rotated_ellipsoid, rotated_ellipsoid_loop, 30, 5),
]
