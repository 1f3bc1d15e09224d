"""The state of a descent: plain arrays whose last axis runs over seeds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from _adamplus_native.float64 import state_layout

from .._typing import Floats, Indices, Reals
from .course import Course
from .problem import Status
from .starts import Styles

# The history never grows past these.
_CHECKPOINTS, _TRACKED = 32, 1024
_FIRST_INTERVAL = 8  # steps, unless the run is short; it doubles when the checkpoints run out


@dataclass
class Seeds:
    state: Reals  # (rows, n): positions, moments and best points. `seeds["x"]` picks rows.
    layout: dict[str, slice]
    problem: Indices
    reach: NDArray[np.float32]
    logarithmic: NDArray[np.uint8]
    status: NDArray[np.uint8]
    steps: Indices  # Live seeds differ here only after an interruption.
    history: Reals  # (checkpoints, tracked): the first seeds' values at every interval
    history_interval: int

    @classmethod
    def at(cls, course: Course, starts: Floats, styles: Styles, tracked: int = _TRACKED) -> Self:
        """Seeds at `starts` (n, P, d), in that order."""
        n, n_problems, d = starts.shape
        layout = state_layout(d, len(course.sections), course.problem.output_scale.shape[1])
        state = np.zeros((layout["penalty"].stop, n * n_problems), course.dtype)
        x = state[layout["x"]].reshape(d, n, n_problems)
        np.clip(starts.transpose(2, 0, 1), course.low.T[:, None], course.high.T[:, None], out=x)
        state[layout["best_x"]] = state[layout["x"]]
        state[layout["best_value"]], state[layout["value"]] = np.inf, np.nan
        return cls(
            state,
            layout,
            problem=np.tile(np.arange(n_problems), n),
            reach=styles.reach.astype(np.float32).repeat(n_problems),
            logarithmic=styles.logarithmic.view(np.uint8).repeat(n_problems),
            status=np.full(n * n_problems, Status.UNFINISHED, np.uint8),
            steps=np.zeros(n * n_problems, np.intp),
            history=np.full((_CHECKPOINTS, min(n, tracked)), np.nan, course.dtype),
            history_interval=min(
                2 ** (course.n_steps // _CHECKPOINTS).bit_length(), _FIRST_INTERVAL
            ),
        )

    def __getitem__(self, name: str) -> Reals:
        return self.state[self.layout[name]]

    def live(self) -> Indices:
        return np.flatnonzero(self.status == int(Status.UNFINISHED))

    def violations(self) -> Reals:
        """At each seed's best point."""
        return self["penalty"][0] if len(self["penalty"]) else np.zeros(len(self.status))

    def make_room(self, step: int) -> int:
        """Thin the history until it can hold `step`, and return the first step that it cannot."""
        while step >= _CHECKPOINTS * self.history_interval:
            self.history[: _CHECKPOINTS // 2] = self.history[::2]
            self.history[_CHECKPOINTS // 2 :] = np.nan
            self.history_interval *= 2
        return _CHECKPOINTS * self.history_interval

    def losses(self) -> tuple[Indices, Floats]:
        """The checkpoints' steps, and each tracked seed's value there, the latest last."""
        last, tracked = int(self.steps.max()), slice(self.history.shape[1])
        steps = np.append(np.arange(0, last, self.history_interval), last)
        losses = np.concatenate([self.history[: len(steps) - 1], self["value"][:, tracked]])
        stopped = steps[:, None] >= self.steps[tracked]
        return steps, np.where(stopped, losses[-1], losses).astype(np.float64)
