"""Scoring a test set's vectors with every back end of a system directory."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.scores import open_score_writer
from lidrec.segmentation.segments import FULL_LEVEL, Segment, SegmentDir
from lidrec.systems.serialization import load_component
from lidrec.systems.system_dir import read_systems
from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.threads import stream_in_threads

_SEGMENTS_PER_BATCH = 128

type VectorSource = Callable[[str, Sequence[Segment]], Iterable[Vector]]  # (shard, its segments) -> vectors


def group_set_dirs(set_dirs: Sequence[Path], names: Sequence[str]) -> list[tuple[Path, ...]]:
    """Split a step's trailing arguments into one tuple per set. `names` describes a tuple's directories."""
    if len(set_dirs) % len(names):
        raise LidrecError(f"Each set needs {len(names)} directories: its {', '.join(names)}. See --help.")
    return list(itertools.batched(set_dirs, len(names), strict=True))


def write_raw_scores(system_dir: Path, segments_dir: Path, source: VectorSource, output_dir: Path) -> None:
    """Score the segments that have speech, and write SET/SYSTEM.tsv under `output_dir`."""
    languages, records = read_systems(system_dir)
    scorers = [load_component(system_dir / record.name) for record in records]
    is_utterance_level = any(record.is_utterance_level for record in records)
    segment_dir = SegmentDir(segments_dir)

    def score_shard(shard: str) -> tuple[list[str], Matrix]:
        """Return the segment ids, and their scores [scorer_count, segment_count, language_count]."""
        segments = [
            segment
            for segment in segment_dir.read_segments(shard)
            if segment.chunk_parts and (segment.duration_level == FULL_LEVEL or not is_utterance_level)
        ]
        scores = [np.zeros((len(scorers), 0, len(languages)))]  # a shard may have no speech
        pairs = zip(segments, source(shard, segments), strict=True)
        for batch in itertools.batched(pairs, _SEGMENTS_PER_BATCH, strict=False):
            vectors = np.array([vector for _, vector in batch])
            speech_durations = np.array([segment.speech_duration for segment, _ in batch])
            scores.append(np.array([scorer.compute_scores(vectors, speech_durations) for scorer in scorers]))
        return [segment.id for segment in segments], np.concatenate(scores, axis=1)

    paths = [output_dir / segments_dir.name / f"{record.name}.tsv" for record in records]
    with ExitStack() as stack:
        writers = [stack.enter_context(open_score_writer(path, languages)) for path in paths]
        for segment_ids, scores in stream_in_threads(score_shard, segment_dir.shard_durations):
            for write_rows, system_scores in zip(writers, scores, strict=True):
                write_rows(system_scores, segment_ids)
