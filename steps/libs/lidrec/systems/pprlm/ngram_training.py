"""Estimation of the n-gram models from the counts of train and dev, with any speaker fold held out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from lidrec.io.arpa import write_arpa
from lidrec.model_selection.splitter import HOLD_OUT_DEV, HOLD_OUT_NOTHING, HoldOut, SpeakerSplitter
from lidrec.phone_recognition.ngram import NgramModel, NgramSet, convert_to_arpa, list_arpa_ngrams
from lidrec.systems.pprlm.config import PprlmConfig
from lidrec.systems.pprlm.extractor import NgramVectorizer
from lidrec.systems.pprlm.ngram_counts import CountedSet
from lidrec.utils.arrays import Matrix

_BACKGROUND_RELEVANCE_FACTORS = (10.0, 10.0, 30.0)  # by n-gram order
_UNIGRAM_RELEVANCE_SCALE = 5  # times --pprlm.relevance
_OTHER_GROUPS_WEIGHT = 0.2  # of the rest of a language, in the model of one of its speaker groups
_FREQUENCY_FLOOR = 1e-5  # added to each background frequency, so that rare n-grams cannot dominate the SVM


class NgramTrainer:
    """Holds each recognizer's count vectors, summed by set, fold, language and speaker group.

    Args:
        phone_counts: the size of each recognizer's phone set.
        group_by_speaker: group indices by (language, speaker); 0 for any other speaker.
    """

    def __init__(
        self,
        train: CountedSet,
        dev: CountedSet,
        splitter: SpeakerSplitter,
        phone_counts: Sequence[int],
        group_by_speaker: Mapping[tuple[str, str], int],
        config: PprlmConfig,
    ) -> None:
        self._splitter = splitter
        self._config = config
        self._group_by_speaker = group_by_speaker
        self.languages = sorted({segment.language for segment in train.segment_dir.iterate_segments()} - {""})
        self._ngram_sets, version_count = self._select_ngrams(train, phone_counts)
        # By (fold, is_dev): for each recognizer, [language_count, group_count, count vector dim].
        self._sums: dict[tuple[int, bool], list[Matrix]] = {}
        # Augmented copies repeat their original's phone sequence, so together they have its weight.
        self._accumulate_set(train, is_dev=False, weight=1 / version_count)
        self._accumulate_set(dev, is_dev=True, weight=1)

    def _select_ngrams(self, train: CountedSet, phone_counts: Sequence[int]) -> tuple[list[NgramSet], int]:
        """Returns each recognizer's n-gram set, and the number of decoded versions of a training chunk."""
        symbol_counts = [phone_count + 1 for phone_count in phone_counts]
        totals = [np.zeros(symbol_count**2 + symbol_count**3, np.float32) for symbol_count in symbol_counts]
        copy_indices = {0}
        for segment, statistics in train.read_statistics():
            copy_indices.add(segment.copy_index)
            for total, counts in zip(totals, statistics.counts, strict=True):
                np.add.at(total, counts.keys, counts.values.astype(np.float32))
        ngram_sets = [
            NgramSet.select_most_frequent_ngrams(symbol_count, total, self._config.num_trigrams)
            for symbol_count, total in zip(symbol_counts, totals, strict=True)
        ]
        return ngram_sets, len(copy_indices)

    def _accumulate_set(self, counted_set: CountedSet, is_dev: bool, weight: float) -> None:
        shape = (len(self.languages), self._config.groups)
        for segment, statistics in counted_set.read_statistics():
            if not segment.is_uncut_speech or segment.language not in self.languages:
                continue
            key = (segment.fold, is_dev)
            if key not in self._sums:
                self._sums[key] = [np.zeros((*shape, ngrams.dim), np.float32) for ngrams in self._ngram_sets]
            language_index = self.languages.index(segment.language)
            group = self._group_by_speaker.get((segment.language, segment.speaker), 0)
            for sums, ngram_set, counts in zip(
                self._sums[key], self._ngram_sets, statistics.counts, strict=True
            ):
                sums[language_index, group] += weight * ngram_set.build_count_vector(
                    counts.keys, counts.values
                )

    def _sum_counts(self, recognizer_index: int, hold_out: HoldOut) -> Matrix:
        """Returns [language_count, group_count, count vector dim]."""
        folds, is_dev = (np.array(column) for column in zip(*self._sums, strict=True))
        is_training = self._splitter.get_training_mask(folds, is_dev, hold_out)
        if not self._splitter.is_cross_validated and hold_out != HOLD_OUT_NOTHING:
            is_training &= ~is_dev  # train's vectors then come from the same data as dev's
        terms = [sums[recognizer_index] for sums in self._sums.values()]
        return sum((terms[index] for index in np.flatnonzero(is_training)), np.zeros_like(terms[0]))

    def _estimate_models(self, recognizer_index: int, hold_out: HoldOut) -> Iterator[NgramModel]:
        """Yield each language's model, followed by those of its groups if there are several."""
        counts = self._sum_counts(recognizer_index, hold_out)
        uniform = NgramModel.create_uniform(self._ngram_sets[recognizer_index])
        background = uniform.adapt_to_counts(counts.sum(axis=(0, 1)), _BACKGROUND_RELEVANCE_FACTORS)
        relevance = self._config.relevance
        relevance_factors = (_UNIGRAM_RELEVANCE_SCALE * relevance, relevance, relevance)
        for counts_by_group in counts:
            language_counts = counts_by_group.sum(axis=0)
            yield background.adapt_to_counts(language_counts, relevance_factors)
            if len(counts_by_group) > 1:
                for group_counts in counts_by_group:
                    other_counts = _OTHER_GROUPS_WEIGHT * (language_counts - group_counts)
                    yield background.adapt_to_counts(group_counts + other_counts, relevance_factors)

    def _build_vectorizer(self, recognizer_index: int, hold_out: HoldOut) -> NgramVectorizer:
        ngram_set = self._ngram_sets[recognizer_index]
        models = self._estimate_models(recognizer_index, hold_out)
        log_weights = np.column_stack([model.compute_log_weights() for model in models])
        mean_log_weights = log_weights.mean(axis=1, keepdims=True)
        train_counts = self._sum_counts(recognizer_index, HOLD_OUT_DEV).sum(axis=(0, 1))
        svm_ngram_indices = np.sort(np.argsort(-train_counts, kind="stable")[: self._config.svm_ngrams])
        phone_total = max(train_counts[: ngram_set.bigram_count].sum(), 1)
        return NgramVectorizer(
            ngram_set=ngram_set,
            log_weights=np.hstack([log_weights - mean_log_weights, mean_log_weights]),
            svm_ngram_indices=svm_ngram_indices,
            background_frequencies=train_counts[svm_ngram_indices] / phone_total + _FREQUENCY_FLOOR,
            frequency_exponent=self._config.svm_power,
        )

    def build_vectorizers(self, hold_out: HoldOut) -> tuple[NgramVectorizer, ...]:
        """Estimate every recognizer's n-gram models without `hold_out`."""
        return tuple(self._build_vectorizer(index, hold_out) for index in range(len(self._ngram_sets)))

    def write_arpa_files(
        self, recognizer_index: int, hold_out: HoldOut, phones: Sequence[str], directory: Path
    ) -> None:
        """Write one recognizer's models as LANGUAGE.arpa and LANGUAGE.groupN.arpa."""
        suffixes = [""]
        if self._config.groups > 1:
            suffixes += [f".group{group + 1}" for group in range(self._config.groups)]
        names = [quote(language, safe="") + suffix for language in self.languages for suffix in suffixes]
        ngrams_by_order = list_arpa_ngrams(self._ngram_sets[recognizer_index], phones)
        directory.mkdir(parents=True)
        for name, model in zip(names, self._estimate_models(recognizer_index, hold_out), strict=True):
            write_arpa(directory / f"{name}.arpa", convert_to_arpa(model, ngrams_by_order))
