"""Cuts the problems into chunks that follow the pace. Their sizes change no result."""

import math
import threading

import numpy as np

from .._search.objective import Objective
from .._typing import Flags

_SECONDS = 0.25  # long beside a chunk's fixed costs, and short for a progress bar
_MOST_PROBLEMS, _MOST_BYTES = 8192, 1 << 24
_STENCILS = 100  # a problem's usual work, in the terms of `Objective.cost`
_FIRST_FOR_PYTHON = 2  # problems, as its cost is unknown
_GROWTH = 16


class Chunker:
    def __init__(self, objective: Objective, done: Flags, row_bytes: int) -> None:
        edges = np.flatnonzero(np.diff(done, prepend=True, append=True))
        self._gaps: list[list[int]] = edges.reshape(-1, 2).tolist()[::-1]
        self._total = self._left = len(done) - int(np.count_nonzero(done))
        self._most = min(_MOST_PROBLEMS, _MOST_BYTES // max(row_bytes, 1))
        self._size: float = _FIRST_FOR_PYTHON
        if objective.native:
            self._size = _SECONDS / (1e-9 * _STENCILS * max(objective.cost, 1))
        self._lock = threading.Lock()

    def take(self, takers: int) -> slice | None:
        with self._lock:
            if not self._left:
                return None
            size = int(min(self._size, self._most, math.ceil(self._total / takers)))
            # Chunks shrink towards the end, so that all finish together.
            size = max(min(size, math.ceil(self._left / takers)), size // 4, 1)
            first, end = self._gaps.pop()
            if first + size < end:
                self._gaps.append([first + size, end])
                end = first + size
            self._left -= end - first
        return slice(first, end)

    def note(self, rows: slice, seconds: float, least_seconds: float = 0) -> None:
        factor = max(_SECONDS, least_seconds) / max(seconds, 1e-9)
        self._size = (rows.stop - rows.start) * min(factor, _GROWTH)
