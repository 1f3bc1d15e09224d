"""Tracing and the traced descent under pytest-benchmark, to compare one commit with another."""

import numpy as np
import pytest

import adamplus_native as ap

from .descent import ours
from .jit import tracing
from .jit_objectives import DENSE, SPARSE


@pytest.mark.parametrize("case", SPARSE + DENSE, ids=str)
def test_tracing(benchmark, case):
    assert benchmark(tracing(case)).n_parameters == case.d


@pytest.mark.parametrize("case", SPARSE + DENSE, ids=str)
def test_traced_descent(benchmark, case):
    result = benchmark.pedantic(ours(ap.jit(case.fun), case, 256, 100), rounds=3, warmup_rounds=1)
    assert np.median(result.funs) < np.median(case.fun(case.starts(256).T))
