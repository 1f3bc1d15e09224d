"""What the filters cost, and what they do to a gradient and to a trapped seed."""

import argparse
import math
import warnings

import numpy as np
from scipy import signal

import adamplus_native as ap
from adamplus_native import filters

from .global_problems import formulas
from .timing import best_time, print_table


def repeated_pole(order, pole):
    """`order` of Adam's own filter in a row. Their delay is `order * pole / (1 - pole)` steps."""
    return [(1 - pole) ** order], np.poly([pole] * order)


def python_loop(gradients):
    m = v = 0.0
    power1 = power2 = 1.0
    steps = []
    for gradient in gradients.tolist():
        m = 0.9 * m + 0.1 * gradient
        v = 0.999 * v + 0.001 * gradient * gradient
        if power2 > 1e-17:  # Left to decay, the powers would turn subnormal and slow.
            power1 *= 0.9 * (power1 > 1e-17)
            power2 *= 0.999
        steps.append(1e-3 * m / (1 - power1) / (math.sqrt(v / (1 - power2)) + 1e-9))
    return np.array(steps)


def with_lfilter(gradients):
    m = signal.lfilter([0.1], [1, -0.9], gradients)
    v = signal.lfilter([0.001], [1, -0.999], gradients * gradients)
    t = np.arange(1, min(gradients.shape[-1], 40_000) + 1)  # Later the corrections are 1.
    m[..., : len(t)] /= 1 - 0.9**t
    v[..., : len(t)] /= 1 - 0.999**t
    return 1e-3 * m / (np.sqrt(v) + 1e-9)


def response_times():
    def loop(gradients):
        return [python_loop(row) for row in gradients]

    for shape in (1, 10**6), (1000, 1000), (1, 83):
        gradients, rule = np.random.default_rng(0).standard_normal(shape), ap.Adam()
        ours = best_time(lambda: filters.response(gradients, rule))  # noqa: B023
        row = [f"{shape[0]:,} of {shape[1]:,}", 1e3 * ours]
        for peer in loop, with_lfilter:
            assert np.allclose(peer(gradients), filters.response(gradients, rule), 0, 1e-12)
            seconds = best_time(lambda: peer(gradients))  # noqa: B023
            row.append(f"{1e3 * seconds:.3g} ({seconds / ours:.1f}x)")
        yield row


def step_time(fun, d, momentum_filter, n_seeds=4096, n_steps=200):
    """Nanoseconds per seed, parameter and step."""
    rule = ap.Adam(1e-3, momentum_filter=momentum_filter)
    search = ap.MultiStart(
        fun, [(-2, 2)] * d, n_seeds=n_seeds, rule=rule, gtol=0, dtype=np.float32, workers=1, rng=0
    )
    return 1e9 * best_time(lambda: search.step(n_steps)) / (n_seeds * d * n_steps)


def step_times():
    for formula, d in (formulas.sphere, 10), (formulas.rosenbrock, 10), (formulas.ackley, 30):
        fun = ap.jit(formula)
        plain = step_time(fun, d, None)
        added = [step_time(fun, d, signal.butter(order, 0.1)) - plain for order in (2, 4)]
        cells = [f"+{extra:.2f} ({extra / plain:.0%})" for extra in added]
        yield f"{formula.__name__}, d = {d}", plain, *cells


def speed():
    print_table(["signals", "response, ms", "Python loop", "lfilter"], response_times())
    print_table(["ns per seed, parameter and step", "one pole", "order 2", "order 4"], step_times())


MEMORIES = {
    "default: betas 0.9 and 0.999": {},
    "beta1 0.5": {"betas": (0.5, 0.999)},
    "beta1 0.99": {"betas": (0.99, 0.999)},
    "beta2 0.9999": {"betas": (0.9, 0.9999)},
    "order 2, poles at 0.9": {"momentum_filter": repeated_pole(2, 0.9)},
    "order 4, poles at 0.9": {"momentum_filter": repeated_pole(4, 0.9)},
    "order 4, the default's delay": {"momentum_filter": repeated_pole(4, 9 / 13)},
}


def sensitivities(warm_up=100_000):
    """In units of `lr`, once the bias correction has faded."""
    noise = np.random.default_rng(0).standard_normal(10 * warm_up)
    for name, settings in MEMORIES.items():
        rule = ap.Adam(1, **settings)
        impulse = filters.impulse_response(rule, 2 * warm_up, warm_up)[warm_up:]
        turn = filters.response(np.repeat([1, -1], warm_up), rule)[warm_up:]
        jitter = filters.response(noise, rule)[warm_up:].std()
        yield name, impulse.max(), impulse.argmax(), impulse.sum(), jitter, np.argmax(turn < 0)


def sensitivity():
    header = ["rule", "impulse: peak", "steps to it", "distance", "step on noise", "steps to turn"]
    print_table(header, sensitivities())


RIPPLED = {  # the formula, d, half the box's width, and the distance between ripples
    "Rastrigin, d = 2": (formulas.rastrigin, 2, 5.12, 1),
    "Griewank, d = 2": (formulas.griewank, 2, 100, 2 * np.pi),
    "Ackley, d = 5": (formulas.ackley, 5, 10, 1),
    "Levy, d = 5": (formulas.levy, 5, 10, 4),
}
ESCAPERS = {
    "standard": {},
    "none": {"bias_correction": "none"},
    "compounding": {"bias_correction": "compounding"},
    **{name: MEMORIES[name] for name in ("beta1 0.99", "order 4, poles at 0.9")},
}
RATES = 0.001, 0.01, 0.03, 0.1, 0.3, 1  # in ripples


def descend(fun, bounds, x0, rule, gtol=0):
    options = {"maxiter": 1000, "gtol": gtol, "polish": False, "dtype": np.float64}
    with warnings.catch_warnings(action="ignore", category=ap.LearningRateWarning):
        return ap.minimize(fun, bounds, x0=x0, rule=rule, **options)


def escape_rates(formula, d, edge, ripple, n_seeds=500):
    """(2, rules, rates): the share of seeds that ever get below their minimum, and that end so."""
    rng, fun, bounds = np.random.default_rng(0), ap.jit(formula), [(-edge, edge)] * d
    creep = ap.Adam(0.01 * ripple)
    traps = descend(fun, bounds, rng.uniform(-edge, edge, (4 * n_seeds, d)), creep, gtol=1e-6)
    inside = (np.abs(traps.xs) < edge).all(axis=1)
    local = np.flatnonzero((traps.status == 0) & inside & (traps.funs > 1e-3))[:n_seeds]
    x0 = traps.xs[local] + 0.05 * ripple * rng.uniform(-1, 1, (n_seeds, d))

    def escaped(rule):
        found = descend(fun, bounds, x0.clip(-edge, edge), rule)
        return np.mean([found.funs, found.history[-1]] < traps.funs[local] - 1e-4, axis=1)

    rates = [[escaped(ap.Adam(rate * ripple, **s)) for rate in RATES] for s in ESCAPERS.values()]
    return np.moveaxis(rates, -1, 0)


def escape():
    ever, at_end = np.mean([escape_rates(*problem) for problem in RIPPLED.values()], axis=0)
    rows = zip(ESCAPERS, ever, at_end, strict=True)
    print_table(
        ["lr, in ripples", *map(str, RATES)],
        ([name, *map("{:.0%} ({:.0%})".format, *shares)] for name, *shares in rows),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, sensitivity, escape)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()
