"""Adam on `ap.jit`, beside autodiff and hand-written differences, and what tracing costs.

Every side takes the same seeds through bounded Adam steps in float32 and keeps each seed's best
point. Times are nanoseconds per seed and step. Ours include recording, compiling and all set-up;
the peers' compilation is left out.
"""

import argparse
import functools
import statistics

import numpy as np

import adamplus_native as ap
from adamplus_native._jit import trace
from adamplus_native._problem.objective import Constraints

from . import by_jax
from .by_hand import numba_adam, numpy_adam
from .descent import ours, theirs
from .jit_objectives import DENSE, SPARSE
from .timing import best_time, print_table

HEADER = (
    *("objective", "`ap.jit`", "JAX autodiff", "speed-up"),
    *("NumPy", "Numba", "JAX differences", "speed-up", "`vectorized=True`", "tracing, ms"),
)


def seed_count(case):
    return 8192 if case.d <= 10 and case in SPARSE else 1024 if case.d <= 100 else 256


def step_count(case):
    return 1000 if case in SPARSE else 100


def per_step(make_run, n, steps):
    return 1e9 * best_time(make_run(n, steps), budget=0.1) / (n * steps)


def native(case):
    run = functools.partial(ours, ap.jit(case.fun), case)
    return per_step(run, seed_count(case), step_count(case))


def at_best(make_run, n, steps):
    """A peer has little set-up to spread, and may run faster on fewer seeds that fit in cache."""
    return min(per_step(make_run, n, steps), per_step(make_run, max(n // 8, 1), 4 * steps))


def autodiff(case):
    """The better of the two layouts."""
    peers = (by_jax.jax_adam(case.fun, way) for way in (by_jax.autodiff, by_jax.autodiff_by_seed))
    n, steps = seed_count(case), step_count(case) // 10
    return min(at_best(functools.partial(theirs, peer, case), n, steps) for peer in peers)


def differences(case):
    """NumPy, Numba, JAX and `vectorized=True`. A dense stencil is slow, so they get less work."""
    work = case.d * max(case.d, case.n_data)
    n = int(np.clip(2**21 // work, 8, seed_count(case)))
    steps = int(np.clip(2**23 // (n * work), 2, 1000))
    peers = (
        functools.partial(numpy_adam, case.fun),
        numba_adam(case.loop, parallel=True),
        by_jax.jax_adam(case.fun, by_jax.differences),
    )
    runs = [functools.partial(theirs, peer, case) for peer in peers]
    runs.append(functools.partial(ours, case.fun, case, vectorized=True))
    return [at_best(run, n, steps) for run in runs]


def tracing(case):
    """Record, compile, check against the plain function, and make an evaluator."""
    points, none = case.starts(3).T, Constraints.none(case.d)
    return functools.partial(trace, case.fun, (), none, (), points, np.zeros(3, np.intp))


def rows(cases):
    gains = []
    for case in cases:
        jax, (*peers, vectorized), we = autodiff(case), differences(case), native(case)
        gains.append((jax / we, min(peers) / we))
        milliseconds = 1e3 * best_time(tracing(case), budget=0.05)
        yield case, we, jax, gains[-1][0], *peers, gains[-1][1], vectorized, milliseconds
    first, second = map(statistics.geometric_mean, zip(*gains, strict=True))
    yield "geometric mean", "", "", first, "", "", "", second, "", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only objectives whose names hold one of these")
    names = parser.parse_args().names or [""]
    for group in SPARSE, DENSE:
        if chosen := [case for case in group if any(name in str(case) for name in names)]:
            print_table(HEADER, rows(chosen))
