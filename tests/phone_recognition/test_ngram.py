"""Phone n-gram models, and their ARPA form."""

import itertools

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.io.arpa import parse_arpa, read_arpa, write_arpa
from lidrec.io.kaldi_lattice import Lattice
from lidrec.phone_recognition.lattice import compute_expected_counts
from lidrec.phone_recognition.ngram import (
    NgramModel,
    NgramSet,
    convert_from_arpa,
    convert_to_arpa,
    list_arpa_ngrams,
)

PHONES = ["<sil>", "a", "ʃ", "tʲ"]
SYMBOL_COUNT = len(PHONES) + 1
SPARSE_ARPA = """Made by another tool.

\\data\\
ngram  1 = 6
ngram 2=3
ngram 3=1

\\1-grams:
-99 <s> -0.3
-0.9 </s>
-0.5 <sil>  -0.1
-0.6 a -0.2
-1.5e0 ʃ
-2 tʲ 0.1

\\2-grams:
-0.1 <s> a -0.4
-0.2 a a -0.25
-0.3 a </s>

\\3-grams:
-0.05 a a </s>
\\end\\
"""


def count_ngrams(labels):
    lattice = Lattice.from_single_path(np.array(labels), np.ones(len(labels)))
    return compute_expected_counts(lattice, SYMBOL_COUNT, 1, 0)


def make_random_model(seed, max_trigram_count=30):
    rng = np.random.default_rng(seed)
    utterance_counts = [count_ngrams(rng.choice(4, 12, p=[0.1, 0.5, 0.35, 0.05]) + 1) for _ in range(20)]
    keys, counts = (np.concatenate(arrays) for arrays in zip(*utterance_counts, strict=True))
    counts_by_key = np.bincount(keys, counts, SYMBOL_COUNT**2 + SYMBOL_COUNT**3)
    ngram_set = NgramSet.select_most_frequent_ngrams(SYMBOL_COUNT, counts_by_key, max_trigram_count)
    background_counts = ngram_set.build_count_vector(keys, counts)
    background = NgramModel.create_uniform(ngram_set).adapt_to_counts(background_counts, (2, 3, 4))
    # Counts as pruning leaves them, or none at all.
    scales = rng.uniform(0.5, 1, ngram_set.dim) * (seed % 3)
    return background.adapt_to_counts(scales * ngram_set.build_count_vector(*utterance_counts[0]), (5, 2, 1))


def compute_arpa_log10(sections, words):
    """log10 P(last word | the others), by the backoff rule."""
    section, ngram = sections[len(words) - 1], " ".join(words)
    if ngram in section.ngrams:
        return section.log_probabilities[section.ngrams.index(ngram)]
    lower, history = sections[len(words) - 2], " ".join(words[:-1])
    backoff = lower.backoff_weights[lower.ngrams.index(history)] if history in lower.ngrams else 0
    return backoff + compute_arpa_log10(sections, words[1:])


def compute_arpa_log_likelihood(sections, labels):
    words = ["<s>", *(PHONES[label - 1] for label in labels), "</s>"]
    ngrams = (words[max(end - len(sections), 0) : end] for end in range(2, len(words) + 1))
    return np.log(10) * sum(compute_arpa_log10(sections, ngram) for ngram in ngrams)


def score_labels(model, labels):
    return model.ngram_set.build_count_vector(*count_ngrams(labels)) @ model.compute_log_weights()


def write_and_read_arpa(model, path):
    write_arpa(path, convert_to_arpa(model, list_arpa_ngrams(model.ngram_set, PHONES)))
    return read_arpa(path)


@pytest.mark.parametrize("seed, max_trigram_count", [(0, 30), (1, 30), (2, 1000), (4, 0)])
def test_probabilities_of_every_history_sum_to_one(tmp_path, seed, max_trigram_count):
    sections = write_and_read_arpa(make_random_model(seed, max_trigram_count), tmp_path / "lm.arpa")
    first_words = ["<s>", *PHONES]
    for history in [(), *zip(first_words), *itertools.product(first_words, PHONES)]:
        total = sum(10 ** compute_arpa_log10(sections, [*history, word]) for word in [*PHONES, "</s>"])
        assert total == pytest.approx(1, abs=1e-4), history


@pytest.mark.parametrize("seed", range(4))
def test_score_equals_arpa_log_likelihood(tmp_path, seed):
    model, labels = make_random_model(seed), np.random.default_rng(seed).integers(1, SYMBOL_COUNT, 15)
    sections = write_and_read_arpa(model, tmp_path / "lm.arpa")
    expected = pytest.approx(compute_arpa_log_likelihood(sections, labels), abs=1e-3)
    assert score_labels(model, labels) == expected
    assert score_labels(convert_from_arpa(sections, PHONES), labels) == expected


def test_adaptation_moves_toward_the_counts():
    model, labels = make_random_model(0), [4, 1, 4, 4, 1, 4]
    counts = model.ngram_set.build_count_vector(*count_ngrams(labels))
    scores = [
        score_labels(model.adapt_to_counts(counts, (relevance,) * 3), labels) for relevance in (1e9, 10, 1)
    ]
    assert scores[0] == pytest.approx(score_labels(model, labels), abs=1e-4)
    assert scores[0] < scores[1] < scores[2]


def test_arpa2fst_accepts_the_model(tmp_path, kaldi):
    write_and_read_arpa(make_random_model(1), tmp_path / "lm.arpa")
    kaldi("arpa2fst", tmp_path / "lm.arpa", tmp_path / "G.fst")
    fst_text = kaldi("fstprint", tmp_path / "G.fst").decode()
    assert all(phone in fst_text for phone in PHONES)


def test_sparse_arpa_model_backs_off():
    sections = parse_arpa(SPARSE_ARPA.replace("\n", "\r\n"), "lm")
    model = convert_from_arpa(sections, PHONES)
    for labels in [2, 2], [2, 3, 4, 1, 2], [1]:
        assert score_labels(model, labels) == pytest.approx(
            compute_arpa_log_likelihood(sections, labels), abs=1e-4
        )


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("\\data\\", "", "no .data"),
        ("2=3", "2=99999999999", "claims more than"),
        ("2=3", "2=4", "claims 4 2-grams"),
        ("ngram 2=3\n", "", "order 2"),
        ("\\end\\", "", "truncated"),
        ("-0.9 ", "nan ", "not a 1-gram"),
        ("-0.3 a </s>", "-0.3 a", "not a 2-gram"),
    ],
)
def test_invalid_arpa_file_is_rejected(old, new, cause):
    with pytest.raises(LidrecError, match=f"^lm: .*{cause}"):
        parse_arpa(SPARSE_ARPA.replace(old, new), "lm")
