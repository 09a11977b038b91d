"""Which phone recognizers to train, and on which utterances.

The phone corpus and the training set each have their own plan, and no recognizer mixes them. So the phone
corpus's recognizers stay valid when the training set changes.
"""

import itertools
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lidrec.corpus.data_dir import Utterance
from lidrec.corpus.speaker_names import compute_speaker_key
from lidrec.phone_recognition.phone_set import encode_transcripts, select_phone_set
from lidrec.phone_recognition.training import NO_FOLD, VALIDATION_FOLD
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.transcripts import (
    Phonemizer,
    TrainingUtterance,
    compute_shuffle_key,
    read_transcribed_utterances,
    sample_utterances,
    sum_original_durations,
)

logger = logging.getLogger(__name__)

SYNTHETIC_FEATS_SUBDIR = "synthetic"  # of a plan directory

_TRIPHONE_RECOGNIZER_NAME = "triphones"
# A recognizer's name is also a subdirectory of the recognizer directory.
_RESERVED_NAMES = ("pool", _TRIPHONE_RECOGNIZER_NAME, "frontend", "names", "without_fold")
_MIN_POOL_SECONDS = 60.0
_MAX_VALIDATION_UTTERANCES = 100
_MIN_LANGUAGES_TO_OMIT_POOL = 3  # beside this many languages' DNN outputs, `all` adds nothing to the fusion
_MAX_FOLD_FRACTION = 0.9  # of a recognizer's speech; without that fold, too little would be left to train on


class RecognizerTrainingSet(NamedTuple):
    """The training data of one recognizer."""

    name: str
    languages: Sequence[str]
    phones: Sequence[str]
    utterances: Sequence[TrainingUtterance]
    validation_utterances: Sequence[TrainingUtterance]  # each is decoded by a model without its fold
    is_synthetic: bool = False
    is_triphone: bool = False


