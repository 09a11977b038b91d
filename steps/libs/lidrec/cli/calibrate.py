"""Adapt a model's calibration and out-of-set detection to labelled audio, as the new model OUT_MODEL.

A few dozen recordings suffice. Labels that the model lacks are out-of-set examples. The corpus's dev set is
used if it has one, else its train set, and otherwise all of it.

Example:
  lidrec calibrate exp/model --corpus folders --corpus-dir ~/calls adapted_model
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupKFold

from lidrec import metrics
from lidrec.calibration.calibrated_system import CalibratedSystem, MemberScores
from lidrec.cli.labeled_audio import create_corpus_parser, read_labeled_set, score_labeled_set
from lidrec.errors import LidrecError
from lidrec.evaluation.command_line import build_config
from lidrec.evaluation.output_directory import check_directory_writable
from lidrec.inference.model import save_model
from lidrec.inference.zero_shot import open_model
from lidrec.utils.arrays import Indices, Matrix, Vector

_MIN_SEGMENT_COUNT = 10
_FOLD_COUNT = 5


def _select_rows(scores: MemberScores, rows: Indices) -> dict[str, Matrix]:
    return {name: values[rows] for name, values in scores.items()}


def _describe_calibration(log_likelihoods: Matrix, labels: Indices) -> str:
    llrs = metrics.compute_detection_llrs(log_likelihoods)
    mean_probability = np.exp(metrics.compute_log_softmax(log_likelihoods).max(axis=1)).mean()
    return (
        f"accuracy {100 * (llrs.argmax(axis=1) == labels).mean():.1f} %, "
        f"mean probability {100 * mean_probability:.1f} %, Cllr {metrics.compute_cllr(llrs, labels):.3f}"
    )


def summarize_adaptation(
    system: CalibratedSystem, scores: MemberScores, durations: Vector, labels: Indices, speakers: Vector
) -> str:
    """Compare `system` with its adaptation on in-set segments. The latter is cross-validated by speaker."""
    lines = [f"Before: {_describe_calibration(system.compute_log_likelihoods(scores, durations), labels)}."]
    fold_count = min(_FOLD_COUNT, len(set(speakers)))
    if fold_count > 1:
        held_out = np.zeros_like(system.compute_log_likelihoods(scores, durations))
        for fitted_rows, scored_rows in GroupKFold(fold_count).split(labels, groups=speakers):
            adapted = system.adapt_to_sample(
                _select_rows(scores, fitted_rows), durations[fitted_rows], labels[fitted_rows]
            )
            held_out[scored_rows] = adapted.compute_log_likelihoods(
                _select_rows(scores, scored_rows), durations[scored_rows]
            )
        lines.append(f"After, on held-out speakers: {_describe_calibration(held_out, labels)}.")
    return "\n".join(lines)


def main(words: Sequence[str], program_name: str) -> None:
    parser = create_corpus_parser(program_name, __doc__)
    parser.add_argument("output_dir", metavar="OUT_MODEL", type=Path)
    arguments = parser.parse_intermixed_args(words)
    config = build_config(arguments)
    output_dir = arguments.output_dir
    if output_dir.exists() and (not output_dir.is_dir() or any(output_dir.iterdir())):
        raise LidrecError(f"{output_dir}: it exists and will not be overwritten. Name a new directory.")
    check_directory_writable(output_dir.absolute().parent)

    model = open_model(arguments.model)
    prepared = read_labeled_set(arguments, config, ["dev", "train", ""], model)
    prepared.sets["test"] = [utterance for utterance in prepared.sets["test"] if utterance.language]
    corpus = score_labeled_set(model, model.systems, prepared, config, arguments.nj)
    segments = [segment for segment in corpus.segments if segment.chunk_parts]
    label_by_language = {language: label for label, language in enumerate(model.languages)}
    labels = np.array([label_by_language.get(segment.language, metrics.OUT_OF_SET) for segment in segments])
    durations = np.array([segment.speech_duration for segment in segments])
    in_set_rows = np.flatnonzero(labels != metrics.OUT_OF_SET)
    if len(in_set_rows) < _MIN_SEGMENT_COUNT:
        raise LidrecError(
            f"{arguments.corpus_dir}: it has {len(in_set_rows)} segments of speech in the model's languages, "
            f"and calibration needs at least {_MIN_SEGMENT_COUNT}. Add recordings."
        )

    systems = {
        name: system.adapt_to_sample(corpus.scores, durations, labels)
        for name, system in model.systems.items()
    }
    save_model(output_dir, model, systems)
    print(f"Wrote {output_dir}, adapted to {len(segments)} segments of {len(corpus.set_speech)} utterances.")
    print(
        summarize_adaptation(
            model.systems[model.default_system],
            _select_rows(corpus.scores, in_set_rows),
            durations[in_set_rows],
            labels[in_set_rows],
            np.array([segments[row].speaker for row in in_set_rows]),
        )
    )
