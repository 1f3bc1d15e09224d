"""How far a search has got, and that as the named arrays of a file and back."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._checkpoint import Arrays, Saved
from ..._engine.course import Course, Steering
from ..._engine.plan import Plan
from ..._engine.seeds import Seeds
from ..._engine.starts import Styles
from ..._engine.survey import DOUBLE, SINGLE
from ..._problem.problem import Problem, Status
from ..._typing import Floats
from ..finalists import Anchor, Finalists
from .journal import Journal
from .witnesses import Witnesses


@dataclass
class State:
    plan: Plan
    entropy: int  # for the offspring
    anchor: Anchor
    course: Course
    seeds: Seeds
    known_x: Floats  # (n, d): the witnesses
    known_outputs: Floats
    step: int = 0  # which every live seed has reached
    visited: bool = False  # where that step has led
    journal: Journal | None = None  # of what has followed
    finished: bool = False

    @property
    def witnesses(self) -> Witnesses:
        scale = self.course.problem.output_scale
        return Witnesses.of(self.known_x, self.known_outputs, scale, self.course.rounded)

    def add_witnesses(self, x: Floats, outputs: Floats) -> None:
        self.known_x = np.vstack([self.known_x, x])
        self.known_outputs = np.vstack([self.known_outputs, outputs])

    def end(self, finalists: Finalists | None) -> None:
        """A minimum takes the anchor's place as a witness, since a change matters most there."""
        self.finished = True
        if finalists and (found := finalists.points.status == int(Status.CONVERGED)).any():
            best = np.argmin(np.where(found, finalists.points.outputs[:, 0], np.inf))
            self.known_x[0], self.known_outputs[0] = (
                finalists.points.x[best],
                finalists.points.outputs[best],
            )

    def arrays(self) -> Arrays:
        return {
            "step": self.step,
            "visited": self.visited,
            "finished": self.finished,
            "entropy": self.entropy,
            "history_interval": self.seeds.history_interval,
            "witnesses/x": self.known_x,
            "witnesses/outputs": self.known_outputs,
            "survey/noise": self.course.noise,
            "survey/rounded": self.course.rounded,
            "survey/output_scale": self.course.problem.output_scale,
            **_named("plan/", vars(self.plan)),
            **_named("anchor/", vars(self.anchor)),
            **_named("seeds/", _seed_arrays(self.seeds)),
            **(self.journal.arrays() if self.journal else {}),
        }

    @classmethod
    def read(cls, saved: Saved, problem: Problem, steering: Steering) -> Self:
        """The kernels trust these arrays, so each is copied into one of the shape that it needs."""
        d, k = len(problem.box.integer), problem.output_scale.shape[1]
        problem = dataclasses.replace(problem, output_scale=np.empty((1, k)))
        saved.copy_to(problem.output_scale, "survey/output_scale")
        # A later release's plan may have more fields, which keep their defaults.
        plan = Plan(**{n[5:]: a.item() for n, a in saved.items() if n.startswith("plan/")})
        dtype = SINGLE if saved["seeds/x"].dtype == SINGLE else DOUBLE
        noise, rounded = float(saved["survey/noise"]), bool(saved["survey/rounded"])
        course = Course(problem, steering, dtype, plan.n_steps, noise, rounded)

        n, tracked = plan.n_seeds, saved["seeds/history"].shape[-1]
        seeds = Seeds.at(course, np.zeros((n, 1, d)), Styles.of(n, automatic=False), tracked)
        seeds.history_interval = int(saved["history_interval"])
        anchor = Anchor(
            int(saved["anchor/seed"]), np.empty(d), np.empty(k), bool(saved["anchor/given"])
        )
        known_x, known_outputs = (np.empty((len(saved["witnesses/x"]), size)) for size in (d, k))
        for name, array in {
            "anchor/x": anchor.x,
            "anchor/outputs": anchor.outputs,
            "witnesses/x": known_x,
            "witnesses/outputs": known_outputs,
            **_named("seeds/", _seed_arrays(seeds)),
        }.items():
            saved.copy_to(array, name)
        if seeds.history_interval < 1 or seeds.steps.min() < 0:
            raise saved.damaged("its counts of steps are out of range")

        state = cls(plan, int(saved["entropy"]), anchor, course, seeds, known_x, known_outputs)
        state.step = int(saved["step"])
        state.visited, state.finished = bool(saved["visited"]), bool(saved["finished"])
        if "journal/calls" in saved:
            state.journal = Journal.read(saved, int(saved["nfev"]))
        return state


def _seed_arrays(seeds: Seeds) -> dict[str, NDArray[Any]]:
    others = "reach", "logarithmic", "status", "steps", "history"
    return {name: seeds[name] for name in seeds.layout} | {n: getattr(seeds, n) for n in others}


def _named(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in fields.items()}
