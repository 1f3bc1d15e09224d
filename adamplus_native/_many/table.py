"""The user's problems, which are read a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_floats
from .._search.bounds import check_inside, make_box, parse_bounds, parse_integrality, parse_starts
from .._search.box import Box
from .._search.objective import Data
from .._typing import Flags, Floats, Indices


@dataclass(frozen=True)
class Chunk:
    """Some problems, as plain arrays. The box and `x0` have a single row if all share them."""

    data: Data
    box: Box
    x0: Floats | None

    def __len__(self) -> int:
        return len(self.data[0])

    def take(self, which: Indices) -> Self:
        if len(which) == len(self):
            return self
        box, data = self.box, tuple(array[which] for array in self.data)
        low, high, scale = (_rows(array, which) for array in (box.low, box.high, box.scale))
        x0 = None if self.x0 is None else _rows(self.x0, which)
        return type(self)(data, Box(low, high, scale, box.integer), x0)

    def full_box(self) -> Box:
        """With a row for each problem."""
        box, copies = self.box, len(self) // len(self.box.low)
        low, high, scale = (
            array.repeat(copies, axis=0) for array in (box.low, box.high, box.scale)
        )
        return Box(low, high, scale, box.integer)

    def lacks_start(self) -> Flags:
        """A start that is worked out from the data is NaN where that is."""
        return np.resize(self.x0 is not None and np.isnan(self.x0).any(axis=1), len(self))

    def has_gaps(self) -> Flags:
        """Whether each problem's data holds NaN or infinity."""
        gaps = np.zeros(len(self), bool)
        for array in self.data:
            if array.dtype.kind == "f":
                gaps |= ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
        return gaps


class Table:
    """`read(rows)` gives the data of a slice of the `size` problems."""

    def __init__(
        self,
        size: int,
        read: Callable[[slice], Data],
        bounds: Any,
        x0: ArrayLike | None,
        integrality: ArrayLike | None,
    ) -> None:
        self.size, self.read = size, read
        given = None if x0 is None else np.atleast_1d(as_floats(x0, "x0"))
        if given is not None and given.ndim != 2:
            parse_starts(given)
        if size == 0 and np.ndim(bounds) == 3:  # No row is there to be checked.
            bounds = [(None, None)] * np.shape(bounds)[1]
        low, high = parse_bounds(bounds, given, many=True)
        for name, array in (("bounds", low), ("x0", given)):
            if array is not None and array.ndim == 2 and len(array) != size:
                raise ValueError(f"{name} has {len(array)} problems, but the data has {size}")
        if given is not None:
            given[np.isinf(given)] = np.nan
            check_inside(given, low, high)
        self.n_parameters: int = low.shape[-1]
        self.low, self.high = np.atleast_2d(low, high)
        self.x0 = None if given is None else np.atleast_2d(given)
        self.integer = parse_integrality(integrality, self.n_parameters)
        if self.integer.any():
            make_box(self.low, self.high, self.integer, None)  # to refuse an empty one at once

    def chunk(self, rows: slice) -> Chunk:
        low, high, x0 = _rows(self.low, rows), _rows(self.high, rows), None
        if self.x0 is not None:
            low, high, x0 = map(np.array, np.broadcast_arrays(low, high, _rows(self.x0, rows)))
        box = make_box(low, high, self.integer, None if x0 is None else np.abs(x0))
        return Chunk(self.read(rows), box, x0)

    def sample(self) -> Chunk:
        """A few problems for a first look at the objective, with whole data if that is near."""
        first = self.size // 2  # The border of an image is often blank.
        chunk = self.chunk(slice(first, min(first + 8, self.size)))
        order = np.argsort(chunk.has_gaps() + 2 * chunk.lacks_start(), kind="stable")
        return chunk.take(order[:1])


def _rows(array: Floats, which: slice | Indices) -> Floats:
    return array if len(array) == 1 else array[which]
