"""The PPRLM extractor: frames to lattices, lattices to n-gram counts, and counts to one vector.

The vector is the score vector (the paper's DLCSV), followed by the features of the n-gram SVM.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.kaldi_lattice import Lattice
from lidrec.phone_recognition.acoustic_model import expand_frames
from lidrec.phone_recognition.decoder import SearchOptions
from lidrec.phone_recognition.dnn import PhoneDnn
from lidrec.phone_recognition.lattice import compute_expected_counts, find_best_path
from lidrec.phone_recognition.ngram import NgramSet
from lidrec.phone_recognition.recognizer import PhoneRecognizer
from lidrec.systems.parts import FRAMES_TABLE, implements_extractor
from lidrec.utils.arrays import Indices, Mask, Matrix, Vector, component

FRAMES_PER_SECOND = 100

_MIN_COUNT = 0.01  # of an n-gram in a chunk
_MIN_KEYS_TO_MERGE = 2**16


def upsample_frames(frames: Matrix, frame_shift_seconds: float) -> Matrix:
    """Repeat `frames` up to FRAMES_PER_SECOND, because a phone lasts at least three frames."""
    repeat_count = round(frame_shift_seconds * FRAMES_PER_SECOND)
    return np.repeat(frames, repeat_count, axis=0) if repeat_count > 1 else frames


@component
class ParallelRecognizers:
    """Phone recognizers that decode the same frames."""

    names: tuple[str, ...]
    recognizers: tuple[PhoneRecognizer, ...]
    frame_shift_seconds: float  # of the front end
    prior_weight: float  # of the phone unigram
    beam: float
    dnn: PhoneDnn | None = None
    hybrid_names: tuple[str, ...] = ()  # by output layer of `dnn`: the recognizer whose GMMs it replaces
    frame_step: int = 1  # the acoustic models score one in this many frames
    keeps_alternative_starts: bool = False

    @property
    def search_options(self) -> SearchOptions:
        return SearchOptions(float(self.beam), self.frame_step, self.keeps_alternative_starts)

    def decode_lattices(self, frames: Matrix) -> Iterator[Lattice]:
        """Yield each recognizer's lattice of `frames` [frame_count, dim]."""
        frames = upsample_frames(frames, self.frame_shift_seconds)
        scored_indices = self.frame_step * np.arange(len(frames) // self.frame_step) + self.frame_step // 2
        expanded_frames = expand_frames(frames[scored_indices])
        hidden_outputs = self.dnn.compute_hidden_outputs(frames, scored_indices) if self.dnn else frames
        for name, recognizer in zip(self.names, self.recognizers, strict=True):
            if self.dnn and name in self.hybrid_names:
                log_likelihoods = self.dnn.compute_log_likelihoods(
                    hidden_outputs, self.hybrid_names.index(name)
                )
            else:
                log_likelihoods = recognizer.acoustic_model.compute_log_likelihoods(expanded_frames)
            yield recognizer.decode_lattice(log_likelihoods, self.prior_weight, self.search_options)


@dataclass(frozen=True)
class ExpectedCounts:
    """One recognizer's sparse n-gram counts, with the keys of `compute_expected_counts`. Keys may repeat."""

    keys: Indices
    values: Vector
    path_totals: Vector  # [2]: the best path's acoustic log-likelihood and frame count

    def __add__(self, other: ExpectedCounts) -> ExpectedCounts:
        keys = np.concatenate([self.keys, other.keys])
        values = np.concatenate([self.values, other.values])
        # Merging repeated keys whenever the length passes a power of two bounds the size of a long sum.
        if len(keys).bit_length() > max(len(self.keys), _MIN_KEYS_TO_MERGE).bit_length():
            totals = np.bincount(keys, values)
            keys = np.flatnonzero(totals).astype(np.int32)
            values = totals[keys].astype(np.float32)
        return ExpectedCounts(keys, values, self.path_totals + other.path_totals)

    def compute_relative_frequencies(self, ngram_set: NgramSet) -> Vector:
        """Return the count vector [ngram_set.dim], divided by the expected number of phones."""
        count_vector = ngram_set.build_count_vector(self.keys, self.values)
        return count_vector / max(float(count_vector[: ngram_set.bigram_count].sum()), 1.0)


@dataclass(frozen=True)
class PhonotacticStatistics:
    counts: tuple[ExpectedCounts, ...]  # by recognizer

    def __add__(self, other: PhonotacticStatistics) -> PhonotacticStatistics:
        return PhonotacticStatistics(tuple(a + b for a, b in zip(self.counts, other.counts, strict=True)))


@component
class NgramCounter:
    acoustic_scale: float
    use_best_path: bool

    def count_ngrams(
        self, lattice: Lattice, phone_count: int, arc_mask: Mask | None = None
    ) -> ExpectedCounts:
        """Count the n-grams of `lattice`, or those around the arcs in `arc_mask`.

        Counts are rounded to float16, as on disk, so that inference gives the recipe's scores.
        """
        best_path = find_best_path(lattice, self.acoustic_scale)
        keys, values = compute_expected_counts(
            best_path if self.use_best_path else lattice,
            phone_count + 1,
            self.acoustic_scale,
            _MIN_COUNT,
            arc_mask,
        )
        path_totals = np.array([-best_path.costs[:, 1].sum(dtype=np.float64), best_path.frame_counts.sum()])
        return ExpectedCounts(keys, values.astype(np.float16), path_totals)


@component
class NgramVectorizer:
    """Converts one recognizer's counts to its blocks of the extractor's vector."""

    ngram_set: NgramSet
    log_weights: Matrix  # [ngram_set.dim, model_count + 1]: each model's minus their mean, then that mean
    svm_ngram_indices: Indices  # into a count vector
    background_frequencies: Vector  # of those n-grams, over all languages
    frequency_exponent: float

    def compute_scores(self, counts: ExpectedCounts) -> Vector:
        """Return [model_count + 1]: log-likelihoods per phone, in the form of `log_weights`."""
        frequencies = counts.compute_relative_frequencies(self.ngram_set)
        seen_indices = np.flatnonzero(frequencies > 0)
        return frequencies[seen_indices] @ self.log_weights.take(seen_indices, axis=0)

    def compute_tfllr(self, counts: ExpectedCounts) -> Vector:
        """Return the TF-LLR features p / sqrt(p_all) of Campbell et al. (2007).

        The ratio p / p_all is raised to `frequency_exponent`, which attenuates bursts of one n-gram.
        """
        frequencies = counts.compute_relative_frequencies(self.ngram_set)[self.svm_ngram_indices]
        ratios = frequencies / self.background_frequencies
        return np.sqrt(self.background_frequencies) * ratios**self.frequency_exponent


@implements_extractor
@component
class PprlmExtractor:
    recognizers: ParallelRecognizers | None  # None: the lattices were imported
    counter: NgramCounter
    vectorizers: tuple[NgramVectorizer, ...]  # by recognizer
    use_acoustic_scores: bool

    input_table = FRAMES_TABLE

    def _get_recognizers(self) -> ParallelRecognizers:
        if self.recognizers is None:
            raise LidrecError("This PPRLM system was trained on imported lattices, and cannot decode audio.")
        return self.recognizers

    @cached_property
    def statistics_key(self) -> str:
        parallel = self._get_recognizers()
        means = b"".join(recognizer.acoustic_model.means.tobytes() for recognizer in parallel.recognizers)
        parameters = (parallel.prior_weight, parallel.search_options, vars(self.counter))
        return f"ngrams {hashlib.sha1(means).hexdigest()} {parameters}"

    def accumulate_statistics(self, frames: Matrix) -> PhonotacticStatistics:
        """Decode one chunk's `frames` [frame_count, dim], and count the n-grams."""
        parallel = self._get_recognizers()
        counts = [
            self.counter.count_ngrams(lattice, len(recognizer.phones))
            for lattice, recognizer in zip(
                parallel.decode_lattices(frames), parallel.recognizers, strict=True
            )
        ]
        return PhonotacticStatistics(tuple(counts))

    def compute_scores(self, statistics: PhonotacticStatistics) -> Vector:
        """Return the score vector, which `ScoreVectorLayout` describes."""
        blocks = list(map(NgramVectorizer.compute_scores, self.vectorizers, statistics.counts, strict=True))
        if self.use_acoustic_scores:
            log_likelihoods, frame_counts = np.transpose([counts.path_totals for counts in statistics.counts])
            acoustic_scores = log_likelihoods / np.maximum(frame_counts, 1)
            blocks.append(acoustic_scores - acoustic_scores.mean())
        return np.concatenate(blocks, dtype=np.float32)

    def compute_tfllr(self, statistics: PhonotacticStatistics) -> Vector:
        """Return the features of the n-gram SVM."""
        blocks = list(map(NgramVectorizer.compute_tfllr, self.vectorizers, statistics.counts, strict=True))
        return np.concatenate(blocks, dtype=np.float32)

    def extract_vector(self, statistics: PhonotacticStatistics) -> Vector:
        return np.concatenate([self.compute_scores(statistics), self.compute_tfllr(statistics)])


@component
class ScoreSumBackend:
    """An untrained back end: a language's score is the sum of its n-gram models' scores."""

    columns_by_language: Indices  # [language_count, models per language]

    def decision_function(self, vectors: Matrix) -> Matrix:
        return vectors[:, self.columns_by_language].sum(axis=2)
