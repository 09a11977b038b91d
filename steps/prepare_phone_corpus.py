#!/usr/bin/env python3
"""Phonemize the phone corpus, and plan the recognizers that train on it alone.

The speakers and audio files of the training set are left out, so that no held-out score comes from a model
that trained on its speaker. The plan depends on the training set in no other way.

Example:
  steps/prepare_phone_corpus.py exp/segments/phones exp/segments/train exp/plp/phone_corpus_plan
"""

from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.training_plan import plan_phone_corpus_recognizers
from lidrec.systems.pprlm.transcripts import Phonemizer

SETTINGS = [
    *("phones.num-recognisers", "phones.triphones", "phones.min-minutes", "phones.max-phones"),
    *("phones.lexicon", "phones.voices", "phones.net", "seed"),
]
VOICES_PATH = Path(__file__).resolve().parent.parent / "conf" / "voices.conf"


def main(job: Job, phone_segments: Path, train_segments: Path) -> None:
    job.add_file_dependencies([VOICES_PATH])
    config = job.settings.get_group(PhonesConfig)
    phonemizer = Phonemizer(config, VOICES_PATH)
    plan = plan_phone_corpus_recognizers(
        SegmentDir(phone_segments), SegmentDir(train_segments), phonemizer, config, job.settings.seed
    )
    with job.output() as output_dir:
        plan.write(output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
