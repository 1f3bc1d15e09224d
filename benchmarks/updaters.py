"""Each updater against the same rule and checks in in-place NumPy, in float32."""

import functools

import numpy as np

import adamplus_native as ap
from adamplus_native import updaters
from benchmarks.timing import best_time, print_table


class InPlace:
    """The rules in NumPy, with every buffer made beforehand."""

    def __init__(self, model):
        self.model, self.t = model, 0
        self.first, self.second, self.scratch = np.zeros((3, *model.shape), model.dtype)
        self.sums = np.zeros((2, *model.shape))
        self.flags = np.empty(model.shape, bool)

    def check(self, *arrays):
        for array in arrays:
            if array.shape != self.model.shape or not np.isfinite(array, out=self.flags).all():
                raise ValueError("bad update")
        self.t += 1

    def blend(self, average, values, share):
        np.subtract(values, average, out=self.scratch)
        self.scratch *= share
        average += self.scratch

    def batch_norm(self, numerator, denominator):
        self.check(numerator, denominator)
        top, bottom = self.sums
        top += numerator
        bottom += denominator

    def inc_norm(self, numerator, denominator):
        self.check(numerator, denominator)
        self.blend(self.first, numerator, self.t**-0.3)
        self.blend(self.second, denominator, self.t**-0.3)
        np.not_equal(self.second, 0, out=self.flags)
        np.divide(self.first, self.second, out=self.model, where=self.flags.all() or self.flags)

    def grad(self, gradient):
        self.check(gradient)
        self.model += np.multiply(gradient, max(1, self.t - 2) ** -0.5, out=self.scratch)

    def adam(self, gradient):
        self.check(gradient)
        self.blend(self.first, gradient, 0.1)
        self.blend(self.second, np.square(gradient, out=self.scratch), 0.001)
        unbias = (1 - 0.999**self.t) ** 0.5
        step = np.sqrt(self.second, out=self.scratch)
        step += 1e-9 * unbias
        np.divide(self.first, step, out=step)
        step *= 1e-3 * unbias / (1 - 0.9**self.t)
        self.model += step


RULES = [
    (updaters.BatchNorm, InPlace.batch_norm, 2),
    (updaters.IncNorm, InPlace.inc_norm, 2),
    (updaters.Grad, InPlace.grad, 1),
    (functools.partial(updaters.AdamUpdater, ap.Adam()), InPlace.adam, 1),
]


def microseconds(update, operands):
    repeats = max(1, 100_000 // operands[0].size)
    return 1e6 * best_time(lambda: [update(*operands) for _ in range(repeats)], 0.15) / repeats


def rows():
    rng = np.random.default_rng(0)
    for make, peer, n_operands in RULES:
        for size in 10 ** np.arange(3, 8):
            model, *operands = 1 + rng.random((1 + n_operands, 10, size // 10), np.float32)
            theirs = microseconds(functools.partial(peer, InPlace(model.copy())), operands)
            ours = []
            for workers in 1, None:
                updater = make(workers=workers)
                updater.init(model.copy())
                ours.append(microseconds(updater.update, operands))
            name = type(updater).__name__
            yield name, f"{size:,}", theirs, ours[0], theirs / ours[0], theirs / ours[1]


if __name__ == "__main__":
    header = ["updater", "entries", "NumPy, µs", "one thread, µs", "speed-up", "with all threads"]
    print_table(header, rows())
