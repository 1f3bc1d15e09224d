"""The interface of the original Adam-plus, as a face on `MultiStart`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._checks import as_count, as_floats
from ._rule import DEFAULT_LR, Adam, BiasCorrection
from ._search.multistart import MultiStart
from ._typing import Floats


@dataclass
class BorderAlarmer:
    variable_range: ArrayLike | None = None  # one (low, high) per parameter


class Optimizer_Adam:
    """Adam with a fixed learning rate and difference step, and no polish.

    `shape` is (seeds, parameters). `integrate` is the difference step, a number or one per
    parameter; where it is exactly 1, the parameter is an integer. Assign `aim_function`, and if you
    wish `x`, `border_alarmer.variable_range`, `milestone`, `gamma`, `bias_correction` or `rng`.
    """

    def __init__(
        self, shape: tuple[int, int], lr: ArrayLike = DEFAULT_LR, integrate: ArrayLike = 1e-4
    ) -> None:
        if np.shape(shape) != (2,):
            raise ValueError(f"shape must be (seeds, parameters), got {shape!r}")
        self.shape = as_count(shape[0], "seeds", 1), as_count(shape[1], "parameters", 1)
        self.lr, self.integrate = lr, integrate
        self.aim_function: Any = None
        self.x: ArrayLike | None = None
        self.border_alarmer = BorderAlarmer()
        self.milestone: ArrayLike = ()
        self.gamma = 0.1
        self.bias_correction: BiasCorrection = "standard"
        self.rng: int | np.random.Generator | None = None
        self.min_loss = np.full(self.shape[0], np.inf)
        self.loss_log = np.empty((0, self.shape[0]))

    def run(self, max_time: float = 1e4, min_grade: float = 1e-4) -> Floats:
        """Take at most `max_time` steps, and stop a seed at a gradient of `min_grade`.

        Returns each seed's best point. `min_loss` holds their losses, `loss_log` the losses at
        intervals, and `x` the last positions, from which another `run` goes on.
        """
        n, d = self.shape
        bounds, x0 = self.border_alarmer.variable_range, self.x
        if self.aim_function is None:
            raise ValueError("assign aim_function before run()")
        if x0 is not None and np.shape(x0) != self.shape:
            raise ValueError(f"x must have the shape {self.shape}, got {np.shape(x0)}")
        if bounds is not None and np.shape(bounds) != (d, 2):
            raise ValueError(f"variable_range must have the shape {(d, 2)}, got {np.shape(bounds)}")
        if x0 is None and bounds is None:
            x0 = np.random.default_rng(self.rng).standard_normal(self.shape)
        steps = as_floats(self.integrate, "integrate").squeeze()
        search = MultiStart(
            self.aim_function,
            bounds,
            x0=x0,
            n_seeds=n,
            integrality=steps == 1,
            rule=Adam(
                self.lr,
                milestones=self.milestone,
                gamma=self.gamma,
                bias_correction=self.bias_correction,
            ),
            fd_step=steps,
            maxiter=max_time,
            gtol=min_grade,
            polish=False,
            rng=self.rng,
        )
        try:
            search.run()
        finally:
            result = search.result()
            self.x, self.min_loss, self.loss_log = search.x, result.funs, result.history
        return result.xs
