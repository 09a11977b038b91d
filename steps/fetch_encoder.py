#!/usr/bin/env python3
"""Fetch the pretrained encoder into the work directory, so that no job needs the network.

Example:
  steps/fetch_encoder.py --encoder=openai/whisper-base exp/encoder/network
"""

import dataclasses
import logging

from lidrec.features.encoder_network import EmulatedPadding
from lidrec.features.pretrained import compress_weights, load_pretrained_network
from lidrec.features.whisper import WhisperNetwork
from lidrec.jobs.step import Job, run
from lidrec.systems.serialization import save_component

SETTINGS = ["encoder"]

_PADDING = EmulatedPadding(dense_frame_count=15, sampled_frame_count=45)  # the fusion gains nothing from more

logger = logging.getLogger(__name__)


def main(job: Job) -> None:
    network = load_pretrained_network(job.settings.encoder)
    if isinstance(network, WhisperNetwork):
        network = dataclasses.replace(network, padding=_PADDING)
    with job.output() as output_dir:
        save_component(dataclasses.replace(network, weights=compress_weights(network.weights)), output_dir)
    logger.info("%s: %d layers", network.source or job.settings.encoder, network.layer_count)


if __name__ == "__main__":
    run(main, SETTINGS)
