"""Writing stage 1's lists: each set's chunks, segments, duration levels, key and dropped utterances.

Every set is streamed shard by shard. Memory holds a shard, one speaker of dev or test, and a summary of each
chunk of the duration levels, which --segments.max-level-hours bounds.
"""

import json
import logging
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.audio_format import AudioFormat
from lidrec.corpus.rows import DroppedUtterance
from lidrec.errors import LidrecError
from lidrec.features.vad import FRAMES_PER_SECOND
from lidrec.io.text import write_tsv
from lidrec.jobs.shards import write_shards
from lidrec.segmentation.chunking import sum_durations
from lidrec.segmentation.copy_planning import plan_copies, select_training_formats
from lidrec.segmentation.duration_levels import DurationLevelBuilder
from lidrec.segmentation.segment_groups import (
    ScoringGroups,
    SegmentGroup,
    UtteranceSpeech,
    apply_effect,
    build_training_group,
    perturb_alternate_conditions,
)
from lidrec.segmentation.segments import (
    CHUNK_LEVEL,
    CONDITION_DURATIONS,
    DURATION_LEVELS_FILE,
    FULL_LEVEL,
    KEY_COLUMNS,
    MODELED_LANGUAGES_FILE,
    SegmentDir,
    write_records,
)
from lidrec.segmentation.sharding import iterate_shards
from lidrec.segmentation.speech_dir import SpeechDir
from lidrec.segmentation.transcoding import has_encoder

logger = logging.getLogger(__name__)

_MIN_NON_TARGET_UTTERANCES = 3  # fewer cannot train a class
_LEVEL_DESCRIPTIONS = {
    CHUNK_LEVEL: "chunks",
    FULL_LEVEL: "whole",
    **{str(duration): f"of {duration} s" for duration in CONDITION_DURATIONS},
}


class _SetWriter:
    """Writes one set's directory. `no_speech_action` says what becomes of an utterance without speech."""

    def __init__(self, directory: Path, no_speech_action: str, max_level_hours: float) -> None:
        directory.mkdir()
        self.directory = directory
        self.levels = DurationLevelBuilder(directory.name, 3600 * max_level_hours)
        self.languages: set[str] = set()
        self.speech_utterance_counts: Counter[str] = Counter()  # by language
        self._no_speech_action = no_speech_action
        self._dropped: list[DroppedUtterance] = []
        self._speech_duration = 0.0
        self._segment_counts: Counter[str] = Counter()

    def track_utterances(self, set_speech: Iterable[UtteranceSpeech]) -> Iterator[UtteranceSpeech]:
        """Pass `set_speech` through, recording what `write_summary` reports."""
        for speech in set_speech:
            utterance, spans, warning = speech
            self._speech_duration += sum_durations(spans)
            self.languages.add(utterance.language)
            if spans:
                self.speech_utterance_counts[utterance.language] += 1
            if warning or not spans:
                action = "used" if spans else self._no_speech_action
                reason = warning or "no speech"
                self._dropped.append(DroppedUtterance(utterance.id, utterance.source.entry, action, reason))
            yield speech

    def write_key(self, groups: Iterable[SegmentGroup]) -> float:
        """Write key.tsv, and return the seconds of speech in all chunks of `groups`."""
        durations = array("d")

        def generate_rows() -> Iterator[tuple[object, ...]]:
            for group in groups:
                durations.append(group.speech_duration)
                yield from generate_key_rows([group])

        write_tsv(self.directory / "key.tsv", KEY_COLUMNS, generate_rows())
        return sum(durations)

    def write_groups(self, groups: Iterable[SegmentGroup], total_duration: float, keep_labels: bool) -> None:
        """`total_duration` is the seconds of speech in all chunks of `groups`."""
        duration_by_shard = {}
        for shard, shard_groups in iterate_shards(
            groups, lambda group: group.speech_duration, total_duration
        ):
            chunks = [*group.chunks for group in shard_groups]
            segments = [*group.segments for group in shard_groups]
            utterance_by_id = {
                utterance.id: utterance for group in shard_groups for utterance in group.utterances
            }
            used_ids = dict.fromkeys(span[0] for chunk in chunks for span in chunk.spans)
            utterances = [utterance_by_id[utterance_id] for utterance_id in used_ids]
            if keep_labels:
                for group in shard_groups:
                    self.levels.add_group(group)
            else:
                segments = [replace(segment, language="") for segment in segments]
                utterances = [replace(utterance, language="", text="") for utterance in utterances]
            write_records(self.directory / f"chunks.{shard}.jsonl", chunks)
            write_records(self.directory / f"segments.{shard}.jsonl", segments)
            write_records(self.directory / f"utterances.{shard}.jsonl", utterances)
            duration_by_shard[shard] = sum(chunk.speech_duration for chunk in chunks)
            self._segment_counts.update(
                segment.duration_level for segment in segments if not segment.copy_index
            )
        write_shards(self.directory, duration_by_shard)

    def write_duration_levels(self, nominal_durations: Sequence[int]) -> None:
        """Without `nominal_durations`, the set's own segments are the only level."""
        segments = self.levels.generate_segments(nominal_durations)
        if not nominal_durations:
            chunk_ids = self.levels.collect_chunk_ids()
            segments = (
                replace(segment, duration_level=CHUNK_LEVEL)
                for segment in SegmentDir(self.directory).iterate_segments()
                if segment.is_uncut_speech and chunk_ids.issuperset(segment.chunk_ids)
            )
        write_records(self.directory / DURATION_LEVELS_FILE, segments)

    def write_summary(self) -> None:
        """Write dropped.tsv, and log the set's size."""
        set_name = self.directory.name
        counts = [
            f"{self._segment_counts[level]} {description}"
            for level, description in _LEVEL_DESCRIPTIONS.items()
            if self._segment_counts[level]
        ]
        logger.info("%s: %.1f min of speech; %s", set_name, self._speech_duration / 60, ", ".join(counts))
        write_tsv(self.directory / "dropped.tsv", DroppedUtterance._fields, self._dropped)
        for action, count in Counter(row.action for row in self._dropped).items():
            example = next(row for row in self._dropped if row.action == action)
            message = "  Utterances in %s/dropped.tsv (%s: %d). The first: %s."
            logger.info(message, set_name, action, count, example.reason)


