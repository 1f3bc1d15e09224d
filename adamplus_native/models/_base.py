"""What the estimators share: the checks of input, and the way to `Learner`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import as_count, as_number
from .._threads import thread_count, usable_cpus
from .._typing import Reals
from ..updaters import Learner, Updater
from ..updaters._sparse import checked_csr
from ._products import serial_blas, values_of

_MOST_PASSES = 1000
# Losses start near 1, so one below this is an exact fit.
NO_LOSS = 1e-14
_MOST_FEATURES = 2**31 - 1  # The kernels' column numbers are int32.


class NativeModel(ABC):
    """A model for `Learner`. The estimator sets its attributes before each run."""

    weights: Reals
    threads = 1
    is_new_data = True  # false after the first pass of a fit

    @abstractmethod
    def evaluate(self, batch: Any) -> Any: ...

    def release(self) -> None:  # noqa: B027
        """Let go of whatever refers to the data."""


NewModel = Callable[[np.random.Generator], NativeModel]


class Estimator(BaseEstimator, ABC):  # type: ignore[misc]
    _updaters: ClassVar[tuple[type[Updater], ...]]

    def __init__(
        self,
        updater: Updater | None,
        max_iter: int | None,
        tol: float,
        batch_size: int | None,
        shuffle: bool,
        random_state: Any,
        n_jobs: int | None,
        verbose: bool | None,
    ) -> None:
        self.updater, self.max_iter, self.tol = updater, max_iter, tol
        self.batch_size, self.shuffle = batch_size, shuffle
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    @abstractmethod
    def _default_updater(self, model: Any, is_one_batch: bool) -> Updater: ...

    @abstractmethod
    def _default_batch_size(self, X: Any) -> int: ...

    @abstractmethod
    def _publish(self, model: Any) -> None:
        """Set the fitted attributes."""

    def _prepare(self, data: Any, model: Any) -> Any:
        """The checked data in the form that the model takes."""
        return data

    def _fit(self, learner: Learner, data: Any, passes: int, tol: float) -> None:
        self._run(learner, data, passes, lambda: tol > 0 and has_stalled(learner.history, tol))

    @staticmethod
    def _run(learner: Learner, data: Any, passes: int, is_done: Callable[[], bool]) -> bool:
        """Whether `is_done` ended the passes."""
        model: Any = learner.model
        done = False

        def after_pass(_: Learner) -> None:
            nonlocal done
            model.is_new_data = False
            if done := is_done():
                raise StopIteration

        learner.fit(data, passes, after_pass)
        return done

    def _learn(self, raw: Any, data: Any, is_partial: bool, new_model: NewModel) -> Self:
        """Fit to `data`, which is `X` or `(X, y)` checked. `raw` is `X` as the user gave it."""
        X = data[0] if isinstance(data, tuple) else data
        passes = _MOST_PASSES if self.max_iter is None else as_count(self.max_iter, "max_iter", 1)
        tol = as_number(self.tol, "tol")
        if self.batch_size is None:  # Equal batches, so that the last is no noisier than the rest.
            batch_size = math.ceil(X.shape[0] / math.ceil(X.shape[0] / self._default_batch_size(X)))
        else:
            batch_size = as_count(self.batch_size, "batch_size", least=1)
        threads = self._threads()
        is_first = not (is_partial and self._is_fitted())
        if is_first:
            is_one_batch = batch_size >= X.shape[0] and not is_partial
            learner = self._new_learner(new_model, is_one_batch, threads)
        else:
            learner = self.learner_
        model: Any = learner.model
        data = self._prepare(data, model)
        model.threads, model.is_new_data = threads, True
        learner.batch_size, learner.shuffle = batch_size, self.shuffle and not is_partial
        try:
            with serial_blas():
                if is_partial:
                    learner.history[:] = [learner.partial_fit(data)]
                else:
                    self._fit(learner, data, passes, tol)
        finally:
            model.release()
        if is_first:  # Only now, so that a fit that fails leaves the last one whole.
            validate_data(self, raw, skip_check_array=True)
            self._dtype = X.dtype
        self.learner_: Learner = learner
        self.n_iter_, self.n_steps_ = len(learner.history), learner.updater.t
        self._publish(model)
        return self

    def _new_learner(self, new_model: NewModel, is_one_batch: bool, threads: int) -> Learner:
        if not isinstance(self.updater, (*self._updaters, NoneType)):
            names = " or ".join(f"{kind.__name__}()" for kind in self._updaters)
            raise ValueError(f"updater must be None, {names}, got {self.updater!r}")
        seed = self.random_state
        if not isinstance(seed, np.random.Generator | None):
            seed = check_random_state(seed).randint(2**31 - 1)
        model_rng, order_rng = np.random.default_rng(seed).spawn(2)
        model = new_model(model_rng)
        updater = copy.deepcopy(self.updater) or self._default_updater(model, is_one_batch)
        updater.workers = updater.workers or threads
        return Learner(model, updater, rng=order_rng, progress=self.verbose)

    def _is_fitted(self) -> bool:
        return hasattr(self, "learner_")

    def _fitted_model(self) -> Any:
        check_is_fitted(self)
        return self.learner_.model

    def _checked_for_fitted(self, raw: Any) -> Any:
        check_is_fitted(self)
        return self._checked(raw, must_match=True)

    def _threads(self) -> int:
        """As in joblib, -2 is all CPUs but one."""
        if isinstance(self.n_jobs, int) and self.n_jobs < 0:
            return max(1, usable_cpus() + 1 + self.n_jobs)
        return thread_count(self.n_jobs, "n_jobs")

    def _checked(self, raw: Any, must_match: bool) -> Any:
        """A finite float array or CSR matrix."""
        is_sparse = bool(sparse.issparse(raw))
        if is_sparse and raw.shape[-1] > _MOST_FEATURES:
            raise ValueError(f"X has {raw.shape[-1]} features, but the most is {_MOST_FEATURES}")
        X = check_array(
            checked_csr(raw) if is_sparse else raw,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            estimator=self,
            input_name="X",
        )
        if must_match:
            validate_data(self, raw, skip_check_array=True, reset=False)
        return checked_csr(X) if sparse.issparse(X) and not is_sparse else X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def has_stalled(losses: list[float], tol: float) -> bool:
    """Whether the last three passes have lowered the best loss by at most `tol` of its size."""
    earlier, best = losses[:-3], min(losses[-3:], default=0)
    return bool(earlier) and min(earlier) - best <= tol * abs(best) + NO_LOSS


def count_entries(X: Any) -> int:
    """The non-zeros, or 1 if there is none."""
    return max(1, int(np.count_nonzero(values_of(X))))
