#!/usr/bin/env python3
"""Make a front end that computes the bottleneck features of the recognizers' DNN.

Example:
  steps/make_bottleneck_frontend.py exp/plp/recognisers exp/plp/frontend exp/bottleneck/frontend
"""

from pathlib import Path

from lidrec.errors import LidrecError
from lidrec.jobs.step import Job, run
from lidrec.systems.pprlm.bottleneck import BottleneckFrontend
from lidrec.systems.serialization import load_component, save_component

SETTINGS: list[str] = []


def main(job: Job, recognisers_dir: Path, frontend_dir: Path) -> None:
    recognizers = load_component(recognisers_dir)
    if recognizers.dnn is None:
        raise LidrecError(
            f"{recognisers_dir}: these recognizers have no DNN. Train one with --phone-corpus-dir."
        )
    frontend = BottleneckFrontend(load_component(frontend_dir), recognizers.dnn, recognizers.frame_step)
    with job.output() as output_dir:
        save_component(frontend, output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
