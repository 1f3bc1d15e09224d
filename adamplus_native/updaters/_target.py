"""The array that an updater changes, as the kernels see it."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from _adamplus_native.updates import exceeds

from .._checks import as_floats
from .._threads import run_tasks, thread_count
from .._typing import Reals

# Entries. Waking a thread takes about as long as updating this many.
_LEAST_SHARE = 1 << 19


class Target:
    """Lays out the model and its operands as matrices in memory order, and runs kernels on them."""

    def __init__(self, model: Reals, workers: int | None) -> None:
        self.model, self.workers = model, workers
        self.is_transposed = not model.flags.c_contiguous
        stored = np.asarray(model.T if self.is_transposed else model)
        self._stored_shape = stored.shape
        self.matrix = stored.reshape(-1, stored.shape[-1])
        self.largest = float(np.finfo(model.dtype).max)
        is_small = model.size < 2 * _LEAST_SHARE
        self.run: Callable[..., object] = (
            operator.call if is_small else functools.partial(_share, workers)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.model, self.workers)  # A pickled view would come back as a copy.

    def operand(self, value: Any, name: str, limit: float = 0, broadcasts: bool = False) -> Reals:
        """`value` as a matrix in the model's precision, finite and at most `limit` in size."""
        model = self.model
        if type(value) is not np.ndarray or value.dtype != model.dtype:
            value = as_floats(value.toarray() if hasattr(value, "toarray") else value, name)
            with np.errstate(over="ignore"):  # The infinity is refused below.
                value = value.astype(model.dtype, copy=False)
        if value.shape == model.shape:
            stored = np.ascontiguousarray(value.T if self.is_transposed else value)
            matrix: Reals = stored if stored.ndim == 2 else stored.reshape(self.matrix.shape)
        elif broadcasts and _broadcasts(value.shape, model.shape):
            matrix = self._compact(value)
        else:
            verb = "broadcast to" if broadcasts else "have"
            raise ValueError(f"{name} must {verb} the shape {model.shape}, got {value.shape}")
        if self.run(exceeds, matrix, limit or self.largest):
            if np.isfinite(matrix).all():
                raise ValueError(f"{name} exceeds {limit:.3g}, the most that {model.dtype} allows")
            raise ValueError(f"{name} holds NaN or infinity in {model.dtype}")
        return matrix

    def _compact(self, value: Reals) -> Reals:
        value = value.reshape((1,) * (self.model.ndim - value.ndim) + value.shape)
        stored = value.T if self.is_transposed else value
        width = stored.shape[-1]
        if stored.size > width and stored.ndim > 2:
            stored = np.broadcast_to(stored, (*self._stored_shape[:-1], width))
        return np.ascontiguousarray(stored).reshape(-1, width)


def _share(
    workers: int | None, kernel: Callable[..., object], matrix: Reals, *args: object
) -> bool:
    """Whether any thread's part of `kernel(matrix, *args)` returned true."""
    parts = max(1, min(thread_count(workers), matrix.size // _LEAST_SHARE))
    results = []
    run_tasks(lambda part, _: results.append(kernel(matrix, *args, part, parts)), parts, parts)
    return any(results)


def _broadcasts(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(length in (1, whole) for length, whole in pairs)
