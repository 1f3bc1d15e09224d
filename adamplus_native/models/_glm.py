"""The generalised linear models as scikit-learn estimators."""

import math
import warnings
from typing import Any, Literal, Self, cast

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from .._checks import as_number
from .._rule import Adam
from .._typing import Floats, Reals
from ..updaters import AdamUpdater, Grad, Learner, Updater
from ._base import Estimator, count_entries
from ._families import Family, Gaussian, Logistic, Multinomial, Poisson
from ._linear import Linear
from ._plateaus import Plateaus
from ._products import values_of

# The default rate falls as 1 / sqrt(t).
_MILESTONES = 100 * 2.0 ** np.arange(20)
# The squares of values beyond these would leave float64's range.
_SMALLEST, _LARGEST = 1e-140, 1e140


class _GLM(Estimator):
    _updaters = (Grad, AdamUpdater)

    alpha: float | None

    def _learn_family(self, raw: Any, X: Any, y: Any, is_partial: bool, family: Family) -> Self:
        alpha = None if self.alpha is None else as_number(self.alpha, "alpha")
        return self._learn(raw, (X, y), is_partial, lambda _: Linear(family, X, alpha))

    def _default_updater(self, model: Linear, is_one_batch: bool) -> Updater:
        # Among many classes each one's loss curves less. With so large an `eps`, the steps shrink
        # with the gradient, and rare features take no full steps.
        lr, eps = 0.3 * math.sqrt(max(1, model.family.n_outputs / 4)), 0.1 * model.family.curvature
        return AdamUpdater(Adam(lr, (0.9, 0.99), eps, _MILESTONES, gamma=0.5**0.5))

    def _default_batch_size(self, X: Any) -> int:
        # An update sweeps every feature, so a batch should hold a few entries for each.
        return int(max(256, X.shape[0] / 32, 2.5 * math.prod(X.shape) / count_entries(X)))

    def _fit(self, learner: Learner, data: Any, passes: int, tol: float) -> None:
        history = learner.history
        own = cast(AdamUpdater, learner.updater) if self.updater is None else None
        steps = math.ceil(len(data[1]) / learner.batch_size)
        # A classifier's loss is in nats, and may fall toward 0 for ever.
        plateaus = Plateaus(own, steps, tol, least=is_classifier(self))
        converged = self._run(
            learner, data, passes, lambda: tol > 0 and plateaus.has_converged(history)
        )
        if own:
            own.lr_scale = 1  # for any `partial_fit` that follows
        # The first pass starts from the constant model, whose loss is at most about this.
        if history[-1] > 10 * math.log(2 + len(data[1])):
            raise FloatingPointError("the fit has diverged: give the updater a lower learning rate")
        if self.max_iter is None and tol and not converged:
            message = f"the loss was still falling after {passes} passes: raise max_iter or alpha"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _checked_pair(self, X: Any, y: Any, is_partial: bool, dtype: Any) -> tuple[Any, Any]:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        X = self._checked(X, is_partial and self._is_fitted())
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
        check_consistent_length(X, y)
        _check_size(values_of(X), "X")
        if isinstance(X, np.ndarray):
            return np.ascontiguousarray(X), y
        X.data = np.ascontiguousarray(X.data, np.float64)  # on our own matrix, not the caller's
        return X, y

    def _predictor(self, X: Any) -> Floats:
        return np.asarray(self._checked_for_fitted(X) @ self.coef_.T + self.intercept_)


