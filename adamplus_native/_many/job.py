"""The search of a chunk: a pure function of its rows, which can be sent to another process."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from _adamplus_native.brake import Brake

from .._checkpoint import Arrays
from .._search.bounds import legal
from .._search.constraints import excesses
from .._search.course import Steering
from .._search.crew import Crew
from .._search.objective import Objective
from .._search.polish import Polished
from .._search.problem import Status
from .._typing import Flags, Precision
from .batch import Batch
from .leaders import Points, elect
from .plan import Effort, Round
from .table import Chunk

# Named arrays with a row for each problem.
Columns = dict[str, NDArray[Any]]

_DEEP = 0.25
_MOST_NUMBERS = 1 << 19  # in the draws or the seeds of one batch


class Epilogue(Protocol):
    """A last stage, which adds columns of its own."""

    def blank(self, n: int, d: int) -> Columns: ...

    def settings(self) -> Arrays: ...

    def __call__(
        self, objective: Objective, chunk: Chunk, found: Columns, brake: Brake
    ) -> Columns: ...


def blank(n: int, d: int, epilogue: Epilogue | None) -> Columns:
    """The results of problems that have not been reached."""
    return {
        "x": np.full((n, d), np.nan),
        "fun": np.full(n, np.nan),
        "maxcv": np.zeros(n),
        "status": np.full(n, Status.UNFINISHED, np.uint8),
        **(epilogue.blank(n, d) if epilogue else {}),
    }


@dataclass(frozen=True)
class Job:
    objective: Objective
    steering: Steering
    dtype: Precision | None
    effort: Effort
    rounds: list[Round]
    epilogue: Epilogue | None
    entropy: int

    def solve(self, chunk: Chunk, brake: Brake, workers: int | None) -> Columns:
        with np.errstate(all="ignore"):  # One problem's overflow is its own affair.
            columns = self._find(chunk, workers, brake)
            if self.epilogue:
                columns |= self.epilogue(self.objective, chunk, columns, brake)
        return columns

    def _find(self, chunk: Chunk, workers: int | None, brake: Brake) -> Columns:
        d, constraints = self.objective.n_parameters, self.objective.constraints
        nowhere = Polished.at(np.full((len(chunk), d), np.nan), 1 + len(constraints.names))
        leaders = Points.of(nowhere, (len(chunk),))
        in_doubt = ~chunk.lacks_start()
        for number, plan in enumerate(self.rounds):
            if not len(waiting := np.flatnonzero(in_doubt)):
                break
            points = plan.n_seeds * (plan.n_draws if len(chunk.box.low) > 1 else 1)
            numbers = len(waiting) * points * d
            parts = min(max(math.ceil(numbers / _MOST_NUMBERS), 1), len(waiting))
            for which in np.array_split(waiting, parts):
                batch = self._batch(chunk.take(which), plan.n_seeds, workers, brake)
                leaders[which] = winners = self._play(number, batch, leaders[which])
                in_doubt[which] = _in_doubt(plan, batch, winners)
        lost = ~np.isfinite(leaders.outputs[:, 0]) & (leaders.status != int(Status.UNBOUNDED))
        leaders.x[lost], leaders.outputs[lost] = np.nan, np.nan
        leaders.status[lost] = Status.NOT_FINITE
        return {
            "x": leaders.x,
            "fun": leaders.outputs[:, 0],
            "maxcv": excesses(constraints, leaders.outputs.T).max(axis=1, initial=0),
            "status": leaders.status,
        }

    def _batch(self, chunk: Chunk, n_seeds: int, workers: int | None, brake: Brake) -> Batch:
        crew = Crew(self.objective.with_data(chunk.data), workers, max(n_seeds, 1) * len(chunk))
        crew.brake = brake
        return Batch(chunk, crew, self.effort.ftol)

    def _play(self, number: int, batch: Batch, leaders: Points) -> Points:
        """One round, and its winners."""
        plan, x0, size = self.rounds[number], batch.chunk.x0, len(batch.chunk)
        start = None if number or x0 is None else legal(batch.box, x0[None])
        rivals = [self._search(number, batch, start)] if plan.n_seeds else []
        if start is not None:
            ends = batch.polish(start[0], batch.problems(1), plan.patience)
            rivals.insert(0, Points.of(ends, (1, size), from_start=True))
        elif number:
            which = np.flatnonzero(leaders.status == int(Status.UNFINISHED))
            ends = batch.polish(leaders.x[which], which, plan.patience)
            leaders.x[which], leaders.outputs[which] = ends.x, ends.outputs
            leaders.status[which] = ends.status
            rivals.insert(0, leaders[None])
        return elect(batch, Points.join(rivals))

    def _search(self, number: int, batch: Batch, start: NDArray[Any] | None) -> Points:
        plan, rng = self.rounds[number], np.random.default_rng([self.entropy, number])
        if plan.n_steps:
            x = batch.draw(plan.n_seeds, plan.n_draws, rng, self.dtype)
            if start is not None:
                x[0] = start[0]
            found = batch.survey(self.steering)
            x, status = batch.descend(x, found, self.steering, self.dtype, plan.n_steps)
        else:
            x = batch.draw(
                plan.n_polished, plan.n_draws * plan.n_seeds // plan.n_polished, rng, self.dtype
            )
            status = np.full(x.shape[:2], Status.UNFINISHED)
        x = x[: plan.n_polished]
        ends = batch.polish(x.reshape(-1, x.shape[2]), batch.problems(len(x)), plan.patience)
        points = Points.of(ends, x.shape[:2])
        if not self.effort.polish:
            stopped = (points.status == int(Status.UNFINISHED)) & (status[: len(x)] == 0)
            points.status[stopped] = Status.CONVERGED
        return points


def _in_doubt(plan: Round, batch: Batch, leaders: Points) -> Flags:
    box = batch.box
    touches = ((leaders.x == box.low) | (leaders.x == box.high)) & (box.low < box.high)
    value = leaders.outputs[:, 0]
    convincing = (value >= 0) & (value <= _DEEP * batch.lowest_draw) & ~touches.any(axis=1)
    quorum = np.where(convincing, plan.quorum, plan.wary_quorum)
    doubt: Flags = (leaders.status != int(Status.CONVERGED)) | (leaders.votes < quorum)
    doubt &= leaders.status != int(Status.UNBOUNDED)
    if len(lost := np.flatnonzero(leaders.status == int(Status.NOT_FINITE))):
        doubt[lost] = ~batch.chunk.take(lost).has_gaps()  # No search would mend those.
    return doubt
