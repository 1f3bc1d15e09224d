"""The topics of Reuters' stories: the time to the test accuracy of `SGDClassifier`.

Each accuracy and time is the median over five seeds.
"""

import functools

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import SGDClassifier

from adamplus_native.models import GLMClassifier
from benchmarks.corpora import FILES, clocked, command_line, generate, load, race
from benchmarks.timing import print_table

LOSSES = ["hinge", "log_loss"]


def stories(folder, features):
    """The training pair and the test pair: the ModApte split of the stories with one topic."""
    if folder is None:
        X, y = generate()
        part = 1 + (np.arange(len(y)) % 4 == 3)
    else:
        X = load(folder / FILES["Reuters"])
        y, part = (np.load(folder / f"reuters21578_{name}.npy") for name in ("labels", "split"))
    train, test = ((part == number) & (y >= 0) for number in (1, 2))
    if features == "tf-idf":
        X = TfidfTransformer().fit(X[train]).transform(X)
    return (X[train], y[train]), (X[test], y[test])


def rows(train, test, options):
    """The first peer sets the goal."""

    def measure(kind, max_iter):
        runs = []
        for seed in range(5):
            model = kind(max_iter=max_iter, random_state=seed, n_jobs=options.threads)
            _, seconds = clocked(model.fit, *train)
            runs.append((model.n_iter_, model.score(*test), seconds))
        passes, accuracy, seconds = np.median(runs, axis=0).tolist()
        return int(passes), accuracy, seconds

    goal = None
    for loss in options.peer:
        passes, accuracy, seconds = measure(functools.partial(SGDClassifier, loss), 1000)
        goal = goal or (accuracy, seconds)
        yield f"`SGDClassifier`, {loss}", passes, f"{accuracy:.1%}", seconds, goal[1] / seconds
    ours = race(functools.partial(measure, GLMClassifier), lambda accuracy: accuracy >= goal[0])
    for label, passes, accuracy, seconds in ours:
        yield f"`GLMClassifier`, {label}", passes, f"{accuracy:.1%}", seconds, goal[1] / seconds


if __name__ == "__main__":
    options = command_line(__doc__, LOSSES, ["counts", "tf-idf"])
    for features in options.case:
        header = [features, "passes", "accuracy", "seconds", "speed-up"]
        print_table(header, rows(*stories(options.data, features), options))
