"""The loop over passes and minibatches, with a model of a user's own."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from adamplus_native.updaters import BatchNorm, Grad, IncNorm, Learner

ROWS = np.random.default_rng(0).random((100, 3))


class Mean:
    def __init__(self):
        self.weights, self.batches = np.zeros(3), []

    def evaluate(self, batch):
        rows = batch.toarray() if sparse.issparse(batch) else np.asarray(batch)
        self.batches.append(rows)
        return np.mean((rows - self.weights) ** 2), rows.sum(axis=0), len(rows)


@pytest.mark.parametrize("updater", [BatchNorm(), IncNorm(power=1)], ids=repr)
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        sparse.coo_matrix,
        sparse.dok_array,
        pd.DataFrame,
        np.ndarray.tolist,
        lambda x: np.split(x, 4),
    ],
)
def test_any_source_and_either_updater_learn_the_mean(updater, convert):
    learner = Learner(Mean(), updater, batch_size=32, rng=0).fit(convert(ROWS), passes=2)
    np.testing.assert_allclose(learner.model.weights, ROWS.mean(axis=0))
    assert updater.t == 8


def test_history_weighs_batches_by_their_rows():
    learner = Learner(Mean(), BatchNorm(), batch_size=32).fit(ROWS, passes=2)
    assert learner.history == pytest.approx([np.mean(ROWS**2), ROWS.var(axis=0).mean()])


def test_each_pass_shuffles_all_rows_anew():
    first, second = np.split(
        np.vstack(Learner(Mean(), IncNorm(), batch_size=7, rng=0).fit(ROWS, 2).model.batches), 2
    )
    assert not np.array_equal(first, second)
    for rows in first, second:
        np.testing.assert_array_equal(np.sort(rows, axis=0), np.sort(ROWS, axis=0))


def test_a_tuple_is_cut_together():
    class Line:
        weights = np.zeros(3)

        def evaluate(self, batch):
            X, y = batch
            errors = y - X @ self.weights
            return np.mean(errors**2), errors @ X / len(y)

    Learner(Line(), Grad(texp=0), batch_size=10, rng=0).fit((ROWS, list(ROWS @ [1, 2, 3])), 30)
    np.testing.assert_allclose(Line.weights, [1, 2, 3], 1e-6)


def test_partial_fit_keeps_the_sums():
    learner = Learner(Mean(), BatchNorm())
    learner.partial_fit(ROWS[:30])
    learner.partial_fit(ROWS[30:])
    np.testing.assert_allclose(learner.model.weights, ROWS.mean(axis=0))


def test_the_callback_ends_the_fit():
    def stop_at_three(learner):
        if len(learner.history) == 3:
            raise StopIteration

    assert len(Learner(Mean(), IncNorm()).fit(ROWS, 10, stop_at_three).history) == 3


def test_progress_shows_only_on_request(capsys):
    Learner(Mean(), IncNorm()).fit(ROWS, 2)
    assert not capsys.readouterr().err
    Learner(Mean(), IncNorm(), progress=True).fit(ROWS, 2)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (iter([ROWS]), ValueError, "used up"),
        ([], ValueError, "no rows"),
        (ROWS[:0], ValueError, "no rows"),
        ((ROWS, ROWS[1:]), ValueError, "equal numbers of rows"),
        (ROWS * np.nan, FloatingPointError, "the loss is nan"),
    ],
)
def test_bad_data_is_named(data, error, message):
    model = Mean()
    with pytest.raises(error, match=message):
        Learner(model, IncNorm()).fit(data, passes=2)
    assert not model.weights.any()


def test_replaced_weights_are_noticed():
    learner = Learner(Mean(), IncNorm())
    learner.model.weights = np.ones(3)
    with pytest.raises(RuntimeError, match="replaced"):
        learner.fit(ROWS)


def test_the_updaters_load_neither_scipy_nor_scikit_learn():
    script = """
import sys, adamplus_native as ap
ap.updaters.Learner
assert not {"sklearn", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
