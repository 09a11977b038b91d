"""The choice of recognizers and of their training data."""

from types import SimpleNamespace

import pytest

from lidrec.phone_recognition.training import NO_FOLD, VALIDATION_FOLD
from lidrec.systems.pprlm import training_plan
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.dnn_training import select_hybrid_sets
from lidrec.systems.pprlm.training_plan import (
    RecognizerTrainingSet,
    convert_to_triphone_set,
    create_training_set,
    create_transcribed_sets,
    select_language_groups,
)
from lidrec.systems.pprlm.transcripts import TrainingUtterance


def make_utterances(prefix, folds=(NO_FOLD,)):
    """200 utterances of 5 s by 40 speakers."""
    return [
        TrainingUtterance(
            [f"{prefix}{n}"], 5, 0, f"{prefix}{n % 40}", folds[n % 40 % len(folds)], ["<sil>", "a"]
        )
        for n in range(200)
    ]


@pytest.mark.parametrize(
    "minutes, recognizer_count, existing, expected",
    [
        ({}, 6, {}, {}),
        ({"a": 0.5}, 6, {}, {}),
        ({"a": 5}, 6, {}, {"a": "a"}),
        ({"a": 50}, 6, {}, {"a": "a"}),
        ({"a": 5, "b": 6, "c": 7}, 6, {}, {"all": "abc"}),
        ({"a": 50, "b": 60, "c": 70}, 3, {}, {"c": "c", "b": "b", "all": "abc"}),
        ({"a": 50, "b": 60}, 1, {}, {"b": "b"}),
        (
            {"a": 90, "b": 9, "c": 8, "d": 7, "e": 6},
            6,
            {},
            {"a": "a", "all": "abcde", "pool1": "bd", "pool2": "ce"},
        ),
        ({"a": 90, "b": 20}, 6, {"a": "a"}, {"b": "b", "all": "ab", "a1": "a"}),
        ({"b": 9, "c": 8, "d": 7, "e": 6}, 4, {"a": "a", "all": "ax"}, {"pool1": "bd", "pool2": "ce"}),
        ({"b": 2, "c": 1}, 4, {"all": "ax"}, {"pool1": "bc"}),
        ({"d": 9, "e": 8, "f": 7, "g": 6}, 6, {"a": "a", "b": "b", "c": "c"}, {"pool1": "df", "pool2": "eg"}),
        ({"b": 90}, 2, {"a": "a", "x": "x"}, {}),
    ],
)
def test_language_groups(minutes, recognizer_count, existing, expected):
    config = PhonesConfig(num_recognisers=recognizer_count, min_minutes=15)
    durations = {language: 60 * value for language, value in minutes.items()}
    existing_sets = [
        RecognizerTrainingSet(name, list(languages), [], [], []) for name, languages in existing.items()
    ]
    groups = select_language_groups(durations, config, existing_sets)
    assert {name: "".join(languages) for name, languages in groups.items()} == expected


@pytest.mark.parametrize(
    "languages, has_dnn, expected",
    [("abc", True, ["a", "b", "c"]), ("abc", False, ["a", "b", "c", "all"]), ("ab", True, ["a", "b", "all"])],
)
def test_dnn_on_three_languages_replaces_the_pooled_recognizer(languages, has_dnn, expected, monkeypatch):
    utterances = {language: make_utterances(language) for language in languages}
    monkeypatch.setattr(training_plan, "read_transcribed_utterances", lambda *_: utterances)
    empty_train = SimpleNamespace(shard_durations={})
    plan = training_plan.plan_phone_corpus_recognizers(None, empty_train, None, PhonesConfig(net=has_dnn), 0)
    assert [training_set.name for training_set in plan.training_sets] == expected


def test_validation_speakers_are_held_out_and_depend_on_the_seed():
    speakers_by_seed = []
    for seed in (0, 0, 1):
        training_set = create_training_set("x", ["x"], make_utterances("s"), 64, seed)
        speakers = {utterance.speaker for utterance in training_set.validation_utterances}
        assert len(training_set.validation_utterances) == 20
        for utterance in training_set.utterances:
            assert (utterance.fold == VALIDATION_FOLD) == (utterance.speaker in speakers)
        speakers_by_seed.append(speakers)
    assert speakers_by_seed[0] == speakers_by_seed[1] != speakers_by_seed[2]


def test_no_recognizer_trains_on_speech_that_one_fold_dominates():
    utterances = {"a": make_utterances("a", [0] * 19 + [1]), "b": make_utterances("b", [0, 1, 2])}
    training_sets = create_transcribed_sets(utterances, PhonesConfig(), seed=0)
    assert [training_set.name for training_set in training_sets] == ["b", "all"]


def test_dnn_has_one_head_per_part_of_the_phone_corpus():
    first, second = make_utterances("a"), make_utterances("b")
    sources = {"a": first, "mostly_a": first + second[:20], "b": second}
    training_sets = [
        create_training_set(name, [name], utterances, 64, 0) for name, utterances in sources.items()
    ]
    training_sets.insert(0, convert_to_triphone_set(training_sets[0]))
    assert [training_set.name for training_set in select_hybrid_sets(training_sets, 60)] == ["a", "b"]
    assert not select_hybrid_sets(training_sets, 2000)
