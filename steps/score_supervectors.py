#!/usr/bin/env python3
"""Score test sets with the back ends of a GMM-SVM system. SET/SYSTEM.tsv holds the raw scores.

The last inputs are four directories per set: its segments, features, posteriors and supervectors.
Supervectors that are not stored are computed from the posteriors.

Example:
  steps/score_supervectors.py exp/systems/gmm_svm exp/mfcc/frontend exp/mfcc/supervectors/train/extractor \\
    exp/segments/test exp/mfcc/{feats,posteriors,supervectors}/test exp/raw_scores/gmm_svm
"""

from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.gmm_svm.supervector_dir import SupervectorDir
from lidrec.systems.raw_scores import group_set_dirs, write_raw_scores
from lidrec.systems.serialization import load_component

SETTINGS: list[str] = []


def main(job: Job, system_dir: Path, frontend_dir: Path, extractor_dir: Path, *set_dirs: Path) -> None:
    sets = group_set_dirs(set_dirs, ("segments", "features", "posteriors", "supervectors"))
    extractor = load_component(extractor_dir)
    with job.output() as output_dir:
        for segments_dir, feats_dir, posteriors_dir, supervectors_dir in sets:
            features = FeatureDir(feats_dir, frontend_dir)
            supervectors = SupervectorDir(supervectors_dir, extractor, features, posteriors_dir)
            write_raw_scores(system_dir, segments_dir, supervectors.iterate_supervectors, output_dir)


if __name__ == "__main__":
    run(main, SETTINGS)
