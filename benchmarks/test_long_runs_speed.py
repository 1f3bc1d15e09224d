import pytest

import adamplus_native as ap

from .global_problems.formulas import rastrigin


@pytest.mark.parametrize("n_seeds", [100, 100_000])
def test_save(benchmark, tmp_path, n_seeds):
    search = ap.MultiStart(ap.jit(rastrigin), [(-5, 5)] * 10, n_seeds=n_seeds, rng=0)
    benchmark(search.save, tmp_path / "run.npz")
