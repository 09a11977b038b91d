"""Chunks, segments and the directory that lists them.

A chunk is the unit of feature extraction and CMVN. A segment is the unit of training and scoring: a list of
chunks, or of parts of chunks, whose statistics are summed.
"""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lidrec.jobs.shards import read_shards
lazy from lidrec.corpus.data_dir import Utterance
lazy from lidrec.io.audio import AudioSource

FULL_LEVEL = "full"  # the duration level of whole dev and test utterances
CHUNK_LEVEL = "chunk"  # the duration level of single training chunks
CONDITION_DURATIONS = (30, 10, 3)  # seconds
REVERBERANT_COPY_INDEX = 1  # the perturbed copy that calibration uses too

DURATION_LEVELS_FILE = "layers.jsonl"
KEY_COLUMNS = ("segment", "language", "speaker", "duration", "seconds", "path")  # of key.tsv
MODELED_LANGUAGES_FILE = "languages.json"

Span = tuple[str, float, float]


@dataclass(frozen=True, slots=True)
class Chunk:
    id: str
    spans: tuple[Span, ...]  # (utterance id, start, end), in seconds from the start of the utterance
    speech_duration: float  # seconds
    copy_index: int = 0  # 0: the original; from 1: a perturbed copy; below 0: the original in another format
    effect: str = ""  # see lidrec.segmentation.augmentation
    seed: int = 0  # with the id, it determines the effect's random choices
    audio_format: str = ""  # an AudioFormat to convert to, after the effect


@dataclass(frozen=True, slots=True)
class Segment:
    id: str
    duration_level: str  # FULL_LEVEL, CHUNK_LEVEL or a nominal duration in seconds
    chunk_parts: tuple[Span, ...]  # (chunk id, start, end), as fractions of the chunk from 0 to 1
    speech_duration: float  # seconds
    speaker: str = ""  # "": several speakers
    language: str = ""
    gender: str = ""
    fold: int = 0
    copy_index: int = 0
    parent_id: str = ""  # the segment of the next longer duration level that contains this one

    @property
    def chunk_ids(self) -> list[str]:
        return [chunk_id for chunk_id, _, _ in self.chunk_parts]

    @property
    def is_uncut_speech(self) -> bool:
        """Whether it is a training chunk or a whole utterance with speech. Other segments repeat those."""
        return bool(self.chunk_parts) and self.duration_level in (CHUNK_LEVEL, FULL_LEVEL)


@functools.cache
def _list_field_names(record_type: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record_type)]


def _get_fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _list_field_names(record.__class__)}


def write_records(path: Path, records: Iterable[Any]) -> None:
    """Write dataclass instances as JSON lines."""
    encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_get_fields)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(encoder.encode(record) + "\n" for record in records)


def _read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8") as lines:
        yield from lines


def _parse_record(line: str) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(line)
    for name in ("spans", "chunk_parts"):
        if name in record:
            record[name] = tuple(map(tuple, record[name]))
    return record


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    return map(_parse_record, _read_lines(path))


class SegmentDir:
    """One set's lists, as stage 1 writes them. A segment's chunks are in the segment's own shard."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def shard_durations(self) -> dict[str, float]:
        """The seconds of speech in each shard, by its name."""
        return read_shards(self.path)

    @functools.cached_property
    def modeled_languages(self) -> list[str]:
        """The languages of the score columns: the targets and the modeled non-targets. Train only."""
        return list(json.loads((self.path / MODELED_LANGUAGES_FILE).read_bytes()))

    def read_utterances(self, shard: str) -> dict[str, Utterance]:
        utterances = {}
        for record in _read_records(self.path / f"utterances.{shard}.jsonl"):
            record["source"] = AudioSource(**record["source"])
            utterances[record["id"]] = Utterance(**record)
        return utterances

    def read_chunks(self, shard: str) -> list[Chunk]:
        return [Chunk(**record) for record in _read_records(self.path / f"chunks.{shard}.jsonl")]

    def _list_shards(self, shard: str | None) -> Iterable[str]:
        return self.shard_durations if shard is None else [shard]

    def iterate_segments(
        self, shard: str | None = None, is_selected: Iterable[bool] = itertools.repeat(True)
    ) -> Iterator[Segment]:
        """Yield the segments of `shard`, or of all shards. The mask `is_selected` skips lines unparsed."""
        lines = (*_read_lines(self.path / f"segments.{name}.jsonl") for name in self._list_shards(shard))
        return (Segment(**_parse_record(line)) for line in itertools.compress(lines, is_selected))

    def read_segments(self, shard: str | None = None) -> list[Segment]:
        """Return the segments of `shard`, or of all shards."""
        return list(self.iterate_segments(shard))

    def iterate_utterance_segments(self, shard: str | None = None) -> Iterator[tuple[str, list[Segment]]]:
        """Yield the id of each utterance with speech, and the consecutive segments that cover it.

        That is one segment, except for a training utterance of several chunks. Perturbed copies and the cut
        test conditions are left out.
        """
        for name in self._list_shards(shard):
            utterance_by_chunk = {chunk.id: chunk.spans[0][0] for chunk in self.read_chunks(name)}
            segments_by_utterance: dict[str, list[Segment]] = {}
            for segment in self.iterate_segments(name):
                if segment.is_uncut_speech and not segment.copy_index:
                    utterance_id = utterance_by_chunk[segment.chunk_ids[0]]
                    segments_by_utterance.setdefault(utterance_id, []).append(segment)
            yield from segments_by_utterance.items()

    def read_duration_levels(self) -> Iterator[tuple[str, list[Segment]]]:
        """Yield the nested duration levels of train or dev, longest first. Their segments may span shards."""
        all_records = _read_records(self.path / DURATION_LEVELS_FILE)
        for level, records in itertools.groupby(all_records, lambda record: record["duration_level"]):
            yield level, [Segment(**record) for record in records]
