"""Topic models with 64 topics: the time to the held-out perplexity that tomotopy reaches."""

import functools

import numpy as np
from threadpoolctl import threadpool_limits

from adamplus_native import models
from benchmarks.corpora import clocked, command_line, corpora, perplexity, race, split
from benchmarks.timing import print_table

N_TOPICS = 64


def tomotopy(train, threads):
    """100 iterations. Loading the documents is not timed."""
    import tomotopy

    model = tomotopy.LDAModel(k=N_TOPICS, seed=0)
    for row in train:
        model.add_doc(np.repeat(row.indices, row.data.astype(int)).astype(str).tolist())
    model.train(0, workers=threads)
    _, seconds = clocked(lambda: model.train(100, workers=threads))
    topics = np.empty((N_TOPICS, train.shape[1]))
    topics[:, list(map(int, model.used_vocabs))] = [
        model.get_topic_word_dist(k) for k in range(N_TOPICS)
    ]
    return topics, seconds


def scikit_learn(train, threads):
    """Its default 10 passes."""
    from sklearn.decomposition import LatentDirichletAllocation

    model = LatentDirichletAllocation(N_TOPICS, random_state=0, n_jobs=threads)
    _, seconds = clocked(model.fit, train)
    return model.components_, seconds


def gensim(train, threads):
    """5 passes of `LdaMulticore`, on documents that are converted beforehand."""
    from gensim.models import LdaMulticore

    documents = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in train]
    options = {"workers": threads, "passes": 5, "eval_every": None, "random_state": 0}
    with threadpool_limits(1):  # its workers are processes
        model, seconds = clocked(lambda: LdaMulticore(documents, N_TOPICS, **options))
    return model.get_topics(), seconds


PEERS = {"tomotopy": tomotopy, "scikit-learn": scikit_learn, "gensim": gensim}


def rows(train, test, options):
    """The first peer sets the goal."""
    goal = None
    for name in options.peer:
        topics, seconds = PEERS[name](train, options.threads)
        score = perplexity(topics, test)
        goal = goal or (score, seconds)
        yield name, "", round(score), seconds, goal[1] / seconds

    def run(kind, passes):
        model = kind(N_TOPICS, max_iter=passes, random_state=0, n_jobs=options.threads)
        _, seconds = clocked(model.fit, train)
        return model.n_iter_, perplexity(model.components_, test), seconds

    for kind in models.LDA, models.GibbsLDA:
        rows = race(functools.partial(run, kind), lambda score: score <= goal[0])
        for label, passes, score, seconds in rows:
            yield f"`{kind.__name__}`, {label}", passes, round(score), seconds, goal[1] / seconds


if __name__ == "__main__":
    options = command_line(__doc__, PEERS)
    for name, counts in corpora(options):
        header = [name, "passes", "perplexity", "seconds", "speed-up"]
        print_table(header, rows(*split(counts), options))
