"""Phone trigram models, smoothed by adaptation from a background model of all languages.

Symbol 0 is the utterance start in a history, and the utterance end in a prediction. A *count vector* holds
every bigram, followed by the trigrams of an `NgramSet`. A model's log-likelihood is linear in that vector.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lidrec.io.arpa import SENTENCE_END, SENTENCE_START, ArpaSection
from lidrec.utils.arrays import Indices, Matrix, Vector, component

_ARPA_LOG_ZERO = -99.0


@component
class NgramSet:
    """The n-grams that have a dimension in a count vector."""

    symbol_count: int  # n: the phones and the utterance boundary
    trigram_keys: Indices  # (a * n + b) * n + c for each trigram (a, b, c), sorted

    @classmethod
    def select_most_frequent_ngrams(
        cls, symbol_count: int, counts_by_key: Vector, max_trigram_count: int
    ) -> NgramSet:
        """Select trigrams by `counts_by_key`, which is indexed by the keys of `compute_expected_counts`.

        Trigrams that end an utterance are excluded, so every history keeps probability mass for backoff.
        """
        trigram_counts = counts_by_key[symbol_count**2 :]
        keys = np.flatnonzero(trigram_counts)
        keys = keys[keys % symbol_count > 0]
        keys = keys[np.argsort(-trigram_counts[keys], kind="stable")[:max_trigram_count]]
        return cls(symbol_count, np.sort(keys).astype(np.int32))

    @property
    def bigram_count(self) -> int:
        return self.symbol_count**2

    @property
    def dim(self) -> int:
        return self.bigram_count + len(self.trigram_keys)

    @cached_property
    def _column_by_key(self) -> Indices:
        """Each key's index in a count vector; `dim` for trigrams outside the set."""
        columns = np.full(self.bigram_count + self.symbol_count**3, self.dim, np.int32)
        keys = np.concatenate([np.arange(self.bigram_count), self.bigram_count + self.trigram_keys])
        columns[keys] = np.arange(self.dim)
        return columns

    def build_count_vector(self, keys: Indices, counts: Vector) -> Vector:
        """Convert sparse counts, whose keys may repeat, to a count vector [dim]."""
        return np.bincount(self._column_by_key.take(keys), counts, self.dim + 1)[:-1].astype(np.float32)


class NgramModel(NamedTuple):
    """Probabilities. A trigram outside the set gets its history's backoff weight times its bigram's."""

    ngram_set: NgramSet
    unigrams: Vector  # [symbol_count]
    bigrams: Matrix  # [symbol_count, symbol_count]
    trigrams: Vector  # [trigram count]
    backoff_weights: Vector  # [bigram_count]

    @classmethod
    def create_uniform(cls, ngram_set: NgramSet) -> NgramModel:
        symbol_count = ngram_set.symbol_count
        return cls(
            ngram_set,
            unigrams=np.full(symbol_count, 1 / symbol_count),
            bigrams=np.full((symbol_count, symbol_count), 1 / symbol_count),
            trigrams=np.full(len(ngram_set.trigram_keys), 1 / symbol_count),
            backoff_weights=np.ones(ngram_set.bigram_count),
        )

    def adapt_to_counts(self, count_vector: Vector, relevance_factors: tuple[float, ...]) -> NgramModel:
        """Compute MAP estimates order by order, with `relevance_factors[order - 1]` prior counts per history.

        An order's prior is this model, rescaled by the change of the order below (Kneser, Peters and Klakow,
        1997). Starting from the uniform model, that is plain interpolation with the lower order.
        """
        symbol_count, bigram_count = self.ngram_set.symbol_count, self.ngram_set.bigram_count
        bigram_counts = count_vector[:bigram_count].astype(np.float64).reshape(symbol_count, symbol_count)
        trigram_counts = count_vector[bigram_count:]
        histories = self.ngram_set.trigram_keys // symbol_count
        suffixes = self.ngram_set.trigram_keys % bigram_count

        def sum_by_history(trigram_values: Vector) -> Vector:
            return np.bincount(histories, trigram_values, bigram_count)

        unigrams = bigram_counts.sum(axis=0) + relevance_factors[0] * self.unigrams
        unigrams /= unigrams.sum()

        bigram_prior = self.bigrams * (unigrams / self.unigrams)
        bigrams = bigram_counts + relevance_factors[1] * bigram_prior / bigram_prior.sum(
            axis=1, keepdims=True
        )
        bigrams /= bigrams.sum(axis=1, keepdims=True)

        # "Residual" is a history's mass outside the trigram set.
        suffix_probabilities = bigrams.ravel()[suffixes]
        bigram_residual = 1 - sum_by_history(suffix_probabilities)
        trigram_prior = self.trigrams * suffix_probabilities / self.bigrams.ravel()[suffixes]
        prior_residual = self.backoff_weights * bigram_residual
        prior_scales = relevance_factors[2] / (sum_by_history(trigram_prior) + prior_residual)
        trigrams = trigram_counts + prior_scales[histories] * trigram_prior
        count_residual = np.maximum(bigram_counts.ravel() - sum_by_history(trigram_counts), 0)
        residual = count_residual + prior_scales * prior_residual
        totals = sum_by_history(trigrams) + residual
        backoff_weights = residual / totals / bigram_residual
        return NgramModel(self.ngram_set, unigrams, bigrams, trigrams / totals[histories], backoff_weights)

    def compute_log_weights(self) -> Vector:
        """Return [dim], whose dot product with a count vector is its natural log-likelihood."""
        histories = self.ngram_set.trigram_keys // self.ngram_set.symbol_count
        suffixes = self.ngram_set.trigram_keys % self.ngram_set.bigram_count
        log_bigrams = np.log(self.bigrams).ravel()
        log_backoffs = np.log(self.backoff_weights)
        trigram_weights = np.log(self.trigrams) - log_backoffs[histories] - log_bigrams[suffixes]
        return np.concatenate([log_bigrams + log_backoffs, trigram_weights], dtype=np.float32)


