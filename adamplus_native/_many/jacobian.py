"""Forward differences whose steps are judged by how far they move the curve.

A parameter's own size can be far off: the place of a narrow line, or its height above an offset.
"""

import numpy as np

from _adamplus_native.float64 import Evaluator

from .._problem.box import Box
from .._typing import Floats

_FIRST_STEP, _WIDEST_STEP = 3e-7, 1e-2  # of a parameter's size
_LEAST_SIZE = 1e-1  # of its scale, where it may be 0
# A step should move the curve by a million roundings, yet by a small share of its variation.
_LEAST_MOVE, _MOST_MOVE = 1e6 * np.finfo(np.float64).eps, 1e-4
_SAME_SLOPE = 3e-5
_MOST_TRIES = 5


def gram_and_steps(
    evaluator: Evaluator, box: Box, x: Floats, level: Floats, variation: Floats
) -> tuple[Floats, Floats]:
    """(d, d, P) and (d, P) at `x` (P, d). `level` and `variation` are norms of the curves."""
    n, d = x.shape
    size = np.clip(abs(x), _LEAST_SIZE * box.scale * ((box.low <= 0) & (box.high >= 0)), box.scale)
    gram, taken, steps = np.empty((d, d, n)), np.empty((n, d)), _FIRST_STEP * size
    last_steps, last_slopes, linear = np.zeros((n, d)), np.zeros((n, d)), np.zeros((n, d), bool)
    which, norms = np.arange(n), level + variation
    for _ in range(_MOST_TRIES):
        at, low, high, step = x[which], box.low[which], box.high[which], steps[which]
        width = np.maximum(step, 1e-14 * abs(at))
        probes = np.clip(np.where(at + width > high, at - width, at + width), low, high)
        gram[..., which] = tried = evaluator.stencil(at.T, at.T, probes.T, which, gram=True)[3]
        taken[which], moves = probes - at, np.sqrt(np.diagonal(tried))
        slopes = np.where(low < high, moves / abs(probes - at), 0)
        # Large terms round even if they then cancel, which is a reason to narrow a step less.
        most, terms = _MOST_MOVE * variation[which, None], np.vecdot(abs(at), slopes)[:, None]
        least = _LEAST_MOVE * (norms[which, None] + np.where(moves > most, terms, 0))
        factors = _corrections(moves, least, most)
        better = np.minimum(step * factors, _WIDEST_STEP * size[which])

        # If a narrower step finds the same slope, the wide one was right, and it rounds less.
        same = (step < last_steps[which]) & (abs(slopes / last_slopes[which] - 1) < _SAME_SLOPE)
        better = np.where(same, last_steps[which], np.where(linear[which], step, better))
        linear[which] |= same
        steps[which], last_steps[which], last_slopes[which] = better, step, slopes
        if not len(which := which[((better != step) & (low < high)).any(axis=1)]):
            break
    return gram, taken.T


def _corrections(moves: Floats, least: Floats, most: Floats) -> Floats:
    """Factors for the steps: 1 where a move lies within the limits, or near both if they cross."""
    ideal, leeway = np.sqrt(least * most), np.fmax(np.sqrt(most / least), 3)
    factors = ideal / moves
    is_off = (factors > leeway) | (factors < 1 / leeway) & (factors > 0)
    return np.where(is_off, np.minimum(factors, 1e4), 1)
