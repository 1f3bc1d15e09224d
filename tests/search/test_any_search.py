"""What holds for every search, whatever the box, the objective and the options."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import as_kind, himmelblau

import adamplus_native as ap

pytestmark = pytest.mark.filterwarnings("ignore::adamplus_native.LearningRateWarning")

SIDES = [
    (-5, 5),
    (0, 1),
    (0.7, 1.1),
    (3, 3),
    (1e-6, 1e3),
    (-1e4, -1e-2),
    (1e9, 1e9 + 7),
    (0, 1e-200),
    (-1e300, 1e300),
    (-1.7e308, 1.7e308),
    (2, np.inf),
    (-np.inf, 0),
    (-np.inf, np.inf),
]
SHAPES = [
    lambda z: z**2,
    lambda z: abs(z),
    lambda z: z,
    lambda z: 0 * np.tanh(z),
    lambda z: np.floor(z) ** 2,
    lambda z: np.cos(3 * z) + 0.1 * z**2,
    lambda z: np.sqrt(z),
    lambda z: -np.log(abs(z)),
    lambda z: 1 / z,
    lambda z: np.exp(z**2),
    lambda z: np.where(z > 0.3, np.inf, z**2),
    lambda z: np.where(z > 0.3, -np.inf, z**2),
    lambda z: z * np.nan,
]
OPTIONS = st.fixed_dictionaries(
    {"n_seeds": st.sampled_from([1, 2, 5, 17]), "maxiter": st.sampled_from([0, 1, 9])},
    optional={
        "rule": st.sampled_from([ap.Adam(0.1), ap.Adam(1e30), ap.Adam(milestones=[2])]),
        "fd_step": st.sampled_from([1e-30, 0.01, 1e30]),
        "maxfev": st.sampled_from([17, 100, 3000]),
        "gtol": st.sampled_from([0, 1e-3]),
        "polish": st.booleans(),
        "dtype": st.just(np.float64),
    },
)


@settings(max_examples=200)
@given(
    kind=st.sampled_from(["point", "vectorized", "jit"]),
    sides=st.lists(st.tuples(st.sampled_from(SIDES), st.booleans()), min_size=1, max_size=4),
    shape=st.sampled_from(SHAPES),
    factor=st.sampled_from([1, 1e-30, 1e30, 1e300]),
    with_start=st.booleans(),
    options=OPTIONS,
)
def test_the_promises_hold(kind, sides, shape, factor, with_start, options):
    box, whole = (np.array(part) for part in zip(*sides, strict=True))
    whole &= abs(box).min(axis=1) != 0.7
    start = np.clip(1, *box.T)
    start = np.where(whole, np.clip(start, np.ceil(box[:, 0]), np.floor(box[:, 1])), start)

    def legal(x):
        return ((box[:, 0] <= x) & (x <= box[:, 1]) & (~whole | (x == np.rint(x)))).all()

    def fun(x):
        assert kind == "jit" or legal(x.T)
        with np.errstate(all="ignore"):
            return factor * shape(x - 0.25).sum(axis=0)

    result = ap.minimize(
        **as_kind(kind, fun),
        bounds=box,
        integrality=whole,
        x0=start if with_start else None,
        rng=0,
        **options,
    )
    assert legal(result.x)
    assert result.nfev <= options.get("maxfev", np.inf)
    assert np.isfinite(result.fun) or not result.success
    if "maxfev" not in options and np.isfinite(result.fun):
        assert result.fun == pytest.approx(fun(result.x), rel=1e-12)
        if with_start and np.isfinite(fun(start)):
            assert result.fun <= fun(start)
    assert all(legal(minimum.x) for minimum in result.minima())


def test_many_searches_leak_neither_memory_nor_threads():
    def searches(count):
        for i in range(count):
            options = as_kind(["jit", "vectorized", "point"][i % 3], himmelblau)
            threads = {"workers": 2} if i % 3 == 0 else {}
            ap.minimize(**options, bounds=[(-5, 5)] * 2, n_seeds=2, maxiter=1, rng=i, **threads)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sum(
            t.name.startswith("adamplus") for t in threading.enumerate()
        )

    tracemalloc.start()
    try:
        (memory, threads), (later_memory, later_threads) = searches(60), searches(300)
    finally:
        tracemalloc.stop()
    assert later_memory - memory < 300 * 100
    assert later_threads <= threads + 1
