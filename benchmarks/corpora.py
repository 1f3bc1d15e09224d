"""The corpora of the model benchmarks, and the one function that scores every library's topics."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import sparse

FILES = {"NIPS": "nips.npz", "Reuters": "reuters21578.npz"}


def command_line(description, peers, cases=FILES):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder with " + " and ".join(FILES.values()))
    parser.add_argument("--case", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--peer", nargs="+", choices=peers, default=list(peers))
    parser.add_argument("--threads", type=int, default=2)
    return parser.parse_args()


def corpora(options):
    """Each corpus's name and counts."""
    if options.data is None:
        yield "generated", generate()[0]
        return
    for name in options.case:
        yield name, load(options.data / FILES[name])


def load(path):
    return sparse.csr_array(sparse.load_npz(path), dtype=np.float32)


def generate(n_documents=4000, n_terms=4000, n_topics=40, length=100):
    """Counts drawn from planted topics, and each document's main topic."""
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(n_terms, 0.02), n_topics)
    weights = rng.dirichlet(np.full(n_topics, 0.05), n_documents)
    counts = rng.poisson(length * weights @ topics)
    return sparse.csr_array(counts, dtype=np.float32), weights.argmax(axis=1)


def split(counts):
    """Every tenth document is for testing. Terms that training never sees are dropped."""
    counts = counts[counts.sum(axis=1) > 0]
    is_test = np.arange(counts.shape[0]) % 10 == 9
    counts = counts[:, counts[~is_test].sum(axis=0) > 0].sorted_indices()
    return counts[~is_test], counts[is_test]


def perplexity(topics, test, prior=0.1, iterations=50):
    """Fit each document's weights on every other token, in order of term, and score the rest."""
    by_term = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T, np.float64)
    log_likelihood = n_tokens = 0
    for start, stop in zip(test.indptr, test.indptr[1:], strict=False):
        tokens = np.repeat(test.indices[start:stop], test.data[start:stop].astype(int))
        seen, held_out = by_term[tokens[::2]], by_term[tokens[1::2]]
        weights = np.ones(len(topics))
        for _ in range(iterations):
            weights = prior + weights * (1 / (seen @ weights) @ seen)
        log_likelihood += np.log(held_out @ weights / weights.sum()).sum()
        n_tokens += len(held_out)
    return float(np.exp(-log_likelihood / n_tokens))


def clocked(run, *args):
    """What `run(*args)` returns, and the seconds that it took."""
    start = time.perf_counter()
    return run(*args), time.perf_counter() - start


def race(run, is_good_enough):
    """The rows of `run(max_iter)` with the fewest passes that reach the goal, and by default.

    `run` gives the passes made, the quality and the seconds.
    """
    default = run(None)
    for passes in np.unique(np.geomspace(1, default[0], 16).round().astype(int)).tolist():
        if is_good_enough((row := run(passes))[1]):
            yield "to the goal", *row
            break
    yield "by default", *default
