#!/usr/bin/env python3
"""Train a back end on utterance embeddings, with held-out scores for calibration.

Example:
  steps/train_embedding_backend.py --name=own exp/segments/{train,dev} exp/mfcc/ivectors/{train,dev} \\
    exp/systems/own
"""

from functools import partial
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.systems.external.embeddings import read_utterance_training_set
from lidrec.systems.system_dir import TrainedSystem
from lidrec.systems.vector_backend import train_vector_backend

SETTINGS = ["external.backend", "seed"]


def main(
    job: Job, train_segments: Path, dev_segments: Path, train_vectors: Path, dev_vectors: Path, *, name: str
) -> None:
    training_set = read_utterance_training_set(train_segments, dev_segments)
    description = "A classifier on external embeddings, which exist for whole utterances only."
    create_system = partial(
        TrainedSystem, name, member=True, is_utterance_level=True, description=description
    )
    backend_name = job.settings.external.backend
    train_vector_backend(job, training_set, (train_vectors, dev_vectors), backend_name, create_system)


if __name__ == "__main__":
    run(main, SETTINGS)
