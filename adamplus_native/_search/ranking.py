"""Which points are best, which are distinct, and which are equally good."""

import numpy as np

from _adamplus_native.float64 import follow_leaders

from .._typing import Floats, Indices, Reals
from .bounds import unit_coordinates
from .crew import Crew
from .problem import Box
from .survey import DOUBLE

# Two searches that reach one minimum agree to about this share of its value, and of its position.
_VALUE_AGREEMENT, _POSITION_AGREEMENT = 1e-10, 1e-6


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
    return follow_leaders(unit_coordinates(box, points.astype(DOUBLE)), radius, most)


def value_tolerance(crew: Crew, box: Box, x: Floats, values: Floats, problems: Indices) -> Floats:
    """By how much a minimum's value may differ between two searches, at each point of `x` (n, d).

    A minimum of 0 has no digits to compare, so this also asks what a tiny move changes.
    """
    tolerance = _VALUE_AGREEMENT * np.abs(values)
    if crew.left < x.size * 2 + len(x) + 2:
        return tolerance
    low, high, scale = box.low[problems], box.high[problems], box.scale[problems]
    step = _POSITION_AGREEMENT * np.clip(np.abs(x), 1e-3 * scale, scale) * ~box.integer
    _, down, up = crew.evaluator(DOUBLE, len(x)).stencil(
        x.T, np.maximum(x - step, low).T, np.minimum(x + step, high).T, problems
    )
    with np.errstate(invalid="ignore"):
        bend = (down[0] + up[0]).T
    inside = np.isfinite(bend) & (x - step >= low) & (x + step <= high)
    return np.asarray(tolerance + np.where(inside, np.abs(bend), 0).sum(axis=1))
