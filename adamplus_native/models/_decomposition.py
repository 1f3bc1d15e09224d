"""What NMF and the topic models share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_non_negative

from .._checks import as_count
from .._typing import Reals
from ..updaters import BatchNorm, IncNorm
from ._base import Estimator, NativeModel

# NMF holds square matrices of this side: 400 MB each.
_MOST_COMPONENTS = 10_000


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """An estimator that explains non-negative rows as mixtures of `components_`."""

    _updaters = (IncNorm, BatchNorm)

    n_components: int
    components_: Reals

    @abstractmethod
    def _new_model(
        self, n_components: int, n_features: int, rng: np.random.Generator
    ) -> NativeModel: ...

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn afresh, in up to `max_iter` passes."""
        return self._learn_rows(X, is_partial=False)

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Go on learning, in one pass over `X` in order."""
        return self._learn_rows(X, is_partial=True)

    def _learn_rows(self, raw: Any, is_partial: bool) -> Self:
        count = as_count(self.n_components, "n_components", least=1)
        if count > _MOST_COMPONENTS:
            raise ValueError(f"n_components must be at most {_MOST_COMPONENTS}, got {count}")
        X = self._checked(raw, must_match=is_partial and self._is_fitted())
        return self._learn(raw, X, is_partial, lambda rng: self._new_model(count, X.shape[1], rng))

    def _checked(self, raw: Any, must_match: bool) -> Any:
        X = super()._checked(raw, must_match)
        check_non_negative(X, type(self).__name__)
        return X

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
