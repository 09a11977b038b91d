#!/usr/bin/env python3
"""Compute bottleneck features from stored PLP features. steps/make_feats.py gives the same from audio.

The matrices are compressed to 16 bits a value.

Example:
  steps/make_bottleneck_feats.py exp/plp/feats/train exp/bottleneck/frontend exp/bottleneck/feats/train
"""

from pathlib import Path

import numpy as np

from lidrec.io.kaldi_table import ArkWriter, read_matrices, read_vectors
from lidrec.jobs.step import Job, run
from lidrec.systems.serialization import load_component

SETTINGS: list[str] = []


def main(job: Job, input_feats_dir: Path, frontend_dir: Path) -> None:
    frontend = load_component(frontend_dir)
    for shard, output_dir in job.shards():
        input_features = read_matrices(input_feats_dir / f"feats.{shard}.ark")
        vad_decisions = read_vectors(input_feats_dir / f"vad.{shard}.ark")
        with (
            ArkWriter(output_dir / f"feats.{shard}.ark") as feats_writer,
            ArkWriter(output_dir / f"vad.{shard}.ark") as vad_writer,
        ):
            for (chunk_id, static_features), (_, vad) in zip(input_features, vad_decisions, strict=True):
                tables = frontend.convert_tables(static_features, vad > 0)
                feats_writer.write(chunk_id, tables["feats"], compress=True)
                vad_writer.write(chunk_id, tables["vad"].astype(np.float32))


if __name__ == "__main__":
    run(main, SETTINGS)
