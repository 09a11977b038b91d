"""Import of another experiment's phone recognizers (--phones.recogniser-dir)."""

import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path

from lidrec.corpus.speaker_names import compute_speaker_key
from lidrec.errors import LidrecError
from lidrec.phone_recognition.training import NO_FOLD
from lidrec.systems.parts import Frontend
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.extractor import ParallelRecognizers
from lidrec.systems.pprlm.recognizer_dir import FRONTEND_SUBDIR, SPEAKERS_FILE, TrainedRecognizers
from lidrec.systems.serialization import load_component

logger = logging.getLogger(__name__)


def import_recognizers(
    config: PhonesConfig, frontend: Frontend, speakers: Collection[str]
) -> TrainedRecognizers:
    """Read `config.recogniser_dir`, and apply this experiment's decoding options.

    A speaker of the other experiment's training set is later decoded by the models without their fold.

    Raises:
        LidrecError: if the recognizers used another front end, or their phone corpus has one of `speakers`.
    """
    source_dir = Path(config.recogniser_dir)
    if not (source_dir / FRONTEND_SUBDIR).is_dir() or not isinstance(
        recognizers := load_component(source_dir), ParallelRecognizers
    ):
        raise LidrecError(f"{source_dir}: no phone recognizers found. Expected a run's exp/plp/recognisers.")
    source_frontend = load_component(source_dir / FRONTEND_SUBDIR)
    if vars(source_frontend) != vars(frontend):
        raise LidrecError(
            f"{source_dir}: these recognizers were trained on other features. Use that run's --plp options, "
            "and --plp.vtln=0 if it was of release 0.1."
        )

    if (source_dir / SPEAKERS_FILE).is_file():
        trained = TrainedRecognizers.read(source_dir)
    else:
        logger.warning(
            "%s is from release 0.1, which did not record its training speakers. If this experiment has any "
            "of them, its error rates are too low. Train the recognizers again to rule that out.",
            source_dir,
        )
        trained = TrainedRecognizers({NO_FOLD: recognizers}, {}, [])
    # The two experiments may spell a name differently.
    folds_by_key = {compute_speaker_key(name): folds for name, folds in trained.folds_by_speaker.items()}
    shared_folds = {
        name: folds for name in sorted(speakers) if (folds := folds_by_key.get(compute_speaker_key(name)))
    }
    if shared := [name for name, folds in shared_folds.items() if NO_FOLD in folds]:
        raise LidrecError(
            f"{source_dir}: the recognizers' phone corpus has {len(shared)} speakers of this experiment, "
            f"such as {shared[0]}, whose error rates would be too low. Replace --phones.recogniser-dir "
            "with --phone-corpus-dir, which excludes them."
        )
    by_held_out_fold = {
        fold: dataclasses.replace(
            recognizers,
            beam=config.beam,
            prior_weight=config.prior_weight,
            frame_step=config.frame_step,
            keeps_alternative_starts=True,
        )
        for fold, recognizers in trained.by_held_out_fold.items()
    }
    return TrainedRecognizers(
        by_held_out_fold, {**trained.folds_by_speaker, **shared_folds}, trained.summaries
    )
