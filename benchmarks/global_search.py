"""Who finds the global minimum with default settings, how soon, and in how many evaluations."""

import argparse
import time
from typing import NamedTuple

import numpy as np
from scipy import optimize

import adamplus_native as ap

from .global_problems import HALVES, TOLERANCE
from .timing import print_table


def traced(problem, fun, rng):
    """Recording is included. Noise cannot be recorded, so a noisy problem runs untraced."""
    return plain(problem, fun if problem.noise else ap.jit(fun), rng)


def plain(problem, fun, rng, maxfev=None):
    found = ap.minimize(
        fun, problem.bounds, integrality=problem.integrality, rng=rng, maxfev=maxfev, workers=1
    )
    return found.x, found.nfev


def differential_evolution(problem, fun, rng):
    found = optimize.differential_evolution(
        fun, problem.bounds, integrality=problem.integrality, seed=rng
    )
    return found.x, found.nfev


def dual_annealing(problem, fun, rng):
    rounding = fun if problem.integrality is None else lambda x: fun(problem.snap(x))
    found = optimize.dual_annealing(rounding, problem.bounds, seed=rng)
    return found.x, found.nfev


def pycma(problem, fun, rng):
    """Restarts with a doubling population, within the CEC budget of 10,000 d evaluations."""
    import cma

    low, high = problem.bounds.T
    starts = np.random.default_rng(rng)
    options = {
        "bounds": [low, high],
        "CMA_stds": high - low,
        "maxfevals": 10_000 * problem.d,
        "seed": rng + 1,  # 0 would seed it from the clock
        "verbose": -9,
    }
    if problem.integrality is not None:
        options["integer_variables"] = np.flatnonzero(problem.integrality).tolist()
    _, strategy = cma.fmin2(fun, lambda: starts.uniform(low, high), 0.25, options, restarts=9)
    # The point that `fmin2` returns is the best of the last restart alone.
    return min(strategy.all_best, key=lambda best: best.f).x, strategy.countevals


SOLVERS = {
    "jit": traced,
    "plain": plain,
    "differential_evolution": differential_evolution,
    "dual_annealing": dual_annealing,
    "pycma": pycma,
}
BUDGET_SETTERS = ("differential_evolution", "dual_annealing")


class Outcome(NamedTuple):
    error: float  # without the noise
    seconds: float
    nfev: int

    @property
    def missed(self):
        return not self.error <= TOLERANCE


def solve(problem, solver, rng, **options):
    """One run of the solver of that name. Only "plain" has an option, `maxfev`."""
    fun = problem.objective(rng)
    start = time.perf_counter()
    x, nfev = SOLVERS[solver](problem, fun, rng, **options)
    seconds = time.perf_counter() - start
    return Outcome(problem.error(x), seconds, int(nfev))


def compare(problem, solvers, rng):
    """Each solver's outcome. "plain" runs once per SciPy peer, at that peer's evaluations."""
    outcomes = {name: solve(problem, name, rng) for name in solvers if name != "plain"}
    if "plain" in solvers:
        for peer in BUDGET_SETTERS:
            budget = (outcomes.get(peer) or solve(problem, peer, rng)).nfev
            outcomes[f"plain, as {peer}"] = solve(problem, "plain", rng, maxfev=budget)
    return outcomes


def summary(runs):
    """A row per solver, from a list of what `compare` returns."""
    for name in runs[0]:
        outcomes = [run[name] for run in runs]
        error, seconds, nfev = np.median(outcomes, axis=0)
        missed = sum(outcome.missed for outcome in outcomes)
        yield name, f"{missed} of {len(runs)}", 1e3 * seconds, nfev, f"{error:.0e}"


def report(runs):
    """The tables, from each problem's list of what `compare` returns."""
    names = list(next(iter(runs.values()))[0])
    print_table(
        ["runs missed", *names],
        (
            [problem.name, *(sum(run[name].missed for run in repeats) for name in names)]
            for problem, repeats in runs.items()
        ),
    )
    for title, noisy in ("without noise", False), ("with noise", True):
        chosen = [run for problem in runs if bool(problem.noise) == noisy for run in runs[problem]]
        if chosen:
            header = [title, "runs missed", "median ms", "median evaluations", "median error"]
            print_table(header, summary(chosen))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="test")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--repeats", type=int, default=3, help="how many values of rng")
    options = parser.parse_args()
    problems = HALVES[options.half]
    compare(problems[0], options.solvers, 0)  # so that no timing holds an import
    repeats = range(options.repeats)
    report({p: [compare(p, options.solvers, rng) for rng in repeats] for p in problems})


if __name__ == "__main__":
    main()
