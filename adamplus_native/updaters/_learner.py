"""The loop over passes and minibatches."""

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_count
from .._progress import Progress
from .._typing import Reals
from ._base import Updater
from ._sparse import checked_csr


class Model(Protocol):
    """What `Learner` needs of a model."""

    weights: Reals

    def evaluate(self, batch: Any) -> tuple[float, *tuple[ArrayLike, ...]]:
        """The batch's mean loss, then the arguments of the updater's `update`."""


class Learner:
    """Runs passes of minibatches through a model and its updater.

    Parameters
    ----------
    model
        Has an array `weights`, which the updater changes in place, and `evaluate(batch)`, which
        returns `(loss, gradient)` or `(loss, numerator, denominator)`.
    batch_size, shuffle, rng
        How an array is cut into minibatches. With `shuffle`, each pass draws the rows anew.
    progress
        `None` shows a bar on a terminal once a fit has lasted a second or two.

    Attributes
    ----------
    history
        The loss of each pass of `fit`: the mean over its minibatches, weighted by their rows.
    """

    def __init__(
        self,
        model: Model,
        updater: Updater,
        *,
        batch_size: int = 256,
        shuffle: bool = True,
        rng: int | np.random.Generator | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model, self.updater = model, updater
        self.batch_size = as_count(batch_size, "batch_size", least=1)
        self.shuffle, self.rng, self.progress = shuffle, np.random.default_rng(rng), progress
        self.history: list[float] = []
        updater.init(model.weights)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.model.weights = self.updater.model  # joblib saves one array as two

    def fit(
        self, data: Any, passes: int = 1, callback: Callable[[Self], object] | None = None
    ) -> Self:
        """Run more passes over `data`.

        `data` is an array, a data frame, a sparse matrix, a list of rows of numbers, or a tuple of
        those with equal numbers of rows. Any other iterable is a source of ready minibatches.
        `callback` gets the learner after each pass, and ends the fit by raising `StopIteration`.
        """
        passes = as_count(passes, "passes")
        if passes > 1 and isinstance(data, Iterator):
            raise ValueError(
                "an iterator is used up after one pass: give a list of batches, or an object "
                "whose __iter__ starts again"
            )
        batches = self._source(data)
        with Progress(self.progress, passes, "pass") as progress:
            for done in range(1, passes + 1):
                self.updater.clear()
                self.history.append(self._run(batches()))
                progress.update(done, f"loss {self.history[-1]:.6g}")
                try:
                    if callback is not None:
                        callback(self)
                except StopIteration:
                    break
        return self

    def partial_fit(self, data: Any) -> float:
        """One pass without `clear`, so that `BatchNorm` keeps its sums. Returns the loss."""
        return self._run(self._source(data)())

    def _run(self, batches: Iterable[Any]) -> float:
        total, n_rows = 0.0, 0
        for batch in batches:
            if self.model.weights is not self.updater.model:
                raise RuntimeError("model.weights was replaced: assign to weights[...] instead")
            loss, *update = self.model.evaluate(batch)
            if not math.isfinite(loss):
                raise FloatingPointError(
                    f"the loss is {loss} after {self.updater.t} updates: either the batch is not "
                    "finite, or the fit has diverged and needs a lower learning rate"
                )
            self.updater.update(*update)
            rows = _count_rows(batch)
            total, n_rows = total + rows * float(loss), n_rows + rows
        if not n_rows:
            raise ValueError("the data has no rows, or its source cannot be iterated again")
        self.updater.updateM()
        return total / n_rows

    def _source(self, data: Any) -> Callable[[], Iterable[Any]]:
        """A function that gives the minibatches of one pass."""
        tables = data if isinstance(data, tuple) else (data,)
        if not isinstance(data, tuple) and not _is_table(data):
            return lambda: data
        tables = tuple(map(_with_row_access, tables))
        lengths = {table.shape[0] if table.shape else 0 for table in tables}
        if len(lengths) != 1:
            shapes = [table.shape for table in tables]
            raise ValueError(f"the arrays must have equal numbers of rows, got shapes {shapes}")
        (n,) = lengths

        def batches() -> Iterator[Any]:
            is_whole = n <= self.batch_size
            order = self.rng.permutation(n) if self.shuffle and not is_whole else None
            for start in range(0, n, self.batch_size):
                span = slice(start, start + self.batch_size)
                rows = span if order is None else order[span]
                batch = tables if is_whole else tuple(_take(table, rows) for table in tables)
                yield batch if isinstance(data, tuple) else batch[0]

        return batches


def _is_table(data: Any) -> bool:
    if isinstance(data, list) and data:
        first = data[0][0] if isinstance(data[0], list) and data[0] else data[0]
        return isinstance(first, Number)
    return hasattr(data, "shape")


def _with_row_access(table: Any) -> Any:
    if hasattr(table, "tocsr"):
        return checked_csr(table)
    return np.asarray(table) if hasattr(table, "iloc") or not hasattr(table, "shape") else table


def _take(table: Any, rows: Any) -> Any:
    if isinstance(table, np.ndarray) and table.flags.c_contiguous and not isinstance(rows, slice):
        return table.take(rows, axis=0)  # several times as quick as indexing, on short rows
    return table[rows]


def _count_rows(batch: Any) -> int:
    """A batch of the user's own kind counts as one row."""
    shape = getattr(batch[0] if isinstance(batch, tuple) else batch, "shape", ())
    return int(shape[0]) if shape else 1
