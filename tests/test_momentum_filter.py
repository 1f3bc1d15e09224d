"""`Adam(momentum_filter=...)`: what it accepts, and that the kernels run what was asked for."""

import ctypes
import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import LowLevelCallable, signal

import adamplus_native as ap
from adamplus_native.filters import response

NOISE = np.random.default_rng(0).standard_normal(500)
FILTERS = {
    "identity": (1, 1),
    "nesterov": ([0.19, -0.09], [1, -0.9]),
    "heavy ball": ([1], [1, -0.9]),
    "triple pole": ([1e-3], np.poly([0.9] * 3)),
    "odd order": signal.butter(5, 0.2),
    "tiny b": ([1e-18, 2e-18], [1, -0.5]),
    "elliptic": signal.ellip(6, 1, 40, 0.2),
    "moving average": (np.ones(100) / 100, [1]),
    "windowed": (signal.firwin(21, 0.1), [1]),  # whose end taps are 0 but for rounding
    "delay": ([0, 1, 0], [1, 0]),
}


def momentum(gradients, pair, correction):
    """The first moment alone: with no memory, the second is the square of a gradient of ±1."""
    return response(gradients, ap.Adam(1, (0, 0), 0, (), 1, correction, pair))


@pytest.mark.kernel
@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-2)])
def test_sections_are_the_filter(name, dtype, tolerance):
    expected = signal.lfilter(*FILTERS[name], np.sign(NOISE))
    found = momentum(np.sign(NOISE).astype(dtype), FILTERS[name], "none")
    assert_allclose(found, expected, 0, tolerance * abs(expected).max())


@given(poles=st.lists(st.floats(0, 0.95), max_size=5), gain=st.sampled_from([-2, 1e-60, 1, 1e60]))
def test_correction_makes_a_constant_gradient_a_constant_step(poles, gain):
    assert_allclose(momentum(np.ones(5000), ([gain], np.poly(poles)), "standard"), 1, 1e-8)


@pytest.mark.parametrize("correction", ["standard", "none"])
def test_one_pole_is_plain_adam(correction):
    plain = ap.Adam(1, bias_correction=correction)
    filtered = dataclasses.replace(plain, momentum_filter=([0.1], [1, -0.9]))
    assert_allclose(response(NOISE, filtered), response(NOISE, plain), 0, 1e-13)


def test_a_rule_is_a_value():
    b, a = signal.butter(2, 0.1)
    rule = ap.Adam(momentum_filter=(b, a))
    same = ap.Adam(momentum_filter=[list(2 * b), list(2 * a)])
    b[:] = 0
    for other in same, pickle.loads(pickle.dumps(rule)), ap.Adam(**dataclasses.asdict(rule)):
        assert {other} == {rule}
        assert_allclose(response(NOISE, other), response(NOISE, rule), 0, 0)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (([1], [1, -1.1]), "unstable.*1.1"),
        (([1], [1, -1]), "unstable"),
        (([1], [1, -2 * np.cos(0.3), 1]), "unstable"),
        (signal.butter(12, 0.01), "Rounding"),
        (([1], np.poly([0.9999] * 2)), "float32"),
        (signal.butter(3, 0.1, "highpass"), "passes no constant"),
        (([0], [1]), "passes no constant"),
        (([-0.1], [1, -0.9]), "climb"),
        (([1], [0, 1]), r"a\[0\]"),
        (([np.nan], [1]), "finite"),
        (([], [1]), "1 to 257"),
        ((np.ones(10**5), [1]), "1 to 257"),
        (([1j], [1]), "real numbers"),
        (signal.butter(2, 0.1, output="zpk"), "pair"),
        (0.9, "pair"),
    ],
)
def test_refusals_give_the_reason(pair, message):
    with pytest.raises(ValueError, match=message):
        ap.Adam(momentum_filter=pair, bias_correction="none")


@pytest.mark.parametrize("b", [[0, 1], [-1, 2], [1, -0.999, 1]])
def test_a_step_response_near_zero_cannot_be_divided_by(b):
    with pytest.raises(ValueError, match='bias_correction="none"'):
        ap.Adam(momentum_filter=(b, [1]))
    assert_allclose(momentum(np.ones(len(b)), (b, [1]), "none"), np.cumsum(b), 0, 1e-12)


def test_compounding_takes_no_filter():
    with pytest.raises(ValueError, match="compounding"):
        ap.Adam(momentum_filter=signal.butter(2, 0.1), bias_correction="compounding")


def bowl(x):
    return (x[0] - 1) ** 2 + 3 * (x[1] + 0.5) ** 2 + x[0] * x[1]


@pytest.fixture(scope="module", params=["point", "vectorized", "traced", "C"])
def objective(request):
    if request.param == "C":
        c = ctypes.CFUNCTYPE(
            ctypes.c_double, ctypes.POINTER(ctypes.c_double), ctypes.c_long, ctypes.c_void_p
        )
        return {"fun": LowLevelCallable(c(lambda x, d, data: bowl(x)))}
    fun = ap.jit(bowl) if request.param == "traced" else bowl
    return {"fun": fun, "vectorized": request.param == "vectorized"}


@pytest.mark.kernel
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize(
    ("name", "correction"), [("nesterov", "standard"), ("odd order", "standard"), ("delay", "none")]
)
def test_a_search_follows_plain_numpy(objective, name, correction, dtype, tolerance):
    x = np.random.default_rng(0).uniform(3, 5, (19, 2))
    rule = ap.Adam(0.02, bias_correction=correction, momentum_filter=FILTERS[name])
    search = ap.MultiStart(**objective, x0=x, rule=rule, fd_step=0.1, gtol=0, dtype=dtype)
    search.step(7)  # The filter's state must outlive a round.
    search.step(13)

    gradients, v = [], 0
    for t in range(1, 21):
        gradients.append(x @ [[2, 1], [1, 6]] + [-2, 3])
        m = signal.lfilter(*FILTERS[name], gradients, axis=0)[-1]
        v = unbiased = 0.999 * v + 0.001 * gradients[-1] ** 2
        if correction == "standard":
            m, unbiased = m / signal.lfilter(*FILTERS[name], np.ones(t))[-1], v / (1 - 0.999**t)
        x = x - 0.02 * m / (np.sqrt(unbiased) + 1e-9)
    assert_allclose(search.x, x, 0, tolerance)


@pytest.mark.parametrize("lr", [None, 0.05])
def test_minimize_converges_with_a_filter(objective, lr):
    rule = ap.Adam(lr, momentum_filter=signal.butter(2, 0.2))
    options = {"n_seeds": 4, "maxiter": 500, "polish": False, "rng": 0}
    found = ap.minimize(**objective, bounds=[(-3, 3)] * 2, rule=rule, **options)
    assert_allclose(found.x, [15 / 11, -8 / 11], 0, 1e-3)
