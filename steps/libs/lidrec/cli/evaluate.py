"""Measure a model's error on labelled audio, and write stage 11's tables and report to OUT.

The corpus's test set is used if it has one, and otherwise all of it. With --rttm, the timelines of the
recordings are scored against that reference instead.

Examples:
  lidrec evaluate exp/model --corpus folders --corpus-dir ~/calls evaluation
  lidrec evaluate exp/model --corpus-dir ~/meetings --rttm reference.rttm evaluation
"""

import argparse
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np
import pandas as pd

from lidrec.calibration.score_conversion import convert_scores_to_llrs
from lidrec.cli.evaluate_timelines import TIMELINE_FILES, evaluate_timelines
from lidrec.cli.labeled_audio import create_corpus_parser, read_labeled_set, score_labeled_set
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.rows import DroppedUtterance, load_corpus_layout
from lidrec.evaluation.command_line import build_config
from lidrec.evaluation.inputs import FULL_DURATION, EvaluationSet, RunMetadata, build_llr_tables
from lidrec.evaluation.output_directory import check_outputs, stage_outputs
from lidrec.evaluation.pipeline import write_evaluation
from lidrec.inference.model import Model, is_zero_shot, select_system
from lidrec.inference.zero_shot import open_model
from lidrec.segmentation.segments import CONDITION_DURATIONS
from lidrec.systems.reporting import ReportedSystem

_COMMAND_NAME = "evaluate"
_RESULT_FILES = ("results.tsv", "results.txt", "thresholds.tsv", "report.html")  # written for any corpus


def _select_target_languages(model: Model, corpus_languages: Set[str]) -> list[str]:
    """A zero-shot model, calibrated or not, has no targets of its own, so those of the corpus are used."""
    shared_languages = [language for language in model.target_languages if language in corpus_languages]
    if is_zero_shot(model) and len(shared_languages) >= 2:
        return shared_languages
    return model.target_languages


def evaluate_segments(arguments: argparse.Namespace, config: RecipeConfig, output_dir: Path) -> str:
    """Write the results to `output_dir`, and return their summary."""
    model = open_model(arguments.model)
    primary_name = select_system(model, arguments.system)
    system_names = [primary_name] if arguments.system else list(model.systems)
    prepared = read_labeled_set(arguments, config, ["test"], model)
    corpus = score_labeled_set(model, system_names, prepared, config, arguments.nj)

    is_target = np.isin(model.languages, _select_target_languages(model, set(corpus.key["language"])))
    target_languages = np.array(model.languages)[is_target].tolist()
    systems = {name: model.systems[name] for name in system_names}
    llrs = convert_scores_to_llrs(systems, corpus.scores, corpus.speech_durations, is_target)
    segment_ids = [segment.id for segment in corpus.segments]
    is_synthetic = load_corpus_layout(arguments.corpus).is_synthetic
    test_set = EvaluationSet(
        name="test",
        key=corpus.key,
        languages=target_languages,
        llrs=build_llr_tables(llrs.closed_set, segment_ids, target_languages),
        open_set_llrs=build_llr_tables(llrs.open_set, segment_ids, target_languages),
        durations=[*map(str, CONDITION_DURATIONS), FULL_DURATION],
        qualifier="synthetic speech" if is_synthetic else "",
        caveats=[caveat.message for caveat in prepared.caveats],
    )
    dropped = prepared.dropped + [
        DroppedUtterance(utterance.id, utterance.source.entry, "trial with no evidence", "no speech")
        for utterance, spans, _ in corpus.set_speech
        if utterance.duration and not spans
    ]
    metadata = RunMetadata(
        corpus=arguments.corpus,
        is_synthetic=is_synthetic,
        systems=[
            ReportedSystem(name, is_primary=name == primary_name, is_headline=name == primary_name)
            for name in system_names
        ],
        dropped_utterances=pd.DataFrame(dropped, columns=list(DroppedUtterance._fields)),
    )
    return write_evaluation([test_set], output_dir, config.scoring, config.seed, metadata)


def main(words: Sequence[str], program_name: str) -> None:
    parser = create_corpus_parser(program_name, __doc__, ["scoring"])
    parser.add_argument("output_dir", metavar="OUT", type=Path)
    parser.add_argument("--system", help="one of the model's systems; default: all, or for --rttm the fusion")
    parser.add_argument("--rttm", type=Path, metavar="FILE", help="the reference timelines")
    parser.add_argument("--switch-cost", type=float, metavar="NATS", help="for --rttm; default: the model's")
    arguments = parser.parse_intermixed_args(words)
    config = build_config(arguments)
    if arguments.switch_cost is not None and not arguments.rttm:
        parser.error("--switch-cost requires --rttm")
    inputs, output_names = ([arguments.rttm], TIMELINE_FILES) if arguments.rttm else ([], _RESULT_FILES)
    check_outputs(arguments.output_dir, _COMMAND_NAME, inputs, output_names)
    with stage_outputs(arguments.output_dir, _COMMAND_NAME, inputs) as staging_dir:
        if arguments.rttm:
            summary = evaluate_timelines(arguments, config, staging_dir)
        else:
            summary = evaluate_segments(arguments, config, staging_dir)
    print(summary.rstrip("\n"))
    print(f"The results are in {arguments.output_dir}.")
