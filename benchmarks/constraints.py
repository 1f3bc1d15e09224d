"""Who solves constrained problems with default settings, and how soon."""

import argparse
import time
import warnings

import numpy as np
from scipy import optimize

import adamplus_native as ap

from .constrained_problems import HELD_OUT, TUNED, Plan
from .timing import print_table

SLSQP_STARTS = 64


def traced(case, rng):
    """Recording is included."""
    return plain(case, rng, ap.jit)


def plain(case, rng, wrap=lambda fun: fun):
    options = {"integrality": case.integrality, "constraints": case.constraints}
    return ap.minimize(wrap(case.fun), case.bounds, rng=rng, **options).x


def differential_evolution(case, rng):
    """Vectorised, which is its fastest form."""
    constraints = [
        optimize.NonlinearConstraint(lambda x, fun=c.fun: np.array(fun(x)), c.lb, c.ub)
        if hasattr(c, "fun")
        else c
        for c in case.constraints
    ]
    options = {"integrality": case.integrality, "vectorized": True, "updating": "deferred"}
    return optimize.differential_evolution(
        case.fun, case.bounds, constraints=constraints, seed=rng, **options
    ).x


def slsqp(case, rng):
    """The best feasible end. Integers are relaxed, then rounded and held while the rest adjust."""
    low, high = np.transpose(case.bounds).astype(float)

    def descend(x, low, high):
        options = {"bounds": optimize.Bounds(low, high), "constraints": case.constraints}
        return optimize.minimize(case.fun, x, method="SLSQP", **options).x

    ends = []
    for start in np.random.default_rng(rng).uniform(low, high, (SLSQP_STARTS, len(low))):
        x = descend(start, low, high)
        if whole := case.integrality:
            x = np.where(whole, np.rint(x), x)
            x = descend(x, np.where(whole, x, low), np.where(whole, x, high))
        ends.append(x)
    return min(ends, key=lambda x: case.fun(x) if case.is_feasible(x) else np.inf)


SOLVERS = {
    "jit": traced,
    "plain": plain,
    "differential_evolution": differential_evolution,
    "SLSQP": slsqp,
}


def timed(solver, case, rng):
    """The answer, and its milliseconds."""
    start = time.perf_counter()
    x = SOLVERS[solver](case, rng)
    return x, 1e3 * (time.perf_counter() - start)


def published(solvers, repeats):
    cases = TUNED + HELD_OUT
    solved, ms = np.zeros((2, len(cases), len(solvers), repeats))

    def cells(rows):
        for j in range(len(solvers)):
            yield f"{solved[rows, j].sum():.0f} of {solved[rows, j].size}"
            yield float(np.median(ms[rows, j]))

    def rows():
        for i, case in enumerate(cases):
            for j, rng in np.ndindex(len(solvers), repeats):
                x, ms[i, j, rng] = timed(solvers[j], case, rng)
                solved[i, j, rng] = case.is_solved(x)
            yield case.name, *cells(i)
        yield "first half", *cells(slice(len(TUNED)))
        yield "second half", *cells(slice(len(TUNED), None))
        yield "all", *cells(slice(None))

    print_table(["runs solved", *(cell for name in solvers for cell in (name, "ms"))], rows())


def plans(solvers, seeds):
    def rows(shared):
        cases = [Plan(np.random.default_rng(seed), shared) for seed in seeds]
        best = np.array([case.optimum() for case in cases])
        for solver in solvers:
            ends, ms = zip(*(timed(solver, case, 0) for case in cases), strict=True)
            losses = [
                case.fun(x) if case.cost @ x <= case.budget else np.inf
                for case, x in zip(cases, ends, strict=True)
            ]
            gaps = (losses - best) / np.abs(best)
            exact = f"{np.sum(gaps < 1e-9)} of {len(cases)}"
            yield solver, exact, f"{max(gaps.max(), 0):.3%}", float(np.median(ms))

    for shared, title in enumerate(["a tariff on each product", "and one on their shared energy"]):
        print_table([title, "exact", "worst gap", "median ms"], rows(shared))


def large(d):
    """Rows for problems of `d` parameters whose minima are known."""
    c = np.random.default_rng(0).uniform(-1, 1, d)
    level = optimize.brentq(lambda level: np.clip(c - level, 0, 1).sum() - d / 10, -1, 1)
    budget = optimize.LinearConstraint(np.ones(d), d / 10, d / 10)
    ball = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, 1)
    for name, fun, low, constraints, best in [
        ("chain", lambda x: np.sum((x - c) ** 2) + 100 * np.sum(np.diff(x - c) ** 2), -1, (), c),
        ("budget", lambda x: np.sum((x - c) ** 2), 0, budget, np.clip(c - level, 0, 1)),
        ("ball", lambda x: c @ x, -1, ball, -c / np.linalg.norm(c)),
    ]:
        start = time.perf_counter()
        found = ap.minimize(ap.jit(fun), [(low, 1)] * d, constraints=constraints, rng=0)
        yield name, d, time.perf_counter() - start, f"{np.abs(found.x - best).max():.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["published", "plans", "large"])
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--repeats", type=int, default=1, help="values of rng for each problem")
    parser.add_argument("--plans", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # SciPy's, about steps outside the bounds and flat constraints
    for solver in options.solvers:  # so that no timing holds an import
        timed(solver, HELD_OUT[3], 0)
    if options.table == "published":
        published(options.solvers, options.repeats)
    elif options.table == "large":
        print_table(["problem", "parameters", "seconds", "error in x"], [*large(200), *large(2000)])
    else:  # SLSQP has no integers, and the defaults were tuned on plans below 1000.
        plans([s for s in options.solvers if s != "SLSQP"], range(1000, 1000 + options.plans))


if __name__ == "__main__":
    main()
