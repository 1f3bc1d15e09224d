"""Adam as a filter: one IIR filter on the gradient, another on its square, and their ratio.

As in `scipy.signal`, time runs along the last axis unless `axis` says otherwise.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _adamplus_native.rule import respond

from ._checks import as_count, as_floats
from ._rule import DEFAULT_BETAS, DEFAULT_LR, Adam
from ._typing import Floats, Reals

__all__ = [
    "convolution_response",
    "frequency_response",
    "impulse_response",
    "response",
    "transfer_function",
]

_Filter = tuple[Floats, Floats]

# Steps per call of the kernel: their coefficients stay in cache, and Ctrl-C is seen in between.
_BLOCK = 4096


def response(gradients: ArrayLike, rule: Adam, *, axis: int = -1) -> Reals:
    """The steps that the optimiser's own kernel takes, signed as the gradients.

    They have the gradients' shape, and are float32 if those are and otherwise float64. The other
    axes hold independent signals, and an `lr` per parameter broadcasts against them.
    """
    signals, lr = _signals(gradients, rule, axis)
    rows = signals.reshape(lr.size, signals.shape[-1])
    steps, rates = np.empty_like(rows), lr.astype(rows.dtype).ravel()
    state = np.zeros((2 + 2 * len(rule._sections), len(rows)), rows.dtype)
    for first in range(0, rows.shape[1], _BLOCK):
        block = np.s_[:, first : first + _BLOCK]
        schedule = rule._schedule(first, rows[block].shape[1])
        respond(rows[block], rates, rule._sections, schedule, state, steps[block])
    return np.moveaxis(steps.reshape(signals.shape), -1, axis)


def impulse_response(rule: Adam, length: int = 83, at: int = 2) -> Reals:
    """The response to a gradient of 1 at step `at`, with a row for each `lr` if there are many."""
    length, at = as_count(length, "length", least=1), as_count(at, "at")
    if at >= length:
        raise ValueError(f"at must be below length, which is {length}, got {at}")
    impulse = np.zeros((*_rates(rule).shape, length))
    impulse[..., at] = 1
    return response(impulse, rule)


def convolution_response(gradients: ArrayLike, rule: Adam, *, axis: int = -1) -> Reals:
    """`response` in closed form: each moment is a convolution with its impulse response."""
    signals, lr = _signals(gradients, rule, axis)
    if rule.bias_correction == "compounding":
        raise ValueError(
            'bias_correction="compounding" changes the filters at every step, so it is no '
            "convolution. Use response"
        )
    first, second = transfer_function(rule)
    samples, length = signals.astype(np.float64), signals.shape[-1]
    m, v = _convolve(samples, *first), _convolve(samples**2, *second)
    if rule.bias_correction == "standard":
        m /= _convolve(np.ones(length), *first)
        v /= _convolve(np.ones(length), *second)
    decay = rule.gamma ** np.searchsorted(rule.milestones, np.arange(length))
    steps = lr[..., None] * decay * m / (np.sqrt(v) + rule._floored_eps)
    return np.moveaxis(steps.astype(signals.dtype), -1, axis)


def transfer_function(rule: Adam) -> tuple[_Filter, _Filter]:
    """`(b, a)` of the first moment's filter and of the second's, before bias correction."""
    beta1, beta2 = _checked_rule(rule).betas or DEFAULT_BETAS
    b, a = rule.momentum_filter or ((1 - beta1,), (1, -beta1))
    return (np.array(b), np.array(a)), (np.array([1 - beta2]), np.array([1, -beta2]))


def frequency_response(
    rule: Adam, n: ArrayLike = 512
) -> tuple[Floats, NDArray[np.complex128], NDArray[np.complex128]]:
    """Frequencies in radians per step, and the complex response of each moment's filter.

    `n` is how many frequencies to spread over [0, pi), or a list of them.
    """
    from scipy.signal import freqz  # takes a second to import, and `response` does without

    where = as_floats(n, "n") if np.ndim(n) else as_count(n, "n", least=1)
    (frequencies, first), (_, second) = (freqz(b, a, where) for b, a in transfer_function(rule))
    return frequencies, first, second


def _checked_rule(rule: object) -> Adam:
    if not isinstance(rule, Adam):
        raise TypeError(f"rule must be an Adam, such as Adam(lr=0.05), got {rule!r}")
    return rule


def _rates(rule: Adam) -> Floats:
    return np.array(_checked_rule(rule).lr or DEFAULT_LR)


def _signals(gradients: ArrayLike, rule: Adam, axis: int) -> tuple[Reals, Floats]:
    """The gradients with time last, and each signal's learning rate."""
    lr, signals = _rates(rule), np.asarray(gradients)
    if signals.dtype not in (np.float32, np.float64):
        signals = as_floats(signals, "gradients")
    if not signals.ndim:
        raise ValueError(f"gradients must hold one number per step, got {gradients!r}")
    limit = math.sqrt(np.finfo(signals.dtype).max)
    if not -limit < signals.min(initial=0) <= signals.max(initial=0) < limit:
        raise ValueError(f"gradients and their squares must be finite in {signals.dtype}")
    signals = np.moveaxis(signals, axis, -1)
    shape = signals.shape[:-1]
    if lr.size > 1 and shape[-1:] != lr.shape:
        raise ValueError(
            f"lr has {lr.size} values, but with time along axis {axis} the signals have "
            f"shape {shape}"
        )
    return signals, np.broadcast_to(lr.squeeze(), shape)


def _convolve(samples: Floats, b: Floats, a: Floats) -> Floats:
    """Convolve with the impulse response of `b / a`, in O(n log n).

    An FFT's rounding is relative to the largest sample, so it drowns a moment that has decayed
    and can make it negative. Here a pole's response 1, p, p², ... is split into kernels of two
    taps, (1 + p/z)(1 + p²/z²)(1 + p⁴/z⁴)..., whose rounding decays with the moment.
    """
    from scipy.signal import lfilter

    if not samples.size:
        return samples
    poles = np.roots(a)
    out = lfilter(b, [1.0], samples).astype(np.result_type(poles, samples))
    for pole in poles:
        lag = 1
        while lag < out.shape[-1] and (tap := pole**lag):
            out[..., lag:] += tap * out[..., :-lag]
            lag *= 2
    return out.real
