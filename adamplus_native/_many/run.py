"""Takes a table through a job, a chunk at a time, so that working memory stays flat."""

import functools
import time

from _adamplus_native.brake import Brake

from .._executor import Remote
from .._threads import run_tasks, thread_count
from .chunker import Chunker
from .job import Job
from .ledger import Ledger
from .table import Table

_FEWEST_FOR_A_THREAD = 64  # problems. Fewer share their threads within one chunk.


def run_here(job: Job, table: Table, ledger: Ledger, workers: int | None, timeout: float) -> None:
    chunker, brake, threads = (
        Chunker(job.objective, ledger.done, table.row_bytes),
        Brake(timeout),
        1,
    )
    if job.objective.native and table.size >= 2 * _FEWEST_FOR_A_THREAD:
        threads, workers = min(thread_count(workers), table.size // _FEWEST_FOR_A_THREAD), 1

    def work(_: int, thread: int) -> None:
        while rows := chunker.take(threads):
            start = time.perf_counter()
            ledger.enter(rows, job.solve(table.chunk(rows), brake, workers))
            chunker.note(rows, time.perf_counter() - start)

    run_tasks(work, threads, threads, on_error=brake.pull)


def run_remotely(
    job: Job, table: Table, ledger: Ledger, workers: int | None, timeout: float, remote: Remote
) -> None:
    chunker = Chunker(job.objective, ledger.done, table.row_bytes)
    parts = (
        (rows, table.chunk(rows)) for rows in iter(lambda: chunker.take(remote.n_workers), None)
    )
    work = functools.partial(job.solve, workers=workers or 1)
    for rows, outcome in remote.map(work, parts, timeout):
        ledger.enter(rows, outcome.value)
        chunker.note(rows, outcome.seconds, remote.least_seconds)
