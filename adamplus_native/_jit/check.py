"""Compares a program with the real function, so that a recording is never silently wrong."""

import numpy as np

from _adamplus_native.float64 import Evaluator

from .._typing import Flags, Reals
from .errors import PLAIN, TraceError

# The program regroups sums and has its own exp and sin, and the function may work in float32.
_RELATIVE = 1e-6
# What those can do to a value that cancels to about 0, as a share of the values elsewhere.
_CANCELLED = 1e-12
_NUDGE = 1e-13  # a few hundred roundings


def steady_values(plain: Evaluator, points: Reals) -> Reals:
    """The outputs (k, n) at the points (d, n), where point `i` belongs to problem `i`."""
    order = np.array([*range(points.shape[1]), 0])
    both = plain.values(points[:, order], order)
    values, first, again = both[:, :-1], both[:, :1], both[:, -1:]
    if first.tobytes() != again.tobytes() and not _agree(again, first, _slack(values)).all():
        raise TraceError(
            f"the function gave {first[:, 0]} and then {again[:, 0]} at the same point, and jit "
            f"would freeze one of them.\nInstead, draw any random numbers beforehand, or {PLAIN}."
        )
    return values


def check_values(plain: Evaluator, points: Reals, expected: Reals, recorded: Reals) -> None:
    if abs(recorded / expected - 1).max() <= _RELATIVE:
        return
    tolerance = _RELATIVE * _sizes(expected) + _slack(expected)
    if _agree(recorded, expected, tolerance).all():
        return
    # An ill-conditioned function magnifies rounding as it does a nudge towards another point.
    for step in _NUDGE * np.array([1, 3, 9]):
        nudged = points + step * (np.roll(points, 1, axis=1) - points)
        nudged = np.where(points % 1 == 0, points, nudged)  # These may have to be whole.
        moved = plain.values(nudged, np.arange(points.shape[1])) - expected
        tolerance += 3 * np.nan_to_num(abs(moved), posinf=0)
    for output, i in np.argwhere(~_agree(recorded, expected, tolerance)):
        raise TraceError(
            f"{'a constraint' if output else 'the function'} gives {expected[output, i]} at x = "
            f"{points[:, i]}, but its recording gives {recorded[output, i]}. It may keep state, "
            "test the type of x, or write to an array of plain floats that has another name too."
            f"\nInstead, make it depend on the values of its arguments alone, or {PLAIN}."
        )


def _sizes(values: Reals) -> Reals:
    return np.where(np.isfinite(values), abs(values), 0)


def _slack(values: Reals) -> Reals:
    slack: Reals = _CANCELLED * _sizes(values).max(axis=1, keepdims=True)
    return slack


def _agree(a: Reals, b: Reals, tolerance: Reals) -> Flags:
    agree: Flags = (abs(a - b) <= tolerance) | (a == b) | (np.isnan(a) & np.isnan(b))
    return agree
