"""Rastrigin's function in 10 dimensions has 11 ** 10 local minima. Find the lowest."""

import time

import numpy as np

import adamplus_native as ap

CENTRE = np.linspace(-3, 3, 10)


@ap.jit
def rastrigin(x):
    z = x - CENTRE
    return np.sum(z**2 + 10 * (1 - np.cos(2 * np.pi * z)))


start = time.perf_counter()
result = ap.minimize(rastrigin, [(-5.12, 5.12)] * 10, n_seeds=10_000, rng=0)
seconds = time.perf_counter() - start

print(result)
print(f"\nThat took {seconds:.2f} s, and x is {abs(result.x - CENTRE).max():.0e} from the truth.")
