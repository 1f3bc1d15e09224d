"""The original interface, and its check on the learning rate."""

import numpy as np
import pytest
from kinds import bowl, himmelblau, rastrigin
from numpy.testing import assert_allclose

import adamplus_native as ap


def optimizer(shape=(2, 2), lr=1e1, **attributes):
    made = ap.Optimizer_Adam(shape, lr=lr)
    vars(made).update(aim_function=bowl, rng=0, **attributes)
    return made


def test_the_original_example():
    adam = optimizer(x=np.array([[0, 0], [-1, -1]], np.float32), milestone=np.float32([500, 750]))
    adam.border_alarmer.variable_range = np.array([[-15, 15], [-30, 30]], np.float32)
    assert_allclose(adam.run(max_time=1e4, min_grade=1e-4), [[10, 20]] * 2, atol=1e-3)
    assert adam.min_loss.max() < 1e-6
    assert_allclose(adam.loss_log[0], [500, 562])


@pytest.mark.parametrize("limits", [None, [[-15, 15], [-30, 30]]])
def test_drawn_seeds(limits):
    adam = optimizer((5, 2))
    adam.border_alarmer.variable_range = limits
    assert_allclose(adam.run(), [[10, 20]] * 5, atol=1e-3)


def test_a_step_of_one_makes_an_integer():
    adam = optimizer(lr=0.3, integrate=[1, 1e-4])
    adam.aim_function = lambda x: (range(-99, 99).index(x[0]) - 103.3) ** 2 + (x[1] - 0.5) ** 2
    assert_allclose(adam.run(), [[4, 0.5]] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"x": np.zeros((3, 2))}, r"\(2, 2\), got \(3, 2\)"), ({"bias_correction": "?"}, "standard")],
)
def test_bad_attributes(attributes, message):
    with pytest.raises(ValueError, match=message):
        optimizer(**attributes).run()


def run(fun, lr, **options):
    options = {"bounds": [(-30, 30)] * 2, "n_seeds": 16, "gtol": 0, "rng": 0, **options}
    return ap.minimize(fun, rule=ap.Adam(lr), vectorized=True, polish=False, **options)


@pytest.mark.parametrize(
    ("fun", "lr", "verdict"),
    [(bowl, 1e-4, "too low"), (himmelblau, 1e-3, "too low"), (rastrigin, 30, "too high")],
)
def test_a_bad_rate_warns(fun, lr, verdict):
    with pytest.warns(ap.LearningRateWarning, match=verdict) as caught:
        assert run(fun, lr).lr_check.verdict == verdict
    assert caught[0].filename == __file__


def test_a_converged_run_raises_no_false_alarm():
    assert run(bowl, 1, maxiter=600).lr_check.verdict == "ok"
    assert run(lambda x: 0 * x[0], 1).lr_check.verdict == "ok"


def test_one_settled_seed_does_not_silence_the_others():
    with pytest.warns(ap.LearningRateWarning, match="too low"):
        run(bowl, 1e-4, x0=[[10, 20], [0, 0]], n_seeds=2, gtol=1e-3)


def test_two_checkpoints_cannot_tell():
    assert run(bowl, 1e-4, maxiter=1).lr_check.verdict == "unknown"
