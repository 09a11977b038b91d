"""The chunks and segments that are made from training utterances and from dev and test utterances."""

import io
import itertools
import pickle
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple, cast

from lidrec.corpus.data_dir import Utterance
from lidrec.segmentation.augmentation import REVERBERATION_EFFECT
from lidrec.segmentation.chunking import (
    MAX_CHUNK_SECONDS,
    split_into_scoring_chunks,
    split_spans,
    sum_durations,
)
from lidrec.segmentation.copy_planning import CopySpec
from lidrec.segmentation.segments import CHUNK_LEVEL, CONDITION_DURATIONS, FULL_LEVEL, Chunk, Segment, Span

_MIN_LAST_CHUNK_SECONDS = 1  # a shorter remainder joins the previous chunk
_MIN_CONDITION_FRACTION = 0.8  # of a condition's duration, for a speaker who has no more speech


class UtteranceSpeech(NamedTuple):
    """An utterance with the result of VAD."""

    utterance: Utterance
    spans: list[Span]
    warning: str = ""  # why the audio could not be decoded, or what was wrong with it


@dataclass
class SegmentGroup:
    """One speaker's segments with their chunks and source utterances, which must stay in one shard."""

    utterances: Sequence[Utterance]
    seed: int
    chunks: list[Chunk] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)

    @property
    def speech_duration(self) -> float:
        return sum(chunk.speech_duration for chunk in self.chunks)

    def add_segment(self, segment_id: str, duration_level: str, pieces: Sequence[Sequence[Span]]) -> None:
        """Add a segment with one chunk per piece."""
        # A slash cannot clash with an id that is also a file name, and rarely does with any other.
        chunk_ids = [f"{segment_id}/{number}" for number in range(1, len(pieces) + 1)]
        chunks = [
            Chunk(
                segment_id if len(pieces) == 1 else chunk_id,
                tuple(spans),
                sum_durations(spans),
                seed=self.seed,
            )
            for chunk_id, spans in zip(chunk_ids, pieces, strict=True)
        ]
        utterance = self.utterances[0]
        segment = Segment(
            id=segment_id,
            duration_level=duration_level,
            chunk_parts=tuple((chunk.id, 0.0, 1.0) for chunk in chunks),
            speech_duration=round(sum(chunk.speech_duration for chunk in chunks), 2),
            speaker=utterance.speaker,
            language=utterance.language,
            gender=utterance.gender,
            fold=utterance.fold,
        )
        self.chunks += chunks
        self.segments.append(segment)

    def add_copies(self, copies: Sequence[CopySpec]) -> None:
        """Add each of `copies` of every segment. Each segment must consist of one chunk."""
        for chunk, segment in list(zip(self.chunks, self.segments, strict=True)):
            for copy_index, effect, audio_format in copies:
                copy_id = f"{chunk.id}/{'copy' if copy_index > 0 else 'format'}{abs(copy_index)}"
                chunk_parts = ((copy_id, 0.0, 1.0),)
                self.chunks.append(
                    replace(
                        chunk, id=copy_id, copy_index=copy_index, effect=effect, audio_format=audio_format
                    )
                )
                self.segments.append(
                    replace(segment, id=copy_id, chunk_parts=chunk_parts, copy_index=copy_index)
                )


def apply_effect(groups: Iterable[SegmentGroup], effect: str) -> Iterator[SegmentGroup]:
    """Give every chunk `effect`."""
    for group in groups:
        yield replace(group, chunks=[replace(chunk, effect=effect) for chunk in group.chunks])


def perturb_alternate_conditions(groups: Iterable[SegmentGroup]) -> Iterator[SegmentGroup]:
    """Give every second segment of 30, 10 or 3 s reverberation, so that calibration sees adverse conditions.

    These segments repeat the speech of the whole utterances, which stay clean, so no copy is needed.
    """
    effects = itertools.cycle(["", REVERBERATION_EFFECT])
    for group in groups:
        if all(segment.duration_level != FULL_LEVEL for segment in group.segments):
            group.chunks = [replace(chunk, effect=next(effects)) for chunk in group.chunks]
        yield group


