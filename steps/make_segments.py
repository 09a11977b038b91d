#!/usr/bin/env python3
"""Split the speech into chunks, nested duration levels and the test conditions of 30, 10 and 3 s.

The inputs are pairs of directories: a set's shards and its VAD output. Train and dev must be among them.
--caveats names stage 0's caveats.tsv.

Example:
  steps/make_segments.py exp/shards/train exp/speech/train exp/shards/dev exp/speech/dev exp/segments
"""

from dataclasses import replace
from pathlib import Path

from lidrec.corpus.caveats import DEV_MAY_SHARE_SPEAKERS, FORMAT_PREDICTS_LANGUAGE, read_caveats
from lidrec.errors import LidrecError
from lidrec.jobs.step import Job, run
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.segmentation.augmentation import TELEPHONE_EFFECT
from lidrec.segmentation.segment_lists import SegmentListWriter
from lidrec.segmentation.segments import SegmentDir
from lidrec.segmentation.speech_dir import SpeechDir

SETTINGS = ["segments", "augment", "validation", "corpus", "target_languages", "telephone_test", "seed"]


def may_dev_share_speakers(caveats_path: Path | None, dev_segments: SegmentDir) -> bool:
    """Return whether dev is not known to be speaker-disjoint from test, which rules out refitting on it."""
    if caveats_path and caveats_path.exists():
        return any(caveat.code == DEV_MAY_SHARE_SPEAKERS for caveat in read_caveats(caveats_path))
    shards = map(dev_segments.read_utterances, dev_segments.shard_durations)
    return any(not utterance.speaker_known for shard in shards for utterance in shard.values())


def main(job: Job, *dirs: Path, caveats: Path | None = None) -> None:
    speech_by_set = {
        shards_dir.name: SpeechDir(shards_dir, speech_dir)
        for shards_dir, speech_dir in zip(dirs[::2], dirs[1::2], strict=False)
    }
    if len(dirs) % 2 or not {"train", "dev"} <= speech_by_set.keys():
        raise LidrecError(
            "make_segments.py takes pairs of directories, including train's and dev's. See --help."
        )
    with job.output() as output_dir:
        writer = SegmentListWriter(job.settings, output_dir)
        caveat_codes = {caveat.code for caveat in read_caveats(caveats)} if caveats else set()
        writer.write_train_and_dev(
            speech_by_set.pop("train"),
            speech_by_set.pop("dev"),
            balance_formats=FORMAT_PREDICTS_LANGUAGE in caveat_codes,
        )
        splitter = SpeakerSplitter.from_dev_segments(
            SegmentDir(output_dir / "dev").iterate_segments(),
            SegmentDir(output_dir / "train").modeled_languages,
            job.settings.validation,
            job.settings.seed,
        )
        if may_dev_share_speakers(caveats, SegmentDir(output_dir / "dev")):
            splitter = replace(splitter, refit=False)
        splitter.write(output_dir / "train")
        for set_name, speech_dir in speech_by_set.items():
            if set_name in ("phones", "unlabelled"):
                writer.write_auxiliary_set(set_name, speech_dir)
            else:
                writer.write_test_set(set_name, speech_dir)
            if set_name == "test" and job.settings.telephone_test:
                writer.write_test_set("telephone", speech_dir, TELEPHONE_EFFECT)


if __name__ == "__main__":
    run(main, SETTINGS)
