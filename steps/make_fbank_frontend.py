#!/usr/bin/env python3
"""Save the front end of the x-vector system: mel filterbank energies with pitch.

Example:
  steps/make_fbank_frontend.py --xvector.sample-rate=16000 exp/xvector/frontend
"""

from lidrec.jobs.step import Job, run
from lidrec.systems.serialization import save_component
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.frontend import FilterbankFrontend

SETTINGS = ["xvector.sample-rate", "xvector.num-mel-bins"]


def main(job: Job) -> None:
    config = job.settings.get_group(XvectorConfig)
    with job.output() as output_dir:
        save_component(FilterbankFrontend(config.sample_rate, config.num_mel_bins), output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
