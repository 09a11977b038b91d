#!/usr/bin/env python3
"""Train the back end of an x-vector system. Its held-out scores are dev's, since the network saw train.

Example:
  steps/train_xvector_backend.py exp/segments/{train,dev} exp/xvector/vectors/{train,dev} \\
    exp/xvector/frontend exp/xvector/extractor exp/systems/xvector
"""

from functools import partial
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.system_dir import TrainedSystem
from lidrec.systems.vector_backend import train_vector_backend
from lidrec.systems.xvector.config import XvectorConfig

SETTINGS = ["xvector.backend", "seed"]


def main(
    job: Job,
    train_segments: Path,
    dev_segments: Path,
    train_vectors: Path,
    dev_vectors: Path,
    frontend_dir: Path,
    extractor_dir: Path,
    *,
    name: str = "xvector",
) -> None:
    training_set = TrainingSet.read(train_segments, dev_segments).hold_out_dev()
    create_system = partial(
        TrainedSystem,
        name,
        frontend=frontend_dir,
        extractor=extractor_dir,
        member=True,
        description="A classifier on x-vectors: embeddings of a TDNN that was trained on the languages.",
        is_dev_only=True,
    )
    backend_name = job.settings.get_group(XvectorConfig).backend
    train_vector_backend(job, training_set, (train_vectors, dev_vectors), backend_name, create_system)


if __name__ == "__main__":
    run(main, SETTINGS)
