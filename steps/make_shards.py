#!/usr/bin/env python3
"""Check the data directories, which may have been edited, and partition each one's recordings into shards.

Example:
  steps/make_shards.py data/train data/dev data/test exp/shards
"""

from pathlib import Path

from lidrec.corpus.data_dir import Utterance, read_data_dir
from lidrec.corpus.validation import validate_sets
from lidrec.jobs.shards import write_shards
from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import write_records
from lidrec.segmentation.sharding import partition_into_shards
from lidrec.utils.grouping import group_by

SETTINGS = ["target_languages", "data.ignore_speakers"]


def sum_utterance_durations(utterances: list[Utterance]) -> float:
    return sum(utterance.duration for utterance in utterances)


def write_set_shards(set_dir: Path, utterances: list[Utterance]) -> None:
    """A recording's utterances stay in one shard, so that it is decoded once."""
    utterances_by_recording = group_by(utterances, lambda utterance: utterance.recording)
    set_dir.mkdir()
    duration_by_shard = {}
    shards = partition_into_shards(list(utterances_by_recording.values()), sum_utterance_durations)
    for shard, recordings in shards.items():
        shard_utterances = [*recording for recording in recordings]
        write_records(set_dir / f"utterances.{shard}.jsonl", shard_utterances)
        duration_by_shard[shard] = sum_utterance_durations(shard_utterances)
    write_shards(set_dir, duration_by_shard)


def main(job: Job, *data_dirs: Path, allow_no_audio: bool = False) -> None:
    sets = {path.name: read_data_dir(path, allow_no_audio=allow_no_audio) for path in data_dirs}
    validate_sets(sets, job.settings.target_languages, job.settings.data.ignore_speakers)
    with job.output() as output_dir:
        for set_name, utterances in sets.items():
            write_set_shards(output_dir / set_name, utterances)


if __name__ == "__main__":
    run(main, SETTINGS)
