"""The pairs of `benchmarks.descent` under pytest-benchmark, to compare one commit with another."""

import functools

import numpy as np
import pytest

from .descent import pointer_pair, seed_counts, step_count, vectorized_pair
from .objectives import CASES

PAIRS = {"vectorized": vectorized_pair, "pointer": functools.partial(pointer_pair, threads=1)}


@pytest.mark.parametrize("side", ["ours", "by hand"])
@pytest.mark.parametrize("path", PAIRS)
@pytest.mark.parametrize(("case", "n"), [(c, n) for c in CASES for n in seed_counts(c)], ids=str)
def test_descent(benchmark, case, n, path, side):
    benchmark.group = f"{path}: {case}, {n:,} seeds"
    ours, theirs = PAIRS[path](case, n, step_count(case, n))
    run = (lambda: ours().funs) if side == "ours" else (lambda: theirs()[1])
    losses = benchmark.pedantic(run, rounds=3, warmup_rounds=1)
    assert np.median(losses) < np.median(case.fun(case.starts(n).T))
