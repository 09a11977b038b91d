#!/usr/bin/env python3
"""Train GMM-SVM with sample and feature selection, and run the paper's two experiments.

Example:
  steps/train_gmm_svm.py exp/segments/{train,dev} exp/mfcc/{feats,posteriors,supervectors}/{train,dev} \\
    exp/mfcc/frontend exp/systems/gmm_svm
"""

import itertools
import logging
from functools import partial
from pathlib import Path

from lidrec.gmm.supervector import SupervectorExtractor
from lidrec.jobs.step import Job, run
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import Segment, SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.gmm_svm.config import SvmConfig
from lidrec.systems.gmm_svm.experiments import run_paper_experiments
from lidrec.systems.gmm_svm.iterations import IterationCache
from lidrec.systems.gmm_svm.level_samples import LevelSamples
from lidrec.systems.gmm_svm.model_selection import fit_gmm_svm
from lidrec.systems.gmm_svm.supervector_dir import SupervectorDir
from lidrec.systems.serialization import load_component
from lidrec.systems.system_dir import TrainedSystem, write_systems
from lidrec.utils.arrays import Vector

SETTINGS = ["svm", "seed"]

_MAX_CACHED_SECONDS = 5 * 3600  # of speech, whose frames and posteriors take about 150 MB per hour

logger = logging.getLogger(__name__)


def main(
    job: Job,
    train_segments: Path,
    dev_segments: Path,
    train_feats: Path,
    dev_feats: Path,
    train_posteriors: Path,
    dev_posteriors: Path,
    train_supervectors: Path,
    dev_supervectors: Path,
    frontend_dir: Path,
    *,
    name: str = "gmm_svm",
    feature_name: str = "mfcc",
    exportable: bool = True,
) -> None:
    config = job.settings.get_group(SvmConfig)
    training_set = TrainingSet.read(train_segments, dev_segments)
    extractor_dir = train_supervectors / "extractor"
    extractor: SupervectorExtractor = load_component(extractor_dir)
    # Every level and the held-out scores read the same chunks, which would take a third of the time.
    open_supervectors = partial(
        SupervectorDir, cache_all_chunks=bool(training_set.speech_durations.sum() <= _MAX_CACHED_SECONDS)
    )
    train = open_supervectors(
        train_supervectors, extractor, FeatureDir(train_feats, frontend_dir), train_posteriors
    )
    dev = open_supervectors(dev_supervectors, extractor, FeatureDir(dev_feats, frontend_dir), dev_posteriors)

    def get_supervector(segment: Segment, is_dev: bool) -> Vector:
        return (dev if is_dev else train).get_supervector(segment)

    train_levels = dict(
        itertools.islice(SegmentDir(train_segments).read_duration_levels(), config.iterations + 1)
    )
    dev_levels = dict(SegmentDir(dev_segments).read_duration_levels()) if training_set.splitter.refit else {}
    # Every level covers the same chunks, which in a large corpus are a sample.
    first_level = next(iter(train_levels))
    level_chunk_ids = {
        *segment.chunk_ids for segment in (*train_levels[first_level], *dev_levels.get(first_level, []))
    }
    speaker_by_chunk_id = {
        chunk_id: segment.speaker
        for segment in training_set.iterate_segments()
        for chunk_id in level_chunk_ids.intersection(segment.chunk_ids)
    }
    training_set = training_set.select_held_out_rows()  # the SVMs train on the levels
    with job.output() as output_dir:
        levels = [
            LevelSamples(
                segments,
                dev_levels.get(level_name, []),
                training_set.languages,
                speaker_by_chunk_id,
                get_supervector,
                scratch_dir=output_dir,
            )
            for level_name, segments in train_levels.items()
        ]
        iterations = IterationCache(levels, training_set, get_supervector, config, job.settings.seed)
        fitted = fit_gmm_svm(iterations)
        logger.info("%s", fitted.description)
        description = f"Linear SVMs on GMM supervectors of {feature_name} features."
        exported_frontend = frontend_dir if exportable else None
        systems = [
            TrainedSystem(
                name, fitted, exported_frontend, extractor_dir, member=True, description=description
            )
        ]
        if config.experiments:
            systems += run_paper_experiments(iterations, name)
        write_systems(output_dir, training_set, systems)


if __name__ == "__main__":
    run(main, SETTINGS)
