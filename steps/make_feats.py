#!/usr/bin/env python3
"""Extract each chunk's features. feats.scp holds the static features, and vad.scp marks the speech frames.

With --compress=true, matrices have 16 bits a value.

Example:
  steps/make_feats.py exp/segments/train exp/mfcc/frontend exp/mfcc/feats/train
"""

from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.segmentation.chunk_audio import get_audio_paths
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import compute_chunk_tables
from lidrec.systems.serialization import load_component

SETTINGS: list[str] = []

load_cached_component = cache(load_component)  # one job may process several sets


def main(job: Job, segments_dir: Path, frontend_dir: Path, *, compress: bool = False) -> None:
    segment_dir = SegmentDir(segments_dir)
    frontend = load_cached_component(frontend_dir)
    for shard, output_dir in job.shards():
        utterances = segment_dir.read_utterances(shard)
        job.add_file_dependencies(get_audio_paths(utterances.values()))
        with ExitStack() as stack:
            writers = {
                name: stack.enter_context(ArkWriter(output_dir / f"{name}.{shard}.ark"))
                for name in frontend.table_names
            }
            for chunk, tables in compute_chunk_tables(frontend, segment_dir.read_chunks(shard), utterances):
                for name, writer in writers.items():
                    writer.write(chunk.id, np.asarray(tables[name], np.float32), compress=compress)


if __name__ == "__main__":
    run(main, SETTINGS)
