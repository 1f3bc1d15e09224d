"""Which points are best, and which are distinct."""

import numpy as np

from _adamplus_native.float64 import follow_leaders

from .._problem.box import Box
from .._typing import Indices, Reals

# Best points this close, as a share of the box, are taken to lead to one minimum.
SAME_BASIN = 3e-3


def best_first(values: Reals, violations: Reals, most: int | None = None) -> Indices:
    """The order of the finite points: feasible ones by value, then the others by violation."""
    usable = np.flatnonzero(np.isfinite(values))
    if violations.any():
        return usable[np.lexsort((values[usable], violations[usable]))][:most]
    if most is not None and most < len(usable):
        usable = usable[values[usable] <= np.partition(values[usable], most)[most]]
    return usable[np.argsort(values[usable], kind="stable")][:most]


def distinct(box: Box, points: Reals, radius: float, most: int) -> tuple[Indices, Indices]:
    """The leaders among `points` (n, d), which are in order of merit, and each point's group."""
    return follow_leaders(box.to_units(points), radius, most)
