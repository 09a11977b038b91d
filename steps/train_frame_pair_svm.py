#!/usr/bin/env python3
"""Train linear SVMs on the token bigrams or the covariances of an encoder's frames.

Example:
  steps/train_frame_pair_svm.py exp/encoder/segments/{train,dev} exp/encoder/bigram/{train,dev} \\
    exp/encoder/frontend exp/systems/encoder_bigram
"""

from pathlib import Path

from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.features.encoder_frontend import BIGRAMS_TABLE, COVARIANCE_TABLE
from lidrec.jobs.step import Job, run
from lidrec.model_selection.cross_validation import fit_backend
from lidrec.systems.embedding.backend_training import read_training_set
from lidrec.systems.serialization import load_component
from lidrec.systems.system_dir import TrainedSystem, write_systems

SETTINGS = ["seed"]

_SYSTEMS_BY_TABLE = {  # the name and the description
    BIGRAMS_TABLE: (
        "encoder_bigram",
        "Linear SVMs on bigrams of tokens into which a pretrained encoder's frames are clustered.",
    ),
    COVARIANCE_TABLE: (
        "encoder_covariance",
        "Linear SVMs on the covariance matrix of a pretrained encoder's frames.",
    ),
}


def main(
    job: Job,
    train_segments_dir: Path,
    dev_segments_dir: Path,
    train_vectors_dir: Path,
    dev_vectors_dir: Path,
    frontend_dir: Path,
) -> None:
    training_set = read_training_set(train_segments_dir, dev_segments_dir, job.settings.seed)
    vectors = training_set.read_vectors(train_vectors_dir, dev_vectors_dir)
    fitted = fit_backend({"linear SVM": LinearSvm.fit}, vectors, training_set, job.settings.seed)
    extractor_dir = train_vectors_dir / "extractor"
    name, description = _SYSTEMS_BY_TABLE[load_component(extractor_dir).input_table]
    system = TrainedSystem(name, fitted, frontend_dir, extractor_dir, member=True, description=description)
    with job.output() as output_dir:
        write_systems(output_dir, training_set, [system])


if __name__ == "__main__":
    run(main, SETTINGS)
