"""The nested duration levels on which GMM-SVM selects its samples: 180, 30, 10 and 3 s of speech."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lidrec.features.vad import FRAMES_PER_SECOND
from lidrec.segmentation.chunking import convert_to_frames, divide_duration, split_spans_evenly, sum_durations
from lidrec.segmentation.segment_groups import SegmentGroup
from lidrec.segmentation.segments import Segment, Span
from lidrec.utils.grouping import group_by

_MIN_DURATION_FRACTION = 2 / 3  # of the nominal duration: a shorter segment does not count toward a level
_MAX_EXCESS_FACTOR = 1.25  # the sample is reduced whenever it is this much too large


class _ChunkSummary(NamedTuple):
    id: str
    speech_duration: float
    fold: int
    copy_index: int
    gender: str
    priority: int  # a hash of its utterance's id; a sample keeps the lowest


def _get_piece_count(duration: float, nominal_duration: int) -> int:
    return max(round(duration / nominal_duration), 1)


def _compute_language_limit(language_sizes: Sequence[int], max_total: float) -> float:
    """Return the limit per language that makes the total `max_total`. Smaller languages stay whole."""
    remaining_total = max_total
    for index, size in enumerate(sorted(language_sizes)):
        if size > (limit := remaining_total / (len(language_sizes) - index)):
            return limit
        remaining_total -= size
    return math.inf


class DurationLevelBuilder:
    """Collects a summary of each chunk of a set, and generates the levels' segments without storing them.

    Of a set with more than `max_duration` seconds, it keeps a sample of the utterances, balanced by language.
    """

    def __init__(self, set_name: str, max_duration: float = math.inf) -> None:
        self.is_sampled = False
        self._set_name = set_name
        self._max_duration = max_duration
        self._chunks_by_speaker: dict[tuple[str, str], list[_ChunkSummary]] = {}
        self._kept_duration = 0.0
        self._frame_counts: Counter[str] = Counter()  # by language, including the discarded chunks
        self._max_priority_by_language: dict[str, int] = {}

    def add_group(self, group: SegmentGroup) -> None:
        """Add the group's chunks, except those of the test conditions, which repeat the same speech."""
        duration_by_chunk = {chunk.id: chunk.speech_duration for chunk in group.chunks}
        priority = zlib.crc32(group.utterances[0].id.encode(), group.seed)
        for segment in filter(lambda segment: segment.is_uncut_speech, group.segments):
            self._frame_counts[segment.language] += convert_to_frames(segment.speech_duration)
            if priority <= self._max_priority_by_language.get(segment.language, priority):
                self._kept_duration += segment.speech_duration
                self._chunks_by_speaker.setdefault((segment.language, segment.speaker), []).extend(
                    _ChunkSummary(
                        key,
                        duration_by_chunk[key],
                        segment.fold,
                        segment.copy_index,
                        segment.gender,
                        priority,
                    )
                    for key in segment.chunk_ids
                )
        if self._kept_duration > _MAX_EXCESS_FACTOR * self._max_duration:
            self._reduce_sample()

    def _reduce_sample(self) -> None:
        """Keep each language's utterances of lowest priority, up to the one that reaches its limit."""
        frame_limit = _compute_language_limit(
            list(self._frame_counts.values()), self._max_duration * FRAMES_PER_SECOND
        )
        for language, keys in group_by(self._chunks_by_speaker, lambda key: key[0]).items():
            if self._frame_counts[language] <= frame_limit:
                continue
            self.is_sampled = True
            chunks = sorted((*self._chunks_by_speaker[key] for key in keys), key=lambda chunk: chunk.priority)
            ends = np.cumsum([convert_to_frames(chunk.speech_duration) for chunk in chunks])
            max_priority = chunks[np.searchsorted(ends, frame_limit)].priority
            self._max_priority_by_language[language] = max_priority
            for key in keys:
                speaker_chunks = self._chunks_by_speaker.pop(key)
                if kept_chunks := [chunk for chunk in speaker_chunks if chunk.priority <= max_priority]:
                    self._chunks_by_speaker[key] = kept_chunks
        # Each language may exceed its limit by an utterance. That excess must not start the next reduction.
        self._kept_duration = min(self._kept_duration, self._max_duration)

    def collect_chunk_ids(self) -> set[str]:
        self._reduce_sample()
        return {chunk.id for chunks in self._chunks_by_speaker.values() for chunk in chunks}

    def _concatenate_speakers(self, nominal_duration: int) -> list[tuple[Segment, list[_ChunkSummary]]]:
        """Return each speaker's chunks, with a segment that holds their labels.

        Speakers with too little speech for `nominal_duration` are pooled within their language and fold.
        """
        self._reduce_sample()
        sequences: dict[tuple[str, int, str, int], tuple[Segment, list[_ChunkSummary]]] = {}
        for (language, speaker), chunks in sorted(self._chunks_by_speaker.items()):
            frame_count = sum(
                convert_to_frames(chunk.speech_duration) for chunk in chunks if not chunk.copy_index
            )
            if frame_count < convert_to_frames(_MIN_DURATION_FRACTION * nominal_duration):
                speaker = ""
            for chunk in chunks:
                key = language, chunk.fold, speaker, chunk.copy_index
                if key not in sequences:
                    gender = chunk.gender if speaker else ""
                    labels = Segment("", "", (), 0.0, speaker, language, gender, chunk.fold, chunk.copy_index)
                    sequences[key] = labels, []
                sequences[key][1].append(chunk)
        return list(sequences.values())

    def count_segments(self, nominal_duration: int) -> Counter[str]:
        """Return each language's number of original segments of nearly `nominal_duration` seconds."""
        counts: Counter[str] = Counter()
        for labels, chunks in self._concatenate_speakers(nominal_duration):
            if not labels.copy_index:
                total_duration = round(sum(chunk.speech_duration for chunk in chunks), 2)
                durations = divide_duration(
                    total_duration, _get_piece_count(total_duration, nominal_duration)
                )
                min_duration = _MIN_DURATION_FRACTION * nominal_duration
                counts[labels.language] += sum(duration >= min_duration for duration in durations)
        return counts

    def _generate_level(
        self, nominal_durations: Sequence[int]
    ) -> Iterator[tuple[Segment, list[Span], dict[str, float]]]:
        """Yield the last level's segments, each with its spans of chunks and those chunks' durations."""
        *parent_durations, nominal_duration = nominal_durations
        parents = (
            self._generate_level(parent_durations)
            if parent_durations
            else self._generate_roots(nominal_duration)
        )
        segment_count = 0
        for parent, spans, duration_by_chunk in parents:
            for piece in split_spans_evenly(spans, _get_piece_count(sum_durations(spans), nominal_duration)):
                segment_count += 1
                chunk_parts = tuple(
                    (key, start / duration_by_chunk[key], end / duration_by_chunk[key])
                    for key, start, end in piece
                )
                segment = replace(
                    parent,
                    id=f"{self._set_name}-{nominal_duration}s-{segment_count:07d}",
                    duration_level=str(nominal_duration),
                    chunk_parts=chunk_parts,
                    speech_duration=sum_durations(piece),
                    parent_id=parent.id,
                )
                yield segment, piece, duration_by_chunk

    def _generate_roots(
        self, nominal_duration: int
    ) -> Iterator[tuple[Segment, list[Span], dict[str, float]]]:
        for labels, chunks in self._concatenate_speakers(nominal_duration):
            spans = [(chunk.id, 0.0, chunk.speech_duration) for chunk in chunks]
            yield labels, spans, {chunk.id: chunk.speech_duration for chunk in chunks}

    def generate_segments(self, nominal_durations: Sequence[int]) -> Iterator[Segment]:
        """Yield the segments of each level in `nominal_durations`, which is in descending order.

        A segment's children in the next level cover it exactly, so no speech is lost.
        """
        for level_count in range(1, len(nominal_durations) + 1):
            for segment, _, _ in self._generate_level(nominal_durations[:level_count]):
                yield segment