def generate_key_rows(groups: Iterable[SegmentGroup]) -> Iterator[tuple[object, ...]]:
    """Yield a row of KEY_COLUMNS for each condition that a segment belongs to."""
    for group in groups:
        utterance_by_id = {utterance.id: utterance for utterance in group.utterances}
        first_utterance_ids = {chunk.id: chunk.spans[0][0] for chunk in group.chunks}
        for segment in group.segments:
            is_full_level = segment.duration_level == FULL_LEVEL
            utterance = utterance_by_id[
                segment.id if is_full_level else first_utterance_ids[segment.chunk_ids[0]]
            ]
            speaker = segment.speaker if utterance.speaker_known else ""
            for condition in filter(None, (segment.duration_level, utterance.condition)):
                yield (
                    segment.id,
                    segment.language,
                    speaker,
                    condition,
                    segment.speech_duration,
                    utterance.source.entry,
                )


class SegmentListWriter:
    """Writes each set's lists to a directory of its name under `output_dir`."""

    def __init__(self, config: RecipeConfig, output_dir: Path) -> None:
        self._config = config
        self._output_dir = output_dir

    def _write_training_set(
        self, set_name: str, speech_dir: SpeechDir, augment: bool, formats: Sequence[str] = ()
    ) -> _SetWriter:
        writer = _SetWriter(self._output_dir / set_name, "left out", self._config.segments.max_level_hours)
        speech_duration = speech_dir.count_speech_frames() / FRAMES_PER_SECOND
        copy_count = self._config.get_augmented_copy_count(speech_duration / 3600) if augment else 0

        def generate_groups() -> Iterator[SegmentGroup]:
            for speech in writer.track_utterances(speech_dir):
                if speech.spans:
                    group = build_training_group(
                        speech, self._config.segments.chunk_seconds, self._config.seed
                    )
                    group.add_copies(plan_copies(speech.utterance, copy_count, formats, self._config.seed))
                    yield group

        version_count = max(len(formats), 1) + copy_count
        writer.write_groups(generate_groups(), speech_duration * version_count, keep_labels=True)
        writer.write_summary()
        if copy_count:
            logger.info("  Perturbed copies of each chunk: %d", copy_count)
        for audio_format in map(AudioFormat.parse, formats):
            suffix = "" if has_encoder(audio_format.codec) else " (no encoder is available, so Opus is used)"
            logger.info("  Every language gets copies in %s%s", audio_format.describe(), suffix)
        return writer

    def _write_scored_set(
        self, set_name: str, speech_dir: SpeechDir, keep_labels: bool, effect: str = ""
    ) -> _SetWriter:
        config = self._config
        writer = _SetWriter(
            self._output_dir / set_name, "trial with no evidence", config.segments.max_level_hours
        )
        is_augmentation_enabled = config.get_augmented_copy_count(speech_hours=0) > 0  # at any size
        with tempfile.TemporaryFile(dir=self._output_dir) as spool:
            set_speech = writer.track_utterances(speech_dir)
            scoring_groups = ScoringGroups(set_speech, config.segments.max_per_speaker, config.seed, spool)
            total_duration = writer.write_key(scoring_groups)
            groups = iter(scoring_groups)
            if effect:
                groups = apply_effect(groups, effect)
            if set_name == "dev" and is_augmentation_enabled:
                groups = perturb_alternate_conditions(groups)
            writer.write_groups(groups, total_duration, keep_labels)
        writer.write_summary()
        return writer

    def _select_duration_levels(self, levels: DurationLevelBuilder, languages: Sequence[str]) -> list[int]:
        """Return the nominal durations of which every language has enough segments, longest first."""
        nominal_durations = []
        for duration in sorted(set(self._config.segments.layers), reverse=True):
            counts = levels.count_segments(duration)
            language = min(languages, key=lambda language: counts[language])
            if counts[language] >= self._config.segments.min_per_language:
                nominal_durations.append(duration)
            else:
                message = "The %d s duration level is left out: %s has %d such segments."
                logger.debug(message, duration, language, counts[language])
        if nominal_durations:
            logger.info("  Duration levels: %s s", ", ".join(map(str, nominal_durations)))
        if levels.is_sampled:
            hours = self._config.segments.max_level_hours
            logger.info("  The levels hold a sample of %g hours (--segments.max-level-hours).", hours)
        return nominal_durations

    def write_train_and_dev(
        self, train_speech: SpeechDir, dev_speech: SpeechDir, balance_formats: bool = False
    ) -> None:
        """Dev gets train's duration levels too, for the final fit on both.

        With `balance_formats`, every language gets training copies in each of train's common formats.
        """
        formats = select_training_formats(train_speech.iterate_utterances()) if balance_formats else []
        dev = self._write_scored_set("dev", dev_speech, keep_labels=True)
        train = self._write_training_set("train", train_speech, augment=True, formats=formats)
        targets = sorted(set(self._config.target_languages) or train.languages)
        advice = "If it is not natural speech, set --vad.method=energy."
        if silent_languages := set(targets) - train.speech_utterance_counts.keys():
            raise LidrecError(
                f"data/train: no speech was found in any file of {', '.join(sorted(silent_languages))}. "
                f"Check the audio, or choose the other languages with --languages. {advice}"
            )
        if dev.speech_utterance_counts.keys().isdisjoint(targets):
            raise LidrecError(
                f"data/dev: no speech was found in a target language. Check the audio and labels. {advice}"
            )
        languages = set(targets)
        if self._config.validation.non_targets:
            counts = train.speech_utterance_counts
            languages |= {
                language for language, count in counts.items() if count >= _MIN_NON_TARGET_UTTERANCES
            }
        nominal_durations = self._select_duration_levels(train.levels, sorted(languages))
        train.write_duration_levels(nominal_durations)
        dev.write_duration_levels(nominal_durations)
        (train.directory / MODELED_LANGUAGES_FILE).write_text(json.dumps(sorted(languages)) + "\n")

    def write_auxiliary_set(self, set_name: str, speech_dir: SpeechDir) -> None:
        """Write a set that trains only the UBM or the phone recognizers."""
        self._write_training_set(set_name, speech_dir, augment=False)

    def write_test_set(self, set_name: str, speech_dir: SpeechDir, effect: str = "") -> None:
        """Write a test set, whose labels appear only in its key. `effect` is applied to every chunk."""
        self._write_scored_set(set_name, speech_dir, keep_labels=False, effect=effect)
