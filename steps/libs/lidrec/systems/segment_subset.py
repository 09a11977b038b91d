"""Segment lists for a front end that has features for only some of the augmented copies."""

import shutil
from collections.abc import Callable
from pathlib import Path

from lidrec.jobs.shards import write_shards
from lidrec.model_selection.training_set import TrainingSet, write_held_out_ids
from lidrec.segmentation.segments import DURATION_LEVELS_FILE, Chunk, SegmentDir, write_records

type ChunkFilter = Callable[[Chunk], bool]


def is_unaltered(chunk: Chunk) -> bool:
    """Whether `chunk` is the recorded audio, which is all that external features cover."""
    return not (chunk.copy_index or chunk.effect)


def _copy_selected_segments(source: SegmentDir, output_dir: Path, is_selected: ChunkFilter) -> None:
    shutil.copytree(source.path, output_dir, ignore=shutil.ignore_patterns(".*", "*.tsv"))
    duration_by_shard = {}
    copy_indices = set()
    for shard in source.shard_durations:
        chunks = list(filter(is_selected, source.read_chunks(shard)))
        chunk_ids = {chunk.id for chunk in chunks}
        segments = [
            segment for segment in source.read_segments(shard) if chunk_ids.issuperset(segment.chunk_ids)
        ]
        write_records(output_dir / f"chunks.{shard}.jsonl", chunks)
        write_records(output_dir / f"segments.{shard}.jsonl", segments)
        duration_by_shard[shard] = sum(chunk.speech_duration for chunk in chunks)
        copy_indices |= {chunk.copy_index for chunk in chunks}
    write_shards(output_dir, duration_by_shard)
    if (source.path / DURATION_LEVELS_FILE).exists():
        level_segments = (*segments for _, segments in source.read_duration_levels())
        selected = (segment for segment in level_segments if segment.copy_index in copy_indices)
        write_records(output_dir / DURATION_LEVELS_FILE, selected)


def write_segment_subset(
    output_dir: Path, is_selected: ChunkFilter, train_dir: Path, dev_dir: Path, *other_dirs: Path
) -> None:
    """Copy each set's lists to `output_dir`/SET, with only the segments whose chunks are all selected.

    The copy of train lists the held-out segments of the full lists. A new sample would share few of them, and
    fusion needs scores of the same segments from every system.
    """
    for segments_dir in (train_dir, dev_dir, *other_dirs):
        _copy_selected_segments(SegmentDir(segments_dir), output_dir / segments_dir.name, is_selected)
    held_out_set = TrainingSet.read(train_dir, dev_dir).select_held_out_rows()
    write_held_out_ids(output_dir / train_dir.name, held_out_set.segment_ids)
