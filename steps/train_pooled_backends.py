#!/usr/bin/env python3
"""Train back ends on an encoder's pooled states: one on the best layer, and one on the decoder's state.

If Whisper has a token for every language, its own language detection is a further system.

Example:
  steps/train_pooled_backends.py exp/encoder/segments/{train,dev} exp/encoder/pooled/{train,dev} \\
    exp/encoder/frontend exp/systems/encoder_pooled
"""

import logging
from functools import partial
from pathlib import Path

from lidrec.features.whisper import WhisperNetwork
from lidrec.jobs.step import Job, run
from lidrec.systems.embedding.backend_training import PooledBackendTrainer, read_training_set
from lidrec.systems.embedding.pooling import list_candidate_layers
from lidrec.systems.embedding.whisper_languages import (
    ZERO_SHOT_SYSTEM,
    create_zero_shot_classifier,
    map_labels_to_whisper,
)
from lidrec.systems.serialization import load_component
from lidrec.systems.system_dir import TrainedSystem, write_systems

SETTINGS = ["seed"]

logger = logging.getLogger(__name__)


def main(
    job: Job,
    train_segments_dir: Path,
    dev_segments_dir: Path,
    train_vectors_dir: Path,
    dev_vectors_dir: Path,
    frontend_dir: Path,
) -> None:
    seed = job.settings.seed
    training_set = read_training_set(train_segments_dir, dev_segments_dir, seed)
    trainer = PooledBackendTrainer(training_set, train_vectors_dir, dev_vectors_dir, seed)
    extractor_dir = train_vectors_dir / "extractor"
    extractor = load_component(extractor_dir)
    network = load_component(frontend_dir).network
    create_member = partial(TrainedSystem, frontend=frontend_dir, extractor=extractor_dir, member=True)

    layers = list_candidate_layers(extractor.layer_count)
    fitted = trainer.select_and_fit_lda(
        {f"layer {layer}": extractor.get_layer_columns(layer) for layer in layers}
    )
    logger.info("Pooled statistics come from %s.", fitted.description)
    description = "A classifier on a pretrained encoder's hidden states, pooled over time."
    systems = [create_member("encoder_pooled", fitted, description=description)]

    if extractor.has_decoder_state:
        fitted = trainer.select_and_fit_lda({"first step": extractor.decoder_columns})
        description = "A classifier on the state of Whisper's decoder at its first step."
        systems.append(create_member("encoder_decoder", fitted, description=description))

    if isinstance(network, WhisperNetwork) and (
        language_indices := map_labels_to_whisper(training_set.languages, network.languages)
    ):
        fitted = trainer.score_held_out_rows(create_zero_shot_classifier(network, language_indices))
        description = "Baseline: Whisper's own language detection, restricted to these languages."
        systems.append(create_member(ZERO_SHOT_SYSTEM, fitted, description=description, raw=True))

    with job.output() as output_dir:
        write_systems(output_dir, training_set, systems)


if __name__ == "__main__":
    run(main, SETTINGS)
