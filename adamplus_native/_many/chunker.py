"""Cuts the problems into chunks that follow the pace. Their sizes change no result."""

import math
import threading

import numpy as np

from .._problem.objective import Objective
from .._typing import Flags

_SECONDS = 0.25  # long beside a chunk's fixed costs of some 10 ms, and short for a progress bar
_MOST_PROBLEMS, _MOST_BYTES = 1 << 14, 1 << 24
_FIRST_FOR_PYTHON = 2  # problems, as its cost is unknown
_GROWTH = 16


def usual_seconds(objective: Objective) -> float:
    """For one problem: a hundred stencils, and the engine's own work."""
    return 1e-7 * objective.cost + 5e-6


class Chunker:
    def __init__(self, objective: Objective, done: Flags, row_bytes: int) -> None:
        edges = np.flatnonzero(np.diff(done, prepend=True, append=True))
        self._gaps: list[list[int]] = edges.reshape(-1, 2).tolist()[::-1]
        self._left = len(done) - int(np.count_nonzero(done))
        self._most = min(_MOST_PROBLEMS, _MOST_BYTES // max(row_bytes, 1))
        self._size = _SECONDS / usual_seconds(objective) if objective.native else _FIRST_FOR_PYTHON
        self._wave: list[int] = []  # the sizes of the next chunks, one for each taker
        self._lock = threading.Lock()

    def take(self, takers: int) -> slice | None:
        with self._lock:
            if not self._left:
                return None
            if not self._wave:  # Equal waves let all takers finish together.
                waves = math.ceil(self._left / takers / max(int(min(self._size, self._most)), 1))
                self._wave = [math.ceil(self._left / takers / waves)] * takers
            size, (first, end) = self._wave.pop(), self._gaps.pop()
            if first + size < end:
                self._gaps.append([first + size, end])
                end = first + size
            self._left -= end - first
        return slice(first, end)

    def note(self, rows: slice, seconds: float, least_seconds: float = 0) -> None:
        factor = max(_SECONDS, least_seconds) / max(seconds, 1e-9)
        self._size = (rows.stop - rows.start) * min(factor, _GROWTH)
