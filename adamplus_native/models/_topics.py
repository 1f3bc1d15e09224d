"""Latent Dirichlet allocation as models for `Learner`: by EM, and by Gibbs sampling."""

from typing import Any

import numpy as np
from scipy import sparse

from _adamplus_native import models as kernels

from .._typing import Reals
from ._base import NativeModel
from ._products import empty, over_columns, over_rows, padded, rows_of, scatter, zeros

# The most EM iterations for a document, and the share of its longest move that counts as none.
# Topics that overlap need many, and others stop after a few.
_LEARNING, _FINAL = (30, 0.2), (200, 1e-4)
# After the first draw. Further sweeps give no better topics.
_GIBBS_SWEEPS = 1
# A larger count is drawn as this many heavier tokens, which bounds time and memory.
_MOST_TOKENS_PER_ENTRY = 64


class Topics(NativeModel):
    """Online EM. The numerator is each topic's expected count of each term, plus the prior.

    `weights` has a row per topic, which sums to 1, and then rows of zeros that fill the vectors.
    """

    def __init__(
        self,
        n_topics: int,
        n_terms: int,
        doc_prior: float,
        term_prior: float,
        rng: np.random.Generator,
    ) -> None:
        self.n_topics, self.term_prior, self.rng, self.n_tokens = n_topics, term_prior, rng, 0.0
        self.is_topic = (np.arange(padded(n_topics)) < n_topics).astype(np.float32)
        self.doc_prior = doc_prior * self.is_topic
        topics = zeros(n_terms, padded(n_topics))
        # Uneven topics draw apart in fewer passes than nearly uniform ones.
        topics[:, :n_topics] = rng.standard_exponential((n_terms, n_topics), np.float32)
        topics[:, :n_topics] /= topics[:, :n_topics].sum(axis=0, dtype=np.float64)
        self.weights = topics.T

    def infer(
        self, batch: Any, counts: Reals, threads: int, effort: tuple[int, float] = _FINAL
    ) -> tuple[Reals, Reals]:
        """Each document's weights given `counts`, and the likelihood of each entry of `batch`."""
        n, topics = batch.shape[0], self.weights.T
        mixtures, likelihood = empty(n, topics.shape[1]), np.empty(batch.nnz, np.float32)
        over_rows(
            kernels.infer,
            *(rows_of(batch, counts), topics, self.doc_prior, *effort),
            *(mixtures, likelihood),
            n=n,
            work=2 * (batch.nnz + n) * topics.shape[1] * effort[0],
            threads=threads,
        )
        return mixtures, likelihood

    def evaluate(self, batch: Any) -> tuple[float, Reals, Reals]:
        n_tokens = float(batch.data.sum())
        self.n_tokens += self.is_new_data * n_tokens
        mixtures, likelihood = self.infer(batch, batch.data, self.threads, _LEARNING)
        counts, log_likelihood = self._assign(batch, mixtures, likelihood)
        # The batch brings its share of the prior, so that a pass brings all of it once.
        prior = self.term_prior * n_tokens / (self.n_tokens or 1) * self.is_topic
        totals = kernels.smooth(counts, self.weights.T, prior)
        loss = -log_likelihood / (n_tokens or 1)
        return loss, counts.T, totals.astype(np.float32)[:, None]

    def _assign(self, batch: Any, mixtures: Reals, likelihood: Reals) -> tuple[Reals, float]:
        """Each topic's expected count of each term, over its probability of that term.

        Also the log-likelihood of the tokens, each given the rest of its document.
        """
        topics, sums = self.weights.T, zeros(*self.weights.T.shape)
        over_columns(
            kernels.add_left_out,
            *(rows_of(batch), topics, self.doc_prior, mixtures, likelihood, sums),
            batch=batch,
            work=4 * batch.nnz * topics.shape[1],
            threads=self.threads,
        )
        return sums, float(batch.data @ np.log(likelihood))


class SampledTopics(Topics):
    """Draws a topic for each token, with the document's weights summed out.

    A token then counts by its probabilities given the other tokens' draws, and not by its own
    draw. That has the same mean, and its noise does not lock a rare term into one topic.
    """

    def _assign(self, batch: Any, mixtures: Reals, likelihood: Reals) -> tuple[Reals, float]:
        topics, tokens = self.weights.T, _tokens(batch)
        assigned, likelihood = np.empty(tokens.nnz, np.int32), np.empty(tokens.nnz, np.float32)
        seed = int(self.rng.integers(2**63))
        over_rows(
            kernels.sample,
            *(rows_of(tokens), topics, self.doc_prior, _GIBBS_SWEEPS, seed),
            *(mixtures, assigned, likelihood),
            n=batch.shape[0],
            work=8 * tokens.nnz * topics.shape[1] * (1 + _GIBBS_SWEEPS),
            threads=self.threads,
        )
        ratios = tokens.data / likelihood
        sums = scatter(tokens, ratios, mixtures, self.threads)
        kernels.subtract_at(sums, rows_of(tokens, ratios * np.minimum(tokens.data, 1)), assigned)
        others = (mixtures.sum(axis=1) - 1).clip(self.doc_prior.sum())
        likelihood /= others.repeat(np.diff(tokens.indptr))
        return sums, float(tokens.data @ np.log(likelihood))


def _tokens(batch: Any) -> Any:
    """An entry for each token. A fractional count is shared among the next whole number of them."""
    repeats = np.minimum(np.ceil(batch.data), _MOST_TOKENS_PER_ENTRY)
    shares = batch.data / np.maximum(repeats, 1)
    repeats = repeats.astype(np.intp)
    starts = np.concatenate([[0], np.cumsum(repeats)])[batch.indptr]
    return sparse.csr_array(
        (shares.repeat(repeats), batch.indices.repeat(repeats), starts), shape=batch.shape
    )
