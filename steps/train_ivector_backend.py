#!/usr/bin/env python3
"""Train the back end of the i-vector system, with held-out scores for calibration.

Example:
  steps/train_ivector_backend.py exp/segments/{train,dev} exp/mfcc/ivectors/{train,dev} \\
    exp/mfcc/frontend exp/mfcc/ivector_extractor exp/systems/ivector
"""

from functools import partial
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.model_selection.training_set import TrainingSet
from lidrec.systems.ivector.config import IvectorConfig
from lidrec.systems.system_dir import TrainedSystem
from lidrec.systems.vector_backend import train_vector_backend

SETTINGS = ["ivector.backend", "seed"]


def main(
    job: Job,
    train_segments: Path,
    dev_segments: Path,
    train_vectors: Path,
    dev_vectors: Path,
    frontend_dir: Path,
    extractor_dir: Path,
    *,
    name: str = "ivector",
    feature_name: str = "mfcc",
    exportable: bool = True,
) -> None:
    training_set = TrainingSet.read(train_segments, dev_segments)
    description = (
        f"A classifier on i-vectors: low-dimensional factors of UBM statistics of {feature_name} features."
    )
    create_system = partial(
        TrainedSystem,
        name,
        frontend=frontend_dir if exportable else None,
        extractor=extractor_dir,
        member=True,
        description=description,
    )
    backend_name = job.settings.get_group(IvectorConfig).backend
    train_vector_backend(job, training_set, (train_vectors, dev_vectors), backend_name, create_system)


if __name__ == "__main__":
    run(main, SETTINGS)
