"""The few points that are worked on in float64, and the winner among them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._typing import Floats, Indices
from .constraints import violation
from .crew import Crew
from .polish import Polished
from .problem import Problem, Status
from .ranking import best_first, distinct, value_tolerance
from .seeds import Seeds

# Best points this close, as a share of the box, are taken to lead to one minimum.
SAME_BASIN = 3e-3
_CANDIDATES = 4096  # the best seeds, among which the distinct ones are sought
_STENCILS_TO_CONVERGE = 12  # A small budget goes to few starts rather than being spread thin.


@dataclass(frozen=True)
class Anchor:
    """The best of the user's own starts, or else the first drawn one. No result is worse."""

    seed: int
    x: Floats
    outputs: Floats
    given: bool

    @classmethod
    def best_of(cls, problem: Problem, starts: Floats, outputs: Floats, given: bool) -> Self:
        broken = violation(problem, outputs.T, np.zeros(len(starts), np.intp))
        best = int(next(iter(best_first(outputs[:, 0], broken, most=1)), 0))
        return cls(best, starts[best], outputs[best], given)


@dataclass
class Finalists:
    """Point 0 is the anchor, or where it has led. The others come from the seeds, best first."""

    problem: Problem
    points: Polished
    seeds: Indices
    known: Floats  # (n, k): the outputs as the descent saw them, for when none can be afforded

    @classmethod
    def choose(cls, problem: Problem, seeds: Seeds, anchor: Anchor, most: int) -> Self:
        values, violations = seeds["best_value"][0], seeds.violations()
        order = best_first(values, violations, _CANDIDATES if most > 1 else 1)
        order = order[distinct(problem.box, seeds["best_x"][:, order].T, SAME_BASIN, most)[0]]
        limits = problem.objective.constraints
        met = np.where(violations[order, None] == 0, np.clip(0, limits.low, limits.high), np.nan)
        known = np.vstack([anchor.outputs, np.column_stack([values[order], met])])
        x = np.vstack([anchor.x, seeds["best_x"][:, order].T])
        return cls(problem, Polished.at(x, known.shape[1]), np.append(anchor.seed, order), known)

    def polish(self, crew: Crew, with_anchor: bool) -> None:
        budget = int(0.95 * crew.left) - 2  # The rest tells ties and minima apart.
        d, first = self.points.x.shape[1], 0 if with_anchor else 1
        affordable = max(budget // (_STENCILS_TO_CONVERGE * (2 * d + 1)), 1)
        if affordable == 1 and len(self.seeds) > 1:
            first = 1
        part = slice(first, min(first + affordable, len(self.seeds)))
        if (n := part.stop - part.start) > 0 and budget >= n:
            crew.polish(self.problem, self.points[part], np.zeros(n, np.intp), budget // n)

    def evaluate(self, crew: Crew | None) -> None:
        """Fill in the outputs that the polish has not: afresh, if there is a crew to afford it."""
        outputs = self.points.outputs
        if np.isnan(outputs[0, 0]):
            outputs[0] = self.known[0]  # which is from float64 already
        missing = np.flatnonzero(np.isnan(outputs[:, 0]))
        outputs[missing] = self.known[missing]
        if crew and len(fresh := missing[: max(crew.left - 2, 0)]):
            outputs[fresh] = crew.values(self.points.x[fresh])

    def admit(self, value: float, x: Floats) -> None:
        """Let a point whose seed is unknown take the anchor's place, if it beats all the others."""
        if value < np.fmin.reduce(np.fmin(self.points.outputs, self.known)[:, 0], initial=np.inf):
            self.points.x[0], self.points.outputs[0] = x, value
            self.points.status[0] = Status.UNFINISHED

    def violations(self) -> Floats:
        return violation(self.problem, self.points.outputs.T, np.zeros(len(self.seeds), np.intp))

    def winner(self, crew: Crew | None, anchored: bool) -> int:
        """The best point. Of equally good minima, the one that the user's start leads to."""
        values, violations = self.points.outputs[:, 0], self.violations()
        order = best_first(values, violations)
        if not len(order):
            return 0
        converged = (self.points.status == int(Status.CONVERGED)) & (violations == 0)
        best = int(order[0])
        rivals = order[converged[order]][:1] if not converged[best] else order[:0]
        if anchored and converged[0] and best != 0:
            rivals = np.zeros(1, np.intp)
        if crew and len(rivals) and not violations[best]:
            x, problems = self.points.x[[best]], np.zeros(1, np.intp)
            tolerance = value_tolerance(crew, self.problem.box, x, values[[best]], problems)
            if values[rivals[0]] <= values[best] + tolerance[0]:
                return int(rivals[0])
        return best
