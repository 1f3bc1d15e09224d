import numpy as np
import pytest
from scipy import signal

import adamplus_native as ap
from adamplus_native import filters


@pytest.mark.parametrize("shape", [(1, 10**6), (1000, 1000)], ids=str)
@pytest.mark.parametrize("order", [1, 4])
def test_response(benchmark, shape, order):
    rule = ap.Adam(momentum_filter=signal.butter(order, 0.1) if order > 1 else None)
    benchmark(filters.response, np.random.default_rng(0).standard_normal(shape), rule)