class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """Logistic regression for two classes, and multinomial for more. Features need no scaling.

    Parameters
    ----------
    alpha
        The weight, against the mean loss, of half the squared coefficients of the scaled features.
        `None` is 1 over the number of rows, times `(8 / classes) ** 2` beyond 8 classes.
    updater
        A `Grad` or an `AdamUpdater`, which is copied. It steps in the scaled coordinates.
    tol
        A fall of the loss over 30 steps that counts as none. Below a loss of 1 it is absolute for
        the classifier, and otherwise it is a share of the loss.
    max_iter, batch_size, shuffle, random_state, n_jobs, verbose
        As in `LDA`.
    """

    def __init__(
        self,
        *,
        alpha: float | None = None,
        updater: Updater | None = None,
        max_iter: int | None = None,
        tol: float = 1e-3,
        batch_size: int | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        super().__init__(updater, max_iter, tol, batch_size, shuffle, random_state, n_jobs, verbose)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn afresh, in up to `max_iter` passes."""
        return self._learn_labels(X, y, None, is_partial=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on learning, in one pass over `X` in order. The first call needs all the `classes`."""
        if self._is_fitted():
            if classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
                raise ValueError(f"classes must stay {self.classes_}, got {classes}")
            classes = self.classes_
        elif classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        return self._learn_labels(X, y, classes, is_partial=True)

    def _learn_labels(self, raw: Any, y: Any, classes: Any, is_partial: bool) -> Self:
        X, y = self._checked_pair(raw, y, is_partial, dtype=None)
        check_classification_targets(y)
        classes = np.unique(y if classes is None else classes)
        if len(classes) < 2:
            raise ValueError(f"y needs at least two classes, got one class: {classes}")
        if not (is_known := np.isin(y, classes)).all():
            raise ValueError(f"y holds {y[~is_known][0]!r}, which is not in classes")
        family = Logistic() if len(classes) == 2 else Multinomial(len(classes))
        self._learn_family(raw, X, np.searchsorted(classes, y), is_partial, family)
        self.classes_: Any = classes
        return self

    def _publish(self, model: Linear) -> None:
        slopes, self.intercept_ = model.coefficients()
        self.coef_ = slopes.T

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the second class, or a score for each of more than two."""
        scores = self._predictor(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]

    def predict_log_proba(self, X: Any) -> Floats:
        scores = self.decision_function(X)
        if scores.ndim == 2:
            return np.asarray(log_softmax(scores, axis=1))
        return np.asarray(log_expit(np.column_stack([-scores, scores])))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))


class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """Least squares, or Poisson regression with a log link. Features need no scaling.

    `family` is `"gaussian"` or `"poisson"`. The other options are those of `GLMClassifier`.
    """

    def __init__(
        self,
        family: Literal["gaussian", "poisson"] = "gaussian",
        *,
        alpha: float | None = 0.0,
        updater: Updater | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        batch_size: int | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.family, self.alpha = family, alpha
        super().__init__(updater, max_iter, tol, batch_size, shuffle, random_state, n_jobs, verbose)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn afresh, in up to `max_iter` passes."""
        return self._learn_targets(X, y, is_partial=False)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning, in one pass over `X` in order."""
        return self._learn_targets(X, y, is_partial=True)

    def _learn_targets(self, raw: Any, y: Any, is_partial: bool) -> Self:
        if self.family not in ("gaussian", "poisson"):
            raise ValueError(f"family must be 'gaussian' or 'poisson', got {self.family!r}")
        X, y = self._checked_pair(raw, y, is_partial, dtype=np.float64)
        _check_size(y, "y")
        if self.family == "poisson" and y.min() < 0:
            raise ValueError(f"a Poisson count must not be negative, but y holds {y.min():g}")
        family = Poisson() if self.family == "poisson" else Gaussian()
        return self._learn_family(raw, X, y, is_partial, family)

    def _publish(self, model: Linear) -> None:
        slopes, intercept = model.coefficients()
        self.coef_, self.intercept_ = slopes[:, 0], float(intercept[0])

    def predict(self, X: Any) -> Floats:
        predictor = self._predictor(X)
        return np.exp(predictor) if isinstance(self._fitted_model().family, Poisson) else predictor

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags


def _check_size(values: Reals, name: str) -> None:
    size = float(max(values.max(initial=0), -values.min(initial=0)))
    if size and not _SMALLEST <= size <= _LARGEST:
        raise ValueError(f"{name} must reach {_SMALLEST:g} to {_LARGEST:g} in size, got {size:g}")