def build_training_group(speech: UtteranceSpeech, chunk_durations: Sequence[int], seed: int) -> SegmentGroup:
    """Make one segment per chunk. A long utterance is split into the `chunk_durations` in turn."""
    utterance, spans, _ = speech
    group = SegmentGroup([utterance], seed)
    if sum_durations(spans) <= MAX_CHUNK_SECONDS:
        group.add_segment(utterance.id, CHUNK_LEVEL, [spans])
        return group
    first_index = zlib.crc32(utterance.id.encode(), seed) % len(chunk_durations)
    pieces = list(split_spans(spans, itertools.islice(itertools.cycle(chunk_durations), first_index, None)))
    if sum_durations(pieces[-1]) < _MIN_LAST_CHUNK_SECONDS:
        pieces[-2:] = [pieces[-2] + pieces[-1]]
    for number, piece in enumerate(pieces, 1):
        group.add_segment(f"{utterance.id}/{number}", CHUNK_LEVEL, [piece])
    return group


def _build_condition_group(
    speaker_speech: Sequence[UtteranceSpeech], max_count: int, seed: int
) -> SegmentGroup:
    """Cut up to `max_count` evenly spaced segments of each condition's duration from one speaker's speech."""
    group = SegmentGroup([speech.utterance for speech in speaker_speech], seed)
    spans = [*speech.spans for speech in speaker_speech]
    total_duration = sum_durations(spans)
    for duration in CONDITION_DURATIONS:
        if total_duration < _MIN_CONDITION_FRACTION * duration:
            continue
        piece_count = max(int(total_duration // duration), 1)
        pieces = list(split_spans(spans, [duration] * piece_count))
        segment_count = min(piece_count, max_count)
        for index in range(segment_count):
            piece = pieces[index * piece_count // segment_count]
            first_utterance_id = piece[0][0]
            group.add_segment(f"{first_utterance_id}/{duration}s{index + 1}", str(duration), [piece])
    return group


class ScoringGroups:
    """The groups of a dev or test set: each utterance whole, and each speaker's segments of 30, 10 and 3 s.

    A speaker's utterances may be anywhere in `set_speech`. They wait in `spool`, an empty binary file, so
    that memory holds one speaker at a time. It can be iterated repeatedly.
    """

    def __init__(
        self, set_speech: Iterable[UtteranceSpeech], max_per_speaker: int, seed: int, spool: IO[bytes]
    ) -> None:
        self._max_per_speaker = max_per_speaker  # segments per condition
        self._seed = seed
        self._spool = spool
        self._offsets_by_speaker: defaultdict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
        self._has_nominal_durations = False  # such a set is not cut, since its utterances are its conditions
        for speech in set_speech:
            self._offsets_by_speaker[speech.utterance.speaker, speech.utterance.language].append(spool.tell())
            self._has_nominal_durations |= bool(speech.utterance.condition)
            pickle.dump(speech, spool)

    def _load_speech(self, offset: int) -> UtteranceSpeech:
        self._spool.seek(offset)
        return cast(UtteranceSpeech, pickle.load(self._spool))

    def __iter__(self) -> Iterator[SegmentGroup]:
        for offsets in self._offsets_by_speaker.values():
            speaker_speech = list(map(self._load_speech, offsets))
            for utterance, spans, _ in speaker_speech:
                group = SegmentGroup([utterance], self._seed)
                group.add_segment(utterance.id, FULL_LEVEL, split_into_scoring_chunks(spans))
                yield group
            if not self._has_nominal_durations:
                yield _build_condition_group(speaker_speech, self._max_per_speaker, self._seed)


def build_scoring_groups(
    set_speech: Iterable[UtteranceSpeech], max_per_speaker: int, seed: int
) -> list[SegmentGroup]:
    """Return all `ScoringGroups` of a set that fits in memory."""
    return list(ScoringGroups(set_speech, max_per_speaker, seed, io.BytesIO()))
