"""Takes a table through a job, a chunk at a time, so that working memory stays flat."""

import math
import threading
import time

from _adamplus_native.brake import Brake, Halted

from .._progress import Progress
from .._threads import run_tasks, thread_count
from .job import Columns, Job
from .table import Table

_CHUNK_SECONDS = 0.2  # long beside a chunk's fixed costs, and short for a progress bar
_MOST_PROBLEMS, _MOST_BYTES = 8192, 1 << 24  # of a chunk
_STENCILS = 100  # a problem's usual work, in the terms of `Objective.cost`
_FEWEST_FOR_A_THREAD = 64


class Chunker:
    """Hands out the rows in order, in chunks that follow the pace. Their sizes change no result."""

    def __init__(self, job: Job, table: Table, takers: int) -> None:
        row_bytes = sum(8 * array.size for array in table.read(slice(0, 1)))
        fair_share = math.ceil(table.size / takers)
        self._most = max(min(_MOST_PROBLEMS, _MOST_BYTES // max(row_bytes, 1), fair_share), 1)
        self._size = _CHUNK_SECONDS / (1e-9 * _STENCILS * max(job.objective.cost, 1))
        self._next, self._end, self._takers = 0, table.size, takers
        self._lock = threading.Lock()

    def take(self) -> slice | None:
        with self._lock:
            left, size = self._end - self._next, int(min(max(self._size, 1), self._most))
            if self._takers > 1:  # Chunks shrink towards the end, so that all finish together.
                size = min(size, max(left // self._takers, size // 4, 1))
            rows = slice(self._next, self._next + min(size, left))
            self._next = rows.stop
        return rows if left else None

    def note(self, rows: slice, seconds: float) -> None:
        self._size = (rows.stop - rows.start) * min(_CHUNK_SECONDS / max(seconds, 1e-9), 8)


def run(
    job: Job, table: Table, workers: int | None, timeout: float, progress: bool | None
) -> tuple[Columns, bool]:
    """The results, and whether the time sufficed for all."""
    threads = 1
    if job.objective.native and table.size >= 2 * _FEWEST_FOR_A_THREAD:
        threads, workers = min(thread_count(workers), table.size // _FEWEST_FOR_A_THREAD), 1
    columns, chunker = job.blank(table.size, table.n_parameters), Chunker(job, table, threads)
    brake, done = Brake(timeout), [0] * threads

    def work(_: int, thread: int) -> None:
        while rows := chunker.take():
            start = time.perf_counter()
            for name, column in job.solve(table.chunk(rows), workers, brake).items():
                columns[name][rows] = column
            chunker.note(rows, time.perf_counter() - start)
            done[thread] += rows.stop - rows.start
            if thread == 0:
                bar.update(sum(done))

    with Progress(progress, table.size, "problem") as bar:
        try:
            run_tasks(work, threads, threads, on_error=brake.pull)
        except Halted:
            return columns, False
        bar.update(table.size)
    return columns, True
