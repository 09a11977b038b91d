#!/usr/bin/env python3
"""Train a plan's GMM phone recognizers from a flat start, and retrain them on their own best paths.

With --pretrained-dir, the output also has the recognizers of that directory.

Example:
  steps/train_recognisers.py exp/plp/phone_plan exp/plp/feats/train exp/plp/frontend exp/plp/recognisers
"""

import logging
from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.recognizer_dir import TrainedRecognizers
from lidrec.systems.pprlm.recognizer_training import RecognizerTrainer
from lidrec.systems.pprlm.training_plan import SYNTHETIC_FEATS_SUBDIR, RecognizerPlan

logger = logging.getLogger(__name__)

SETTINGS = [
    *("phones.num-gauss", "phones.num-leaves", "phones.num-iters", "phones.retrain-iters"),
    *("phones.synthetic-iters", "phones.frames-per-gauss", "phones.beam", "phones.prior-weight"),
    *("phones.frame-step", "seed"),
]


def main(
    job: Job, plan_dir: Path, feats_dir: Path, frontend_dir: Path, *, pretrained_dir: Path | None = None
) -> None:
    trainer = RecognizerTrainer(
        RecognizerPlan.read(plan_dir),
        features=FeatureDir(feats_dir, frontend_dir),
        synthetic_features=FeatureDir(plan_dir / SYNTHETIC_FEATS_SUBDIR, frontend_dir),
        pretrained=TrainedRecognizers.read(pretrained_dir) if pretrained_dir else None,
        config=job.settings.get_group(PhonesConfig),
        seed=job.settings.seed,
    )
    if job.iterate(trainer) and trainer.summaries:
        logger.info("Phone error rates on held-out speakers, before retraining:")
        for name, minutes, phone_count, gaussian_count, error_rate, languages, _ in trainer.summaries:
            sizes = f"{minutes:4} min {phone_count:4} phones {gaussian_count:5} Gaussians"
            logger.info("  %-13s%5s %% %s  %s", name, error_rate, sizes, languages)


if __name__ == "__main__":
    run(main, SETTINGS)
