"""List the problems, and look for a value below each known minimum."""

import numpy as np
from scipy.optimize import minimize

from ..timing import print_table
from . import HALVES

# A hundredth of what counts as solved; the minima are published to about this.
ROUNDING = 1e-6


def least_error(problem, rng):
    """Over points at every distance from the minimum, and local searches from the best."""
    low, high = problem.bounds.T
    spread = (high - low) * np.geomspace(1e-9, 1, 2000)[:, None]
    near = np.clip(problem.x_min + spread * rng.standard_normal(spread.shape), low, high)
    far = sorted(rng.uniform(low, high, (10_000, problem.d)), key=problem.error)
    ends = [minimize(problem.error, x, bounds=problem.bounds).x for x in [problem.x_min, *far[:20]]]
    return min(map(problem.error, [*near, *ends]))


def rows():
    rng = np.random.default_rng(0)
    for half, problems in HALVES.items():
        for problem in problems:
            low, high = problem.bounds.T
            off_centre = np.abs((problem.x_min - low) / (high - low) - 0.5).max()
            at_minimum, least = problem.error(problem.x_min), least_error(problem, rng)
            assert 0.1 < off_centre <= 0.5, problem.name
            assert -ROUNDING < least <= at_minimum < ROUNDING, (problem.name, least, at_minimum)
            yield half, problem.kind, problem.name, off_centre, at_minimum, least


print_table(["half", "kind", "problem", "off centre", "error at minimum", "least error"], rows())
