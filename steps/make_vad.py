#!/usr/bin/env python3
"""Save the voice activity detector (VAD). Its weights are fetched here, so that no job needs the network.

Example:
  steps/make_vad.py --vad.method=neural exp/vad
"""

from pathlib import Path

from lidrec.features.energy_vad import EnergyVad
from lidrec.features.silero_weights import load_neural_vad
from lidrec.jobs.step import Job, run
from lidrec.systems.serialization import save_component

SETTINGS = ["vad"]


def main(job: Job) -> None:
    config = job.settings.vad
    wheel_path = Path(config.model) if config.model else None
    with job.output() as output_dir:
        save_component(load_neural_vad(wheel_path) if config.method == "neural" else EnergyVad(), output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
