"""Updaters that add a step along a gradient, which is therefore of what is maximised."""

import math

import numpy as np
from numpy.typing import ArrayLike

from _adamplus_native.updates import adam, ascend

from .._checks import as_number
from .._rule import DEFAULT_LR, Adam
from ._base import Updater
from ._target import Target

# Adam's coefficients are worked out for this many steps at a time, to spread the cost of the call.
_PLANNED_STEPS = 64


class Grad(Updater):
    """`model += lrate * max(1, t - waitsteps) ** -texp * gradient`

    `lrate`, `texp` and `mask` broadcast against the model. Where `mask` is 0 the entry keeps its
    value.
    """

    def __init__(
        self,
        lrate: ArrayLike = 1.0,
        texp: ArrayLike = 0.5,
        waitsteps: float = 2,
        mask: ArrayLike | None = None,
        *,
        workers: int | None = None,
    ) -> None:
        super().__init__(workers)
        as_number(waitsteps, "waitsteps")
        self.lrate, self.texp, self.waitsteps, self.mask = lrate, texp, waitsteps, mask

    def _allocate(self, target: Target) -> None:
        rate = target.operand(self.lrate, "lrate", broadcasts=True)
        texp = target.operand(self.texp, "texp", broadcasts=True)
        if rate.min() < 0 or texp.min() < 0:
            raise ValueError("lrate and texp must not be negative")
        mask = target.operand(1 if self.mask is None else self.mask, "mask", broadcasts=True)
        self._rate, self._exponent = rate * (mask != 0), -texp
        if texp.size > 1:
            self._decayed = self._rate * texp  # storage of the right shape

    def update(self, gradient: ArrayLike) -> None:
        target = self._ready()
        slopes = target.operand(gradient, "gradient")
        age = max(1.0, self.t + 1.0 - float(self.waitsteps))
        if self._exponent.size == 1:
            rate, decay = self._rate, age ** self._exponent.item()
        else:
            rate, decay = np.power(age, self._exponent, out=self._decayed), 1.0
            rate *= self._rate
        target.run(ascend, target.matrix, slopes, rate, decay)
        self.t += 1


class AdamUpdater(Updater):
    """Adds the step of an `Adam`, from the optimiser's own kernel.

    The rule's `lr` is a number, one per entry of the flattened model, or one per column. `None`
    is 1e-3.

    Attributes
    ----------
    lr_scale
        Multiplies the learning rate. It starts at 1, and may be set between updates.
    """

    def __init__(self, rule: Adam | None = None, *, workers: int | None = None) -> None:
        super().__init__(workers)
        if not isinstance(rule, Adam | None):
            raise TypeError(f"rule must be an Adam, such as Adam(lr=0.1), got {rule!r}")
        self.rule, self.lr_scale = rule or Adam(), 1.0

    def _allocate(self, target: Target) -> None:
        model = target.model
        lr = np.array(self.rule.lr or DEFAULT_LR)
        lr = lr.reshape(model.shape) if lr.size == model.size else lr
        self._rate = target.operand(lr, "lr", broadcasts=True)
        self._state = np.zeros((2 + 2 * len(self.rule._sections), model.size), model.dtype)
        self._limit = math.sqrt(target.largest) / 2  # The second moment holds its square.

    def update(self, gradient: ArrayLike) -> None:
        target = self._ready()
        slopes = target.operand(gradient, "gradient", self._limit)
        row = self.t % _PLANNED_STEPS
        if row == 0:
            self._plan = self.rule._sections, self.rule._schedule(self.t, _PLANNED_STEPS)
        target.run(
            adam, target.matrix, slopes, self._rate, self._state, *self._plan, row, self.lr_scale
        )
        self.t += 1
