"""A momentum filter `(b, a)`: its checks, and the second-order sections that the kernels run."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ._checks import as_floats
from ._typing import Floats

Coefficients = tuple[tuple[float, ...], tuple[float, ...]]

# Factoring takes the cube of the order, and every seed and parameter stores a number per order.
_HIGHEST_ORDER = 256
# The step response is tabulated until it settles, which at this radius is millions of steps.
_LARGEST_POLE = 1 - 1e-5
# A step response that falls to this share of its peak so far would multiply a step by 20.
_NEAR_ZERO = 0.05
# An error in the momentum of this share is like one in the learning rate, which Adam shrugs off.
_FLOAT32_ERROR = 0.25
# A sum of coefficients is known to about this share of the largest.
_ROUNDING = 1e-14


def checked_filter(pair: tuple[ArrayLike, ArrayLike]) -> Coefficients:
    """`(b, a)` with `a[0] == 1`, if it is stable and passes a constant."""
    try:
        top, bottom = pair
    except (TypeError, ValueError):
        raise ValueError(f"momentum_filter must be a pair (b, a), got {pair!r}") from None
    b, a = _polynomial(top, "b"), _polynomial(bottom, "a")
    if a[0] == 0:
        raise ValueError("momentum_filter's a[0] must not be 0: it weighs the filter's output")
    if (radius := _pole_radius(a)) > _LARGEST_POLE:
        raise ValueError(
            f"momentum_filter is unstable, or too nearly so: a pole has magnitude {radius:.6g}, "
            f"and each must be at most {_LARGEST_POLE}. Rounding (b, a) can do this to a design "
            "of high order and long memory; lower either"
        )
    if abs(b.sum()) <= _ROUNDING * np.abs(b).max():
        raise ValueError(
            "momentum_filter passes no constant, as b sums to 0, so a steady gradient would give "
            "no step. Use a low-pass filter"
        )
    return tuple((b / a[0]).tolist()), tuple((a / a[0]).tolist())


def realise(pair: Coefficients, corrected: bool) -> tuple[Floats, Floats]:
    """The filter's sections, and their step response up to where it has settled."""
    from scipy.signal import sosfilt  # takes a second to import

    b, a = map(np.array, pair)
    sections = _unit_sections(b, a)
    # A pole decays to rounding in 37 time constants; the rest is for a repeated one.
    ones = np.ones(len(b) + math.ceil(64 / (1 - _pole_radius(a))))
    step_response = sosfilt(sections, ones)
    rounded = sosfilt(sections.astype(np.float32), ones.astype(np.float32))
    if not np.abs(rounded - step_response).max() <= _FLOAT32_ERROR * step_response.max():
        raise ValueError(
            "momentum_filter is swamped by rounding in float32. Lower its order or its memory"
        )
    if corrected:  # which divides the gain out
        _check_divisor(step_response)
        return sections, step_response
    if (gain := math.fsum(b) / math.fsum(a)) < 0:
        raise ValueError("momentum_filter reverses a constant, so seeds would climb. Negate b")
    sections[0, :3] *= gain
    return sections, gain * step_response


def _polynomial(coefficients: ArrayLike, name: str) -> Floats:
    array = np.atleast_1d(as_floats(coefficients, f"momentum_filter's {name}"))
    if array.ndim > 1 or not 0 < array.size <= _HIGHEST_ORDER + 1 or not np.isfinite(array).all():
        raise ValueError(
            f"momentum_filter's {name} must be a list of 1 to {_HIGHEST_ORDER + 1} finite "
            f"numbers, got {array!r}"
        )
    return array


def _pole_radius(a: Floats) -> float:
    return float(np.abs(np.roots(a)).max(initial=0))


def _unit_sections(b: Floats, a: Floats) -> Floats:
    """Sections that each pass a constant unchanged, so that nothing underflows between them."""
    from scipy.signal import zpk2sos

    # `tf2sos` would drop a delay, and with it the tiny leading terms of a narrow low-pass filter.
    taps = np.flatnonzero(np.abs(b) > _ROUNDING * np.abs(b).max())
    delay = int(taps[0])
    zeros, poles = np.roots(b[delay : taps[-1] + 1]), np.roots(a)
    sections = zpk2sos(zeros, poles, 1)  # type: ignore[arg-type]  # the stub forgets complex roots
    if len(zeros) > len(poles):  # Otherwise each zero is best left with its nearest pole.
        sections[:, :3] = _interleaved(sections[:, :3])
    sections[:, :3] *= (sections[:, 3:].sum(axis=1) / sections[:, :3].sum(axis=1))[:, None]
    delays = [[0, 0, 1, 1, 0, 0]] * (delay // 2) + [[0, 1, 0, 1, 0, 0]] * (delay % 2)
    return np.vstack([sections, *delays])


def _interleaved(numerators: Floats) -> Floats:
    """By frequency in bit-reversed order. A run of neighbouring zeros would amplify rounding."""
    by_frequency = numerators[np.argsort(numerators[:, 1])]
    return by_frequency[sorted(range(len(numerators)), key=lambda i: f"{i:b}"[::-1])]


def _check_divisor(step_response: Floats) -> None:
    near_zero = step_response <= _NEAR_ZERO * np.maximum.accumulate(np.abs(step_response))
    if near_zero.any():
        raise ValueError(
            "bias correction divides by momentum_filter's step response, which nears or crosses "
            f'zero at step {near_zero.argmax()}. Use bias_correction="none"'
        )
