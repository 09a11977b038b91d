#!/usr/bin/env python3
"""Train PPRLM's back end, the n-gram SVM and, with --pprlm.paper-systems, the paper's ten systems.

Example:
  steps/train_pprlm.py --name=pprlm exp/plp/ngrams exp/plp/frontend exp/plp/feats/dev exp/segments/train \\
    exp/plp/counts/train exp/segments/dev exp/plp/counts/dev exp/systems/pprlm
"""

import logging
from pathlib import Path

import numpy as np

from lidrec.io.kaldi_table import ScpReader
from lidrec.jobs.step import Job, run
from lidrec.model_selection.training_set import MAX_BACKEND_ROWS, TrainingSet
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.gmm_svm.config import SvmConfig
from lidrec.systems.pprlm.backends import fit_ngram_svm, fit_score_backend
from lidrec.systems.pprlm.config import PprlmConfig
from lidrec.systems.pprlm.ngram_counts import CountedSet
from lidrec.systems.pprlm.paper_experiments import train_paper_systems, write_real_time_factors
from lidrec.systems.pprlm.score_layout import ScoreVectorLayout
from lidrec.systems.serialization import load_component
from lidrec.systems.system_dir import TrainedSystem, write_systems

logger = logging.getLogger(__name__)

SETTINGS = [
    *("pprlm.backend", "pprlm.paper-systems", "pprlm.svm-ngrams", "pprlm.svm-cost", "pprlm.svm-keep"),
    *("svm.budget", "seed"),
]


def main(
    job: Job,
    ngrams_dir: Path,
    frontend_dir: Path,
    dev_feats: Path,
    train_segments: Path,
    train_counts: Path,
    dev_segments: Path,
    dev_counts: Path,
    *,
    name: str = "pprlm",
) -> None:
    config, seed = job.settings.get_group(PprlmConfig), job.settings.seed
    layout = ScoreVectorLayout.read(ngrams_dir)
    extractor_dir = ngrams_dir / "extractor"
    extractor = load_component(extractor_dir)
    exported_frontend_dir = frontend_dir if extractor.recognizers else None

    training_set = TrainingSet.read(train_segments, dev_segments).subsample_rows(MAX_BACKEND_ROWS, seed)
    # Augmented copies beyond --phones.copies were not decoded.
    train_vectors = ScpReader(ngrams_dir / "train" / "vectors.scp")
    has_vector = training_set.is_dev | [
        segment_id in train_vectors for segment_id in training_set.segment_ids
    ]
    training_set = training_set.select_rows(np.flatnonzero(has_vector))
    vectors = training_set.read_vectors(ngrams_dir / "train", ngrams_dir / "dev")

    recognizer_count = len(layout.recognizer_names)
    fitted = fit_score_backend(
        vectors,
        training_set,
        layout,
        recognizer_indices=range(recognizer_count),
        use_groups=True,
        backend_name=config.backend,
        seed=seed,
    )
    logger.info("%s: %d recognizers, back end %s", name, recognizer_count, fitted.description)
    description = "Parallel phone recognizers followed by a phone n-gram model of each language (PPRLM)."
    systems = [
        TrainedSystem(
            name, fitted, exported_frontend_dir, extractor_dir, member=True, description=description
        )
    ]
    if config.svm_ngrams:
        fitted = fit_ngram_svm(
            CountedSet(SegmentDir(train_segments), train_counts),
            CountedSet(SegmentDir(dev_segments), dev_counts),
            training_set,
            extractor,
            config,
            first_column=vectors.shape[1],
            max_row_count=job.settings.get_group(SvmConfig).budget,
            seed=seed,
        )
        description = "Linear SVMs on the phone n-gram counts of the same recognizers."
        systems.append(
            TrainedSystem(
                f"{name}_ngram_svm",
                fitted,
                exported_frontend_dir,
                extractor_dir,
                member=True,
                description=description,
            )
        )
    paper_systems = (
        train_paper_systems(name, vectors, training_set, layout, seed) if config.paper_systems else []
    )
    with job.output() as output_dir:
        write_systems(output_dir, training_set, systems + paper_systems)
        if paper_systems and extractor.recognizers:
            features = FeatureDir(dev_feats, frontend_dir)
            write_real_time_factors(output_dir, name, paper_systems, extractor, features, seed)


if __name__ == "__main__":
    run(main, SETTINGS)
