#!/usr/bin/env python3
"""Save the front end of mel-frequency PLP with deltas and double deltas.

Example:
  steps/make_plp_frontend.py --plp.high-freq=3400 exp/plp/frontend
"""

from lidrec.features.cepstral_frontend import CepstralFrontend
from lidrec.jobs.step import Job, run
from lidrec.systems.serialization import save_component

SETTINGS = ["plp"]


def main(job: Job) -> None:
    with job.output() as output_dir:
        save_component(CepstralFrontend.create_plp(job.settings), output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
