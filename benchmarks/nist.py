"""NIST's 27 nonlinear regressions from both official starts, given only `x0`."""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize

import adamplus_native as ap

from .timing import print_table


class Regression:
    def __init__(self, entry):
        self.name, self.certified = entry["name"], entry["certified_rss"]
        self.starts = np.array([entry["start1"], entry["start2"]])
        names = {"np": np} | {k: np.array(entry[k]) for k in ("x", "x1", "x2", "y") if k in entry}
        names["response"] = eval(entry["response"], names)
        self.residuals = eval(f"lambda b: {entry['formula']} - response", names)

    def squares(self, b):
        return np.sum(self.residuals(b) ** 2)

    def is_solved(self, b):
        """Within 1e-4 of the certified sum. That of Lanczos1, 1e-25, is itself mostly rounding."""
        return bool(self.squares(b) <= self.certified * (1 + 1e-4) + 1e-20)


# Only `least_squares` is given the residuals.
SOLVERS = {
    "jit": lambda fit, x0, rng: ap.minimize(ap.jit(fit.squares), x0=x0, rng=rng),
    "plain": lambda fit, x0, rng: ap.minimize(fit.squares, x0=x0, rng=rng),
    "BFGS": lambda fit, x0, _: optimize.minimize(fit.squares, x0),
    "least_squares": lambda fit, x0, _: optimize.least_squares(fit.residuals, x0),
    "least_squares, tight": lambda fit, x0, _: optimize.least_squares(
        fit.residuals, x0, x_scale="jac", ftol=1e-15, xtol=1e-15, gtol=1e-15, max_nfev=10_000
    ),
}


def load(folder):
    return [Regression(entry) for entry in json.loads((folder / "nist.json").read_text())]


def score(solver, fits, repeats):
    """A row of the table."""
    missed, ms = [], []
    SOLVERS[solver](fits[0], fits[0].starts[0], 0)  # so that no timing holds an import
    for rng in range(repeats):
        missed.append([])
        for fit in fits:
            for number, x0 in enumerate(fit.starts, 1):
                start = time.perf_counter()
                found = SOLVERS[solver](fit, x0, rng)
                ms.append(1e3 * (time.perf_counter() - start))
                if not fit.is_solved(found.x):
                    missed[-1].append(f"{fit.name} ({number})")
    solved = [2 * len(fits) - len(names) for names in missed]
    ever = sorted(set().union(*missed))
    names = ", ".join(ever) if len(ever) <= 8 else f"{len(ever)} fits"
    return solver, ", ".join(map(str, solved)), float(np.median(ms)), max(ms), names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds nist.json")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--repeats", type=int, default=5, help="how many values of rng")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The models overflow far from their fits.
    fits = load(options.folder)
    print_table(
        ["solver", "solved of 54, for each rng", "median ms", "slowest ms", "ever missed (start)"],
        (score(s, fits, options.repeats if s in ("jit", "plain") else 1) for s in options.solvers),
    )


if __name__ == "__main__":
    main()
