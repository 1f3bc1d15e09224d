"""The updaters and the models under pytest-benchmark, to compare one commit with another."""

import numpy as np
import pytest
from sklearn.base import clone

from .corpora import generate
from .streams import ESTIMATORS
from .updaters import RULES


@pytest.mark.parametrize(("make", "_", "n_operands"), RULES)
def test_update(benchmark, make, _, n_operands):
    updater, operands = make(), np.full((n_operands, 100, 1000), 2, np.float32)
    updater.init(np.zeros((100, 1000), np.float32))
    benchmark(updater.update, *operands)
    updater.updateM()
    assert updater.model.min() > 0


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_five_passes(benchmark, estimator):
    estimator = clone(estimator).set_params(max_iter=5, random_state=0)
    history = benchmark.pedantic(estimator.fit, generate(), rounds=3).learner_.history
    assert history[-1] < history[0]
