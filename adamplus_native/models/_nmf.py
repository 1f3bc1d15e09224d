"""Non-negative matrix factorisation as a scikit-learn estimator."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._typing import Reals
from ..updaters import BatchNorm, IncNorm, Updater
from ._decomposition import Decomposition
from ._factors import Factors
from ._products import serial_blas, values_of, with_values

# Beyond this, the squares of a later `partial_fit` would overflow float32.
_MOST_GROWTH = 1e12


class NMF(Decomposition):
    """Finds `W >= 0` and `components_ >= 0` with the least squared error in `W @ components_ - X`.

    The options are those of `LDA`, without the priors. The default minibatch is all of `X`, and
    `tol` is a share of the loss itself.

    Attributes
    ----------
    components_
        A row for each component, of length 1.
    reconstruction_err_
        The Frobenius norm of the error, as it was during the last pass.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        updater: Updater | None = None,
        max_iter: int | None = None,
        tol: float = 6e-6,
        batch_size: int | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        super().__init__(updater, max_iter, tol, batch_size, shuffle, random_state, n_jobs, verbose)

    def transform(self, X: Any) -> Reals:
        """The best non-negative weights of the components for each row."""
        X = self._checked_for_fitted(X)
        return self._solve(X).astype(X.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Reals:
        """The rows that the weights `X` stand for."""
        self._fitted_model()
        weights = check_array(X, accept_sparse=True)
        if weights.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {weights.shape[1]} columns, for {len(self.components_)} components"
            )
        return np.asarray(weights @ self.components_)

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean squared error of a row's reconstruction."""
        X = self._checked_for_fitted(X).astype(np.float64, copy=False)
        weights, components = self._solve(X), self.components_.astype(np.float64)
        values = values_of(X)
        explained = np.vdot(weights, 2 * X @ components.T - weights @ (components @ components.T))
        return -max(0.0, float(np.vdot(values, values) - explained)) / len(weights)

    def _solve(self, X: Any) -> Reals:
        unit = _unit(X)
        with serial_blas():
            mixtures = self._fitted_model().solve(_in_units(X, unit), self._threads())
        return np.asarray(mixtures, np.float64) * unit

    def _new_model(self, n_components: int, n_features: int, rng: np.random.Generator) -> Factors:
        return Factors(n_components, n_features, rng)

    def _default_updater(self, model: Factors, is_one_batch: bool) -> Updater:
        return BatchNorm() if is_one_batch else IncNorm()

    def _default_batch_size(self, X: Any) -> int:
        return int(X.shape[0])

    def _prepare(self, data: Any, model: Factors) -> Any:
        unit = _unit(data)
        if model.unit and unit > _MOST_GROWTH * model.unit:
            raise ValueError(f"X is over {_MOST_GROWTH:g} times as large as the data so far")
        if not model.unit and data.max() > 0:
            model.unit = unit
        model.n_rows = data.shape[0]
        return _in_units(data, model.unit or 1.0)

    def _publish(self, model: Factors) -> None:
        self.components_ = model.components()[:, : model.n_components].T.astype(self._dtype)
        self.reconstruction_err_ = model.unit * math.sqrt(self.learner_.history[-1] * model.n_rows)


def _unit(X: Any) -> float:
    """A power of two near the largest value. Dividing by it is exact, and suits float32."""
    return math.ldexp(0.5, math.frexp(values_of(X).max(initial=0))[1])


def _in_units(X: Any, unit: float) -> Any:
    values = values_of(X)
    scaled = np.divide(values, unit, out=np.empty(values.shape, np.float32))
    return scaled if values is X else with_values(X, scaled)
