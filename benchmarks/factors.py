"""NMF with 64 components: the time of `fit_transform` to within 0.1% of the peer's final error."""

import warnings

import numpy as np
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from adamplus_native import models
from benchmarks.corpora import clocked, command_line, corpora, race
from benchmarks.timing import print_table

N_COMPONENTS = 64
PEERS = {"NMF": decomposition.NMF, "MiniBatchNMF": decomposition.MiniBatchNMF}


def measure(model, X):
    """The passes, the Frobenius norm of the error, and the seconds."""
    weights, seconds = clocked(model.fit_transform, X)
    W, H, X = (array.astype(np.float64) for array in (weights, model.components_, X))
    squares = X.data @ X.data - np.vdot(W, 2 * X @ H.T - W @ (H @ H.T))
    return model.n_iter_, squares**0.5, seconds


def rows(X, options):
    """The first peer sets the goal."""
    goal = None
    for name in options.peer:
        passes, error, seconds = measure(PEERS[name](N_COMPONENTS, random_state=0), X)
        goal = goal or (error, seconds)
        yield f"scikit-learn's `{name}`", passes, f"{error:,.1f}", seconds, goal[1] / seconds

    def run(passes):
        model = models.NMF(N_COMPONENTS, max_iter=passes, random_state=0, n_jobs=options.threads)
        return measure(model, X)

    for label, passes, error, seconds in race(run, lambda error: error <= 1.001 * goal[0]):
        yield f"`NMF`, {label}", passes, f"{error:,.1f}", seconds, goal[1] / seconds


if __name__ == "__main__":
    options = command_line(__doc__, PEERS)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(options.threads):
        for name, counts in corpora(options):
            print_table([name, "passes", "error", "seconds", "speed-up"], rows(counts, options))
