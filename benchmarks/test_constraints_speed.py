"""Constrained searches under pytest-benchmark, to compare one commit with another."""

import numpy as np
import pytest

from .constrained_problems import Plan, g07, g21, pressure_vessel
from .constraints import SOLVERS


@pytest.mark.parametrize("solver", ["jit", "plain", "SLSQP"])
@pytest.mark.parametrize("case", [g07(), g21(), pressure_vessel()], ids=lambda case: case.name)
def test_published(benchmark, case, solver):
    benchmark.group = case.name
    assert case.is_feasible(benchmark.pedantic(SOLVERS[solver], (case, 0), rounds=3))


def test_plan(benchmark):
    plan = Plan(np.random.default_rng(0), shared=True)
    assert plan.fun(benchmark(SOLVERS["jit"], plan, 0)) == pytest.approx(plan.optimum())