class RecognizerPlan(NamedTuple):
    training_sets: Sequence[RecognizerTrainingSet]
    retraining_utterances: Sequence[TrainingUtterance] = ()  # untranscribed

    def write(self, directory: Path) -> None:
        fields = self._asdict()
        fields["training_sets"] = [training_set._asdict() for training_set in self.training_sets]
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
        (directory / "plan.json").write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> RecognizerPlan:
        plan = json.loads((directory / "plan.json").read_bytes())
        for fields in plan["training_sets"]:
            for name in ("utterances", "validation_utterances"):
                fields[name] = [TrainingUtterance(*row) for row in fields[name]]
        return cls(
            [RecognizerTrainingSet(**fields) for fields in plan["training_sets"]],
            [TrainingUtterance(*row) for row in plan["retraining_utterances"]],
        )


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name` or, if it is used or reserved, `name` with the first free number."""
    candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(1)))
    return next(candidate for candidate in candidates if candidate not in (*used_names, *_RESERVED_NAMES))


def count_free_recognizers(config: PhonesConfig, existing: Sequence[RecognizerTrainingSet]) -> int:
    """Return how many monophone recognizers --phones.num-recognisers allows beside `existing`."""
    return max(config.num_recognisers - sum(not other.is_triphone for other in existing), 0)


def select_language_groups(
    durations: Mapping[str, float], config: PhonesConfig, existing: Sequence[RecognizerTrainingSet] = ()
) -> dict[str, list[str]]:
    """Choose the languages of the monophone recognizers that --phones.num-recognisers adds to `existing`.

    In order of priority: a language with --phones.min-minutes has its own recognizer; one recognizer pools
    all languages; and the remaining languages are pooled in groups of about --phones.min-minutes. The first
    two kinds are not repeated if `existing` has them.

    Args:
        durations: the seconds of transcribed speech, by language.

    Returns:
        The languages, by recognizer name.
    """
    min_duration = 60 * config.min_minutes
    existing_groups = [list(other.languages) for other in existing if not other.is_triphone]
    free_count = count_free_recognizers(config, existing)
    all_languages = sorted(durations, key=lambda language: -durations[language])
    groups = [
        [language]
        for language in all_languages
        if durations[language] >= min_duration and [language] not in existing_groups
    ]
    pooled_languages = [language for language in all_languages if [language] not in groups]
    pool_count = round(sum(durations[language] for language in pooled_languages) / min_duration)

    has_enough_for_pool = sum(durations.values()) >= min(min_duration, _MIN_POOL_SECONDS)
    if has_enough_for_pool and all_languages not in groups:
        if len(existing_groups) < _MIN_LANGUAGES_TO_OMIT_POOL and all(
            len(group) == 1 for group in existing_groups
        ):
            groups.insert(min(len(groups), max(free_count - 1, 1)), all_languages)
        elif not groups:
            pool_count = max(pool_count, 1)
    pool_count = min(pool_count, free_count - len(groups), len(pooled_languages))
    pools = [pooled_languages[first::pool_count] for first in range(pool_count)]
    groups += [pool for pool in pools if pool not in groups]

    languages_by_name: dict[str, list[str]] = {}
    for group in groups[:free_count]:
        if len(group) == 1:
            name = re.sub(r"[^\w-]", "_", group[0])
        else:
            name = "pool" if any(group is pool for pool in pools) else "all"
        used_names = [*languages_by_name, *(other.name for other in existing)]
        languages_by_name[make_unique_name(name, used_names)] = sorted(group)
    return languages_by_name


def _select_validation_speakers(originals: Sequence[TrainingUtterance], seed: int) -> set[str]:
    """Select speakers without a fold who have about a tenth of those utterances, preferring small ones."""
    utterance_counts = Counter(utterance.speaker for utterance in originals if utterance.fold == NO_FOLD)
    target_count = min(_MAX_VALIDATION_UTTERANCES, utterance_counts.total() // 10)

    def get_sort_key(speaker: str) -> tuple[bool, bytes]:
        return utterance_counts[speaker] > target_count / 4, compute_shuffle_key(speaker, seed)

    speakers, selected_count = set(), 0
    for speaker in sorted(utterance_counts, key=get_sort_key):
        new_count = selected_count + utterance_counts[speaker]
        if selected_count < target_count and new_count <= utterance_counts.total() / 2:
            speakers.add(speaker)
            selected_count = new_count
    return speakers


def create_training_set(
    name: str,
    languages: Sequence[str],
    utterances: Sequence[TrainingUtterance],
    max_phone_count: int,
    seed: int,
) -> RecognizerTrainingSet:
    """Sample `utterances`, select their phone set, and choose those that measure the phone error rate."""
    utterances = sample_utterances(utterances, seed)
    originals = [utterance for utterance in utterances if not utterance.copy_index]
    phones = select_phone_set(Counter(*utterance.transcript for utterance in originals), max_phone_count)
    validation_speakers = _select_validation_speakers(originals, seed)
    transcripts = encode_transcripts((utterance.transcript for utterance in utterances), phones)
    utterances = [
        utterance._replace(
            fold=VALIDATION_FOLD if utterance.speaker in validation_speakers else utterance.fold,
            transcript=[phones[index] for index in transcript],
        )
        for utterance, transcript in zip(utterances, transcripts, strict=True)
    ]
    held_out = [
        utterance for utterance in utterances if utterance.fold != NO_FOLD and not utterance.copy_index
    ]
    return RecognizerTrainingSet(name, languages, phones, utterances, held_out[:_MAX_VALIDATION_UTTERANCES])


def _can_hold_out_every_fold(utterances: Sequence[TrainingUtterance]) -> bool:
    durations: dict[int, float] = defaultdict(float)
    for utterance in utterances:
        durations[utterance.fold] += utterance.speech_duration
    max_duration = _MAX_FOLD_FRACTION * sum(durations.values())
    return all(duration < max_duration for fold, duration in durations.items() if fold != NO_FOLD)


def create_transcribed_sets(
    utterances_by_language: Mapping[str, Sequence[TrainingUtterance]],
    config: PhonesConfig,
    seed: int,
    existing: Sequence[RecognizerTrainingSet] = (),
) -> list[RecognizerTrainingSet]:
    """Create the monophone training sets of `select_language_groups` that can be cross-validated."""
    durations = {
        language: sum_original_durations(utterances)
        for language, utterances in utterances_by_language.items()
    }
    training_sets = []
    for name, languages in select_language_groups(durations, config, existing).items():
        utterances = [*utterances_by_language[language] for language in languages]
        if _can_hold_out_every_fold(utterances):
            training_sets.append(create_training_set(name, languages, utterances, config.max_phones, seed))
        else:
            logger.info(
                "No recognizer is trained on %s alone: one speaker fold has over %.0f %% of its speech.",
                ", ".join(languages),
                100 * _MAX_FOLD_FRACTION,
            )
    return training_sets


def convert_to_triphone_set(training_set: RecognizerTrainingSet) -> RecognizerTrainingSet:
    return training_set._replace(name=_TRIPHONE_RECOGNIZER_NAME, is_triphone=True)


def plan_phone_corpus_recognizers(
    phone_corpus: SegmentDir, train: SegmentDir, phonemizer: Phonemizer, config: PhonesConfig, seed: int
) -> RecognizerPlan:
    """Plan recognizers on the phone corpus, without the speakers and the audio files of `train`.

    Every fold's models train on all of this speech, so it must not overlap any fold.
    """
    train_speakers, train_audio = set(), set()
    for shard in train.shard_durations:
        for utterance in train.read_utterances(shard).values():
            train_speakers.add(compute_speaker_key(utterance.speaker))
            train_audio.add(utterance.source.entry)
    excluded_ids = []

    def is_excluded(utterance: Utterance) -> bool:
        speaker_key = compute_speaker_key(utterance.speaker)
        if is_shared := speaker_key in train_speakers or utterance.source.entry in train_audio:
            excluded_ids.append(utterance.id)
        return is_shared

    utterances_by_language = {
        language: [utterance._replace(fold=NO_FOLD) for utterance in utterances]
        for language, utterances in read_transcribed_utterances(
            phone_corpus, phonemizer, seed, is_excluded
        ).items()
    }
    if excluded_ids:
        logger.info(
            "%d utterances of the phone corpus are not used, such as %s: train has their speaker or audio.",
            len(excluded_ids),
            excluded_ids[0],
        )
    training_sets = create_transcribed_sets(utterances_by_language, config, seed)
    monolingual_sets = [training_set for training_set in training_sets if len(training_set.languages) == 1]
    if config.net and len(monolingual_sets) == len(utterances_by_language) >= _MIN_LANGUAGES_TO_OMIT_POOL:
        training_sets = monolingual_sets
    if config.triphones and training_sets:
        training_sets.append(convert_to_triphone_set(training_sets[0]))
    return RecognizerPlan(training_sets)