def list_arpa_ngrams(ngram_set: NgramSet, phones: Sequence[str]) -> list[list[str]]:
    """List each order's n-grams as text. The result serves `convert_to_arpa` for all models on the set."""
    first_words, last_words = [SENTENCE_START, *phones], [SENTENCE_END, *phones]
    triples = np.transpose(np.unravel_index(ngram_set.trigram_keys, (ngram_set.symbol_count,) * 3)).tolist()
    return [
        [SENTENCE_START, *last_words],
        [f"{first} {last}" for first in first_words for last in last_words],
        [f"{first_words[a]} {phones[b - 1]} {last_words[c]}" for a, b, c in triples],
    ]


def convert_to_arpa(model: NgramModel, ngrams_by_order: list[list[str]]) -> list[ArpaSection]:
    def convert_to_log10(probabilities: Vector) -> list[float]:
        return list(np.log10(probabilities).ravel().tolist())

    unigrams, bigrams, trigrams = ngrams_by_order
    return [
        ArpaSection(unigrams, [_ARPA_LOG_ZERO, *convert_to_log10(model.unigrams)], [0.0] * len(unigrams)),
        ArpaSection(bigrams, convert_to_log10(model.bigrams), convert_to_log10(model.backoff_weights)),
        ArpaSection(trigrams, convert_to_log10(model.trigrams), []),
    ]


def convert_from_arpa(sections: Sequence[ArpaSection], phones: Sequence[str]) -> NgramModel:
    """Convert a model of order 3 or lower. A phone that it lacks gets its lowest unigram probability."""
    symbol_count = len(phones) + 1
    symbol_by_word = {SENTENCE_START: 0, SENTENCE_END: 0} | {phone: n for n, phone in enumerate(phones, 1)}
    log_probabilities: list[dict[int, float]] = [{}, {}, {}]  # by order and key
    log_backoffs = [np.zeros(symbol_count), np.zeros(symbol_count**2)]
    for order_index, section in enumerate(sections):
        for ngram, log_probability, log_backoff in itertools.zip_longest(*section, fillvalue=0.0):
            words = str(ngram).split()
            if (
                set(words) - symbol_by_word.keys()
                or SENTENCE_START in words[1:]
                or SENTENCE_END in words[:-1]
            ):
                continue
            key = sum(symbol_by_word[word] * symbol_count**n for n, word in enumerate(reversed(words)))
            if words[-1] != SENTENCE_START:
                log_probabilities[order_index][key] = log_probability
            if words[-1] != SENTENCE_END and order_index < len(log_backoffs):
                log_backoffs[order_index][key] = log_backoff

    listed_unigrams, listed_bigrams, listed_trigrams = log_probabilities
    unigram_floor = min(listed_unigrams.values(), default=0)
    unigrams = np.array([listed_unigrams.get(symbol, unigram_floor) for symbol in range(symbol_count)])
    bigrams = log_backoffs[0][:, None] + unigrams
    bigrams.flat[list(listed_bigrams)] = list(listed_bigrams.values())
    trigram_keys = sorted(listed_trigrams)
    trigrams = np.array([listed_trigrams[key] for key in trigram_keys])
    log_arrays = (unigrams, bigrams, trigrams, log_backoffs[1])
    probabilities = (10 ** np.clip(array, _ARPA_LOG_ZERO, -_ARPA_LOG_ZERO) for array in log_arrays)
    return NgramModel(NgramSet(symbol_count, np.array(trigram_keys, np.int32)), *probabilities)
