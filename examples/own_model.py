"""A model of one's own: k-means, learned in batch and online by a change of updater alone."""

import numpy as np

from adamplus_native.updaters import BatchNorm, IncNorm, Learner


class KMeans:
    def __init__(self, centres):
        self.weights = centres.copy()

    def evaluate(self, batch):
        """The loss, then each centre's sum of points over its count of them."""
        distances = ((batch[:, None] - self.weights) ** 2).sum(axis=2)
        members = np.eye(len(self.weights))[distances.argmin(axis=1)].T
        return distances.min(axis=1).mean(), members @ batch, members.sum(axis=1, keepdims=True)


rng = np.random.default_rng(0)
points = rng.choice([[0, 0], [5, 0], [0, 5]], 10_000) + rng.normal(size=(10_000, 2))
for updater in BatchNorm(), IncNorm():
    learner = Learner(KMeans(points[:3]), updater, rng=0).fit(points, passes=5)
    print(updater, "loss by pass:", np.round(learner.history, 2))
    print(learner.model.weights.round(1))
