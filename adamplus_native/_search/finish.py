"""What follows the descent: the polish, the offspring, and a second look under noise."""

import numpy as np

from .course import Course
from .crew import Crew
from .finalists import Anchor, Finalists
from .noise import crowd_centre, remeasure
from .offspring import Parents, breed
from .plan import Plan, polish_cost
from .problem import Status
from .ranking import best_first
from .seeds import Seeds

# Generations without a gain before the search ends: if all finalists found one point, and if not.
_PATIENCE_IF_AGREED, _PATIENCE = 1, 4
_POLISHED_OFFSPRING = 4
_REMEASURED = 4


def finish(
    crew: Crew,
    course: Course,
    seeds: Seeds,
    finalists: Finalists,
    anchor: Anchor,
    plan: Plan,
    entropy: int,
) -> None:
    """Improve the `finalists` in place, so that an exception loses nothing."""
    finalists.polish(crew, first=0 if anchor.given else 1, share=0.3 if plan.n_offspring else 0.95)
    if plan.n_offspring and Status.UNBOUNDED not in finalists.points.status:
        _add_offspring(crew, course, seeds, finalists, plan, np.random.default_rng(entropy))
    if course.noise and not course.problem.objective.constraints.names:
        _see_through_noise(crew, course, seeds, finalists)


def _add_offspring(
    crew: Crew,
    course: Course,
    seeds: Seeds,
    finalists: Finalists,
    plan: Plan,
    rng: np.random.Generator,
) -> None:
    box, points = course.problem.box, finalists.points
    parents = Parents.none(len(box.integer))
    parents.admit(box, points.x, points.outputs[:, 0], finalists.violations(), plan.n_parents)
    agreed = len(parents.x) == 1
    parents.admit(box, *seeds.best(most=16 * plan.n_parents), plan.n_parents)
    patience, reserve = _PATIENCE_IF_AGREED if agreed else _PATIENCE, polish_cost(len(box.integer))
    first = len(finalists.seeds)
    try:
        breed(crew, course, plan, parents, patience, 2 * reserve, rng)
    finally:
        # Only what outranks every polished point can change the result.
        offsets = box.to_units(parents.x[:_POLISHED_OFFSPRING])[:, None] - box.to_units(points.x)
        new = np.logical_and.accumulate(np.abs(offsets).max(axis=2).min(axis=1) > 0).sum()
        finalists.append(parents.x[:new], parents.values[:new], parents.violations[:new])
    finalists.polish(crew, first, share=0.95)


def _see_through_noise(crew: Crew, course: Course, seeds: Seeds, finalists: Finalists) -> None:
    order = best_first(finalists.points.outputs[:, 0], np.zeros(0), _REMEASURED)
    if len(order):
        x = finalists.points.x[order]
        x = np.vstack([x, crowd_centre(course, seeds, x[0])])
        if measured := remeasure(crew, x):
            means, best = measured
            finalists.crown(x[best], means[best], finalists.points.status[order[0]])
