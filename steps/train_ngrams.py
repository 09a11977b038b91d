#!/usr/bin/env python3
"""Estimate a phone trigram per recognizer, language and speaker group, and score train and dev out of fold.

It writes arpa/, the extractor for new speech, and the score vectors train/vectors.ark and dev/vectors.ark.
With --imported, PHONES_DIR is the output of steps/import_lattices.py.

Example:
  steps/train_ngrams.py exp/plp/recognisers exp/segments/train exp/plp/counts/train exp/segments/dev \\
    exp/plp/counts/dev exp/plp/ngrams
"""

import functools
from pathlib import Path

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.step import Job, run
from lidrec.model_selection.splitter import HOLD_OUT_NOTHING, HoldOut, SpeakerSplitter
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.pprlm.config import PprlmConfig
from lidrec.systems.pprlm.extractor import NgramCounter, PprlmExtractor
from lidrec.systems.pprlm.ngram_counts import CountedSet
from lidrec.systems.pprlm.ngram_training import NgramTrainer
from lidrec.systems.pprlm.recognizer_dir import read_phone_sets
from lidrec.systems.pprlm.score_layout import ScoreVectorLayout
from lidrec.systems.pprlm.speaker_groups import read_speaker_groups
from lidrec.systems.serialization import load_component, save_component
from lidrec.utils.arrays import Vector
from lidrec.utils.process_pool import map_in_processes, stream_in_processes

SETTINGS = [
    *("pprlm.best-path", "pprlm.acoustic-scale", "pprlm.num-trigrams", "pprlm.relevance", "pprlm.groups"),
    *("pprlm.acoustic-scores", "pprlm.svm-ngrams", "pprlm.svm-power"),
]


def main(
    job: Job,
    phones_dir: Path,
    train_segments: Path,
    train_counts: Path,
    dev_segments: Path,
    dev_counts: Path,
    *,
    speaker_groups: Path | None = None,
    imported: bool = False,
) -> None:
    config = job.settings.get_group(PprlmConfig)
    train = CountedSet(SegmentDir(train_segments), train_counts)
    dev = CountedSet(SegmentDir(dev_segments), dev_counts)
    splitter = SpeakerSplitter.read(train_segments)
    phone_sets = read_phone_sets(phones_dir)
    parallel = None if imported else load_component(phones_dir)
    phone_counts = [len(phones) for phones in phone_sets.values()]
    group_by_speaker = read_speaker_groups(speaker_groups) if speaker_groups else {}
    trainer = NgramTrainer(train, dev, splitter, phone_counts, group_by_speaker, config)
    counter = NgramCounter(config.acoustic_scale, config.best_path)

    @functools.cache
    def build_extractor(hold_out: HoldOut) -> PprlmExtractor:
        return PprlmExtractor(parallel, counter, trainer.build_vectorizers(hold_out), config.acoustic_scores)

    has_triphones = parallel is not None and parallel.recognizers[-1].is_triphone
    triphone_index = len(phone_sets) - 1 if has_triphones else None
    layout = ScoreVectorLayout(
        list(phone_sets), trainer.languages, config.groups, config.acoustic_scores, triphone_index
    )

    def score_shard(counted_set: CountedSet, shard: str) -> list[tuple[str, Vector]]:
        vectors = []
        for segment, statistics in counted_set.read_statistics(shard):
            # A back end may train on train's vectors, so they are out of fold in any scheme.
            hold_out = segment.fold if counted_set is train else splitter.get_hold_out(segment.fold)
            vectors.append((segment.id, build_extractor(hold_out).compute_scores(statistics)))
        return vectors

    with job.output() as output_dir:

        def write_arpa_files(index: int) -> None:
            name, phones = list(phone_sets.items())[index]
            trainer.write_arpa_files(index, HOLD_OUT_NOTHING, phones, output_dir / "arpa" / name)

        save_component(build_extractor(HOLD_OUT_NOTHING), output_dir / "extractor")
        layout.write(output_dir)
        map_in_processes(write_arpa_files, range(len(phone_sets)))
        for name, counted_set in (("train", train), ("dev", dev)):
            (output_dir / name).mkdir()
            with ArkWriter(output_dir / name / "vectors.ark") as writer:
                shards = list(counted_set.segment_dir.shard_durations)
                for vectors in stream_in_processes(functools.partial(score_shard, counted_set), shards):
                    for segment_id, vector in vectors:
                        writer.write(segment_id, vector)


if __name__ == "__main__":
    run(main, SETTINGS)
