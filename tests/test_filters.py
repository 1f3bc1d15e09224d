"""Adam's response, against the published values, a plain loop and `scipy.signal`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from adamplus_native import Adam, filters

RESPONSES = [filters.response, filters.convolution_response]
NOISE = np.random.default_rng(0).standard_normal((37, 300))
RULES = {
    "default": Adam(),
    "uncorrected": Adam(0.05, bias_correction="none"),
    "no memory": Adam(1, (0, 0)),
    "short memory": Adam(1, (0.5, 0.9), eps=1e-12),
    "milestones": Adam(1, milestones=[0, 10, 10, 4100], gamma=0.5),
    "butterworth": Adam(0.05, momentum_filter=signal.butter(4, 0.1)),
    "delayed": Adam(0.05, bias_correction="none", momentum_filter=([0, 0, 0, 0.6], [2, -1.8])),
}


def by_lfilter(gradients, rule):
    beta1, beta2 = rule.betas or (0.9, 0.999)
    first = rule.momentum_filter or ([1 - beta1], [1, -beta1])
    m = signal.lfilter(*first, gradients)
    v = signal.lfilter([1 - beta2], [1, -beta2], gradients**2)
    t = np.arange(gradients.shape[-1])
    if rule.bias_correction == "standard":
        m, v = m / signal.lfilter(*first, np.ones(len(t))), v / (1 - beta2 ** (t + 1))
    decay = rule.gamma ** sum(milestone < t for milestone in rule.milestones)
    return (rule.lr or 1e-3) * decay * m / (np.sqrt(v) + rule.eps)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("correction", "peak", "index"),
    [("none", 0.15811, 2), ("standard", 0.03194, 2), ("compounding", 2.0574, 14)],
)
def test_impulse_peaks(correction, peak, index):
    steps = filters.impulse_response(Adam(0.05, bias_correction=correction))
    assert steps.shape == (83,)
    assert steps.max() == pytest.approx(peak, rel=5e-5)
    assert steps.argmax() == index


@pytest.mark.kernel
def test_compounding_matches_a_plain_loop():
    m = v = 0
    steps = filters.response(NOISE, Adam(0.05, bias_correction="compounding"))
    for t, gradient in enumerate(NOISE.T):
        m = (0.9 * m + 0.1 * gradient) / (1 - 0.9 ** (t + 1))
        v = (0.999 * v + 0.001 * gradient**2) / (1 - 0.9 ** (t + 1))
        assert_allclose(steps[:, t], 0.05 * (m + 1e-9) / (np.sqrt(v) + 1e-9), 1e-9, 1e-15)


@pytest.mark.kernel
@pytest.mark.parametrize("respond", RESPONSES)
@pytest.mark.parametrize("name", RULES)
def test_agrees_with_lfilter(respond, name):
    rule = RULES[name]
    assert_allclose(respond(NOISE, rule), by_lfilter(NOISE, rule), 0, 1e-11)
    single = respond(NOISE.astype(np.float32), rule)
    assert single.dtype == np.float32
    assert_allclose(single, by_lfilter(NOISE, rule), 1e-4, 1e-5)


@pytest.mark.parametrize("name", RULES)
def test_recurrence_and_convolution_agree_across_long_silences(name):
    gradients = np.zeros((3, 60_000))
    gradients[0, 2] = 1
    gradients[1, :300] = 1e6 * NOISE[0]
    gradients[1:, -300:] = 1e-6 * NOISE[1]
    steps = filters.response(gradients, RULES[name])
    assert_allclose(filters.convolution_response(gradients, RULES[name]), steps, 0, 1e-9)
    assert_allclose(by_lfilter(gradients, RULES[name]), steps, 0, 1e-9)


@given(
    gradients=arrays(float, array_shapes(max_dims=3, max_side=20), elements=st.floats(-1e6, 1e6)),
    betas=st.tuples(st.floats(0, 0.99), st.floats(0.9, 0.9999)),
    correction=st.sampled_from(["standard", "none"]),
    axis=st.sampled_from([0, -1]),
)
def test_recurrence_and_convolution_agree(gradients, betas, correction, axis):
    rule = Adam(0.05, betas, bias_correction=correction)
    steps = filters.response(gradients, rule, axis=axis)
    assert_allclose(filters.convolution_response(gradients, rule, axis=axis), steps, 1e-9, 1e-9)
    assert_array_equal(filters.response(-gradients, rule, axis=axis), -steps)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_signal_gets_the_same_bits_alone_and_in_any_layout(dtype):
    rule, gradients = RULES["butterworth"], NOISE.astype(dtype)
    steps = filters.response(gradients, rule)
    assert_array_equal([filters.response(row, rule) for row in gradients], steps)
    assert_array_equal(filters.response(gradients.T.copy(), rule, axis=0).T, steps)
    assert_array_equal(filters.response(gradients[::-2], rule), steps[::-2])


def test_a_steps_coefficients_depend_on_its_number_alone():
    rule = Adam(betas=(0.5, 0.9), milestones=[3, 400])
    assert_array_equal(rule._schedule(0, 500), [rule._schedule(t, 1)[0] for t in range(500)])


@pytest.mark.parametrize("respond", RESPONSES)
def test_takes_input_as_it_comes(respond):
    rule, whole = Adam(1), [[3, -1, 0, 2], [0, 0, 1, 1]]
    steps = respond(np.array(whole, float), rule)
    frozen = np.broadcast_to(np.array(whole, float), (2, 4))
    for gradients in whole, pd.DataFrame(whole), frozen, np.array(whole, ">f8"):
        assert_array_equal(respond(gradients, rule), steps)
    for shape in (0,), (0, 5), (5, 0):
        assert respond(np.empty(shape), rule).shape == shape


@pytest.mark.parametrize("respond", RESPONSES)
def test_one_rate_per_signal(respond):
    unit = respond(NOISE[:2], Adam(1))
    assert_allclose(respond(NOISE[:2], Adam([2, 3])), unit * [[2], [3]])
    assert_allclose(respond(NOISE[:2].T, Adam([2, 3]), axis=0), unit.T * [2, 3])
    assert filters.impulse_response(Adam([2, 3]), 5).shape == (2, 5)


@pytest.mark.parametrize("respond", RESPONSES)
def test_zero_gradients_give_zero_steps_without_eps(respond):
    assert_array_equal(respond(np.zeros(5, np.float32), Adam(eps=0)), 0)


@pytest.mark.parametrize("respond", RESPONSES)
@pytest.mark.parametrize(
    ("gradients", "rule", "message"),
    [
        ([1, np.nan], Adam(), "finite"),
        (np.float32([1, -1e20]), Adam(), "squares must be finite in float32"),
        ([1j], Adam(), "real numbers"),
        ([[1, 2], [3]], Adam(), "shape"),
        (1.0, Adam(), "one number per step"),
        (np.ones((3, 2)), Adam([1, 2]), "lr has 2 values"),
        ([1], 0.05, "must be an Adam"),
    ],
)
def test_bad_input_is_named(respond, gradients, rule, message):
    with pytest.raises((ValueError, TypeError), match=message):
        respond(gradients, rule)


def test_other_refusals():
    with pytest.raises(ValueError, match="no convolution"):
        filters.convolution_response([1], Adam(bias_correction="compounding"))
    with pytest.raises(ValueError, match="below length"):
        filters.impulse_response(Adam(), length=2)


def test_transfer_function_and_frequency_response():
    rule = Adam(betas=(0.75, 0.5))
    (b1, a1), (b2, a2) = filters.transfer_function(rule)
    assert [list(c) for c in (b1, a1, b2, a2)] == [[0.25], [1, -0.75], [0.5], [1, -0.5]]
    frequencies, first, second = filters.frequency_response(rule, 64)
    assert_allclose(frequencies, np.pi * np.arange(64) / 64)
    assert_allclose(first, 0.25 / (1 - 0.75 * np.exp(-1j * frequencies)))
    assert_allclose(second, 0.5 / (1 - 0.5 * np.exp(-1j * frequencies)))
    _, at_cutoff, _ = filters.frequency_response(RULES["butterworth"], [0.1 * np.pi])
    assert_allclose(abs(at_cutoff), 0.5**0.5)
