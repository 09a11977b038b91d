#!/usr/bin/env python3
"""Train the x-vector network on train, and log its loss and its accuracy on dev after each epoch.

It uses a GPU if there is one, resumes from its last checkpoint, and also runs under torchrun.

Example:
  steps/train_xvector_extractor.py exp/segments/{train,dev} exp/xvector/feats/{train,dev} \\
    exp/xvector/frontend exp/xvector/extractor
"""

import sys
from pathlib import Path

from lidrec.io.text import write_tsv
from lidrec.jobs.step import Job, run
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import save_component
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.distributed import join_process_group, restart_under_torchrun
from lidrec.systems.xvector.training_data import NetworkData
lazy from lidrec.systems.xvector.training import EpochResult, NetworkTrainer

SETTINGS = [
    "xvector.channels",
    "xvector.num-epochs",
    "xvector.crop-seconds",
    "xvector.margin",
    "xvector.num-processes",
    "seed",
]


def main(
    job: Job, train_segments: Path, dev_segments: Path, train_feats: Path, dev_feats: Path, frontend_dir: Path
) -> None:
    config = job.settings.get_group(XvectorConfig)
    restart_under_torchrun(config.num_processes)
    data = NetworkData.read(
        train_segments,
        dev_segments,
        FeatureDir(train_feats, frontend_dir),
        FeatureDir(dev_feats, frontend_dir),
    )
    with join_process_group() as process_group, job.checkpoints() as checkpoint_dir:
        trainer = NetworkTrainer(data, config, job.settings.seed, process_group)
        trainer.train_network(checkpoint_dir, job.report_progress)
        if process_group.rank > 0:
            sys.exit()  # returning would mark the step's output as complete
        with job.output() as output_dir:
            save_component(trainer.network.export_extractor(), output_dir)
            write_tsv(output_dir / "epochs.tsv", EpochResult._fields, trainer.epoch_results)


if __name__ == "__main__":
    run(main, SETTINGS)
