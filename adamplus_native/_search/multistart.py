"""A search that can be stepped, inspected and resumed."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from _adamplus_native.brake import Brake, Halted

from .._checks import as_count, as_number
from .._progress import Progress
from .._rule import Adam
from .._typing import Reals
from .bounds import check_inside, legal, make_box, parse_bounds, parse_integrality, parse_starts
from .course import Course
from .crew import NO_LIMIT, Crew
from .finalists import Anchor, Finalists
from .finish import finish
from .lr_check import LearningRateWarning
from .options import (
    check_workers,
    make_objective,
    make_steering,
    parse_args,
    parse_dtype,
    seed_count,
)
from .plan import check_memory, default_plan, fit_plan, fit_to_time
from .problem import Problem
from .report import report
from .result import Result
from .seeds import Seeds
from .starts import Styles, check_points, latin_hypercube, place_starts
from .survey import DOUBLE, SINGLE, survey

_ROUND_SECONDS = 0.5  # between looks at the progress
_LONGEST_ROUND = 1 << 14  # steps, which bounds the table of coefficients
_DESCENT_TIME = 0.8  # the share of `timeout` that the polish does not keep
_MEASURABLE = 2e-3  # seconds; a quicker survey has timed little but Python's overhead


class MultiStart:
    """A search in parts: `minimize(...)` is `MultiStart(...).run()`, with the same options."""

    def __init__(
        self,
        fun: Any,
        bounds: Any = None,
        *,
        x0: ArrayLike | None = None,
        args: Any = (),
        n_seeds: float | None = None,
        integrality: ArrayLike | None = None,
        constraints: Any = (),
        rule: Adam | None = None,
        fd_step: ArrayLike | None = None,
        maxiter: float | None = None,
        maxfev: float | None = None,
        timeout: float | None = None,
        gtol: float | None = None,
        polish: bool = True,
        vectorized: bool = False,
        dtype: DTypeLike | None = None,
        rng: int | np.random.Generator | None = None,
        workers: int | None = None,
        callback: Callable[[Result], object] | None = None,
        progress: bool | None = None,
    ) -> None:
        given = parse_starts(x0)
        low, high = parse_bounds(bounds, given)
        d, size = len(low), None
        if given is not None:
            check_inside(given, low, high)
            size = np.abs(given).reshape(-1, d).max(axis=0)
        box = make_box(low[None], high[None], parse_integrality(integrality, d), size)
        self._steering = make_steering(rule, fd_step, gtol, d)
        self._dtype, self._polish = parse_dtype(dtype), bool(polish)
        self._n_seeds = seed_count(n_seeds, given)
        self._maxiter = None if maxiter is None else as_count(maxiter, "maxiter")
        budget = NO_LIMIT if maxfev is None else as_count(maxfev, "maxfev", self._n_seeds or 1)
        self._time_left = math.inf if timeout in (None, math.inf) else as_number(timeout, "timeout")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self._callback, self._progress = callback, progress

        objective, self._plain = make_objective(
            fun, parse_args(args), constraints, vectorized, check_points(box, given)
        )
        check_workers(workers, objective)
        drawn = given is None or given.ndim == 1
        default = default_plan(objective, self._steering.automatic, drawn and self._polish)
        self._plan = fit_plan(default, d, self._n_seeds, self._maxiter, budget, self._polish)
        n, n_outputs = self._plan.n_seeds, 1 + len(objective.constraints.names)
        check_memory(n, d, n_outputs)
        self._crew = Crew(objective, workers, n, min(budget, NO_LIMIT))
        self._problem = Problem(objective, box, np.ones((1, n_outputs)))

        self._n_given = 0 if given is None else len(np.atleast_2d(given))
        generator = np.random.default_rng(rng)
        self._entropy = int(generator.integers(1 << 63)) if drawn else 0  # for the offspring
        if given is not None and not drawn:
            self._starts = given[:, None]
        else:
            draws = latin_hypercube(n, d, generator)
            self._starts = place_starts(box, given, draws, Styles.of(n, self._steering.automatic))
        self._anchor = Anchor(0, legal(box, self._starts[0])[0], np.full(n_outputs, np.nan), False)
        self._descent: tuple[Course, Seeds] | None = None
        self._finalists: Finalists | None = None
        self._step = 0
        self._final: Result | None = None
        self._cut_short, self._objective_failed = "", False

    @property
    def x(self) -> Reals:
        """The seeds' current positions, (n_seeds, d)."""
        return (self._descent[1]["x"].T if self._descent else self._starts[:, 0]).copy()

    def step(self, n: float = 1) -> None:
        """Take `n` more Adam steps, as far as `maxiter`, `maxfev` and `timeout` allow."""
        count = as_count(n, "n")
        with self._working(1.0):
            last = int(self._begin()[1].steps.max()) + count
            limited = self._maxiter is not None or self._crew.maxfev < NO_LIMIT
            self._advance(min(last, self._plan.n_steps) if limited else last)

    def run(self) -> Result:
        """Take the remaining steps, polish, and return the result."""
        if self._final is not None:
            return self._final
        with self._working(_DESCENT_TIME if self._polish else 1.0):
            course, seeds = self._begin()
            self._advance(self._plan.n_steps)
            if not self._cut_short and self._crew.left >= self._plan.n_seeds:
                self._crew.visit(course, seeds)
        if self._polish and self._descent and self._cut_short != _STOPPED:
            timed_out = self._cut_short
            with self._working(1.0):
                self._finalists = Finalists.choose(
                    self._problem, self._descent[1], self._anchor, self._plan.n_polished
                )
                finish(
                    self._crew,
                    *self._descent,
                    self._finalists,
                    self._anchor,
                    self._plan,
                    self._entropy,
                )
            self._cut_short = self._cut_short or timed_out
        result = self.result()
        if not self._cut_short:
            self._final = result
            if result.lr_check.verdict in ("too low", "too high"):
                warnings.warn(f"lr is {result.lr_check}", LearningRateWarning, stacklevel=3)
        return result

    def result(self) -> Result:
        """The best so far, also after an exception or Ctrl-C."""
        if self._final is not None:
            return self._final
        self._crew.brake = Brake()
        if self._objective_failed:
            with contextlib.suppress(Exception):
                return self._report(may_evaluate=True)
        return self._report(may_evaluate=not self._objective_failed)

    def _report(self, may_evaluate: bool) -> Result:
        course, seeds = self._descent or self._set_out(DOUBLE)
        most = 8 if self._problem.objective.constraints.names else 1  # float32 may misjudge them
        finalists = self._finalists or Finalists.choose(self._problem, seeds, self._anchor, most)
        if self._cut_short:
            finalists.admit(*self._crew.lowest_call())
        running = not self._finalists and self._step < self._plan.n_steps and len(seeds.live()) > 0
        return report(
            self._crew,
            course,
            seeds,
            self._anchor,
            finalists,
            self._plain,
            polished=self._finalists is not None and not self._cut_short,
            may_evaluate=may_evaluate,
            cut_short=self._cut_short or _RUNNING * running,
        )

    @contextlib.contextmanager
    def _working(self, time_share: float) -> Iterator[None]:
        """Run the clock, and note why the work ends if it ends early."""
        start, self._cut_short, self._objective_failed = time.monotonic(), "", False
        self._crew.brake = Brake(time_share * self._time_left)
        try:
            yield
        except Halted:
            self._cut_short = _TIMED_OUT
        except BaseException as error:
            self._cut_short = f"Interrupted by {type(error).__name__}."
            self._objective_failed = isinstance(error, Exception)
            raise
        finally:
            self._time_left -= time.monotonic() - start

    def _begin(self) -> tuple[Course, Seeds]:
        """Evaluate the given starts, survey the problem and set the seeds out."""
        if self._descent:
            return self._descent
        crew, box, steering = self._crew, self._problem.box, self._steering
        given = legal(box, self._starts[: max(self._n_given, 1)])[:, 0]
        outputs = crew.values(given)
        self._anchor = Anchor(0, given[0], outputs[0], self._n_given > 0)
        dtype, noise, rounded = self._dtype or DOUBLE, 0.0, False
        if n := self._plan.n_surveyed:
            start = time.monotonic()
            found = survey(crew, box, legal(box, self._starts[:n]), steering.fd_step, steering.lr)
            if (seconds := time.monotonic() - start) > _MEASURABLE:
                crew.step_cost = max(crew.step_cost, 1e9 * seconds / n)
            self._problem = replace(self._problem, output_scale=found.output_scale)
            dtype = self._dtype or (DOUBLE if found.needs_double[0] else SINGLE)
            noise, rounded = float(found.noise[0]), bool(found.rounded[0])
        self._anchor = Anchor.best_of(self._problem, given, outputs, self._n_given > 0)
        if self._time_left < math.inf and self._maxiter is None:
            stencils = 1e9 * self._time_left / crew.step_cost
            self._plan = fit_to_time(self._plan, len(box.integer), self._n_seeds, stencils)
        self._descent = self._set_out(dtype, noise, rounded)
        self._starts = self._starts[:0].copy()
        return self._descent

    def _set_out(self, dtype: Any, noise: float = 0, rounded: bool = False) -> tuple[Course, Seeds]:
        n, steering = self._plan.n_seeds, self._steering
        course = Course(self._problem, steering, dtype, self._plan.n_steps, noise, rounded)
        return course, Seeds.at(course, self._starts[:n], Styles.of(n, steering.automatic))

    def _advance(self, last: int) -> None:
        """Take every live seed to step `last`, in rounds. Their lengths change no result."""
        course, seeds = self._begin()
        seconds_per_step = 1e-9 * self._crew.step_cost * self._plan.n_seeds
        with Progress(self._progress, last, "step") as progress:
            while self._step < last and len(seeds.live()):
                self._finalists = self._final = None
                if self._callback:
                    length = seeds.history_interval - self._step % seeds.history_interval
                else:
                    seconds = min(_ROUND_SECONDS, self._time_left / 20)
                    length = int(min(max(seconds / seconds_per_step, 1), _LONGEST_ROUND))
                end = min(self._step + length, last, seeds.make_room(self._step))
                start = time.perf_counter()
                self._crew.advance(course, seeds, end)
                seconds_per_step = (time.perf_counter() - start) / (end - self._step)
                self._step = end
                progress.update(end)
                if self._callback:
                    try:
                        self._callback(self._report(may_evaluate=self._can_spare_evaluations()))
                    except StopIteration:
                        self._cut_short = _STOPPED
                        return

    def _can_spare_evaluations(self) -> bool:
        """Under `maxfev` every evaluation is planned, and a look at the search must take none."""
        return self._crew.maxfev == NO_LIMIT


_RUNNING = "The search has steps left."
_STOPPED = "Stopped by the callback."
_TIMED_OUT = "Out of time. Raise timeout, or lower n_seeds or maxiter."
