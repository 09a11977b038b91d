"""What `evaluate` and `calibrate` share: their options, and scoring a corpus with a model."""

import argparse
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lidrec.cli.argument_parser import CommandParser
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.analysis_cache import AnalysisCache
from lidrec.corpus.audio_index import AudioIndex
from lidrec.corpus.labels import find_matching_label
from lidrec.corpus.preparation import PreparedSets, SetPreparer
from lidrec.corpus.previous_split import PreviousSplit
from lidrec.corpus.rows import load_corpus_layout
from lidrec.errors import LidrecError
from lidrec.evaluation.command_line import add_recipe_options
from lidrec.inference.corpus_scoring import ScoredCorpus, score_utterances
from lidrec.inference.member_scoring import MemberScorer
from lidrec.inference.model import Model, get_context_seconds, is_zero_shot
from lidrec.systems.embedding.whisper_languages import find_whisper_language
from lidrec.utils.console import Console, ProgressEstimator

logger = logging.getLogger(__name__)

_RECIPE_OPTIONS = (
    *("languages", "data.label_map", "data.split_calls", "data.max_test_hours"),
    *("segments.max_per_speaker", "seed"),
)


def create_corpus_parser(
    program_name: str, description: str | None, option_names: Sequence[str] = ()
) -> CommandParser:
    """Create a parser for MODEL, the corpus, and the recipe's options of `option_names`."""
    parser = CommandParser(program_name, description)
    parser.add_argument("model", metavar="MODEL", help="an exported model, or a Whisper name or directory")
    parser.add_argument("--corpus", default="folders", metavar="NAME", help="the layout; default: folders")
    parser.add_argument("--corpus-dir", type=Path, required=True, metavar="DIR", help="the labelled audio")
    parser.add_argument(
        "--nj", type=int, default=0, metavar="N", help="processes; default: the available cores"
    )
    add_recipe_options(parser, [*_RECIPE_OPTIONS, *option_names])
    return parser


def find_model_language(label: str, model: Model) -> str | None:
    """Return the language of `model` that `label` names, or that it is a dialect of.

    For a zero-shot model, `label` may also be a locale, an ISO 639 code or an English name.
    """
    language = find_matching_label(label, model.languages)
    if language is None and is_zero_shot(model):
        index = find_whisper_language(label, model.languages)
        return None if index is None else model.languages[index]
    return language


def read_labeled_set(
    arguments: argparse.Namespace, config: RecipeConfig, set_names: Sequence[str], model: Model
) -> PreparedSets:
    """Read the first of `set_names` that the corpus has, or else all of it, as the set `test`.

    A label that `find_model_language` matches gets the model's spelling.
    """
    layout = load_corpus_layout(arguments.corpus)
    with AnalysisCache(None) as cache:
        preparer = SetPreparer(config, AudioIndex(cache, lambda *_: None), PreviousSplit())
        prepared = preparer.prepare_single_set(layout, arguments.corpus_dir, set_names)
    utterances = prepared.sets["test"]
    labels = sorted({utterance.language for utterance in utterances} - {""})
    model_labels = {label: match for label in labels if (match := find_model_language(label, model))}
    if not model_labels:
        raise LidrecError(
            f"{arguments.corpus_dir}: none of its labels ({', '.join(labels[:10])}) is a language of "
            f"the model ({', '.join(model.languages[:20])}). Rename them with --data.label-map."
        )
    for note in prepared.notes:
        logger.info("%s", note)
    if other_labels := [label for label in labels if label not in model_labels]:
        logger.info("Out of set, since the model lacks them: %s.", ", ".join(other_labels))
    prepared.sets["test"] = [
        replace(utterance, language=model_labels.get(utterance.language, utterance.language))
        for utterance in utterances
    ]
    return prepared


def score_labeled_set(
    model: Model,
    system_names: Iterable[str],
    prepared: PreparedSets,
    config: RecipeConfig,
    process_count: int,
) -> ScoredCorpus:
    """Run the members of `system_names`, with progress on standard error."""
    member_names = {*model.systems[name].members for name in system_names}
    scorer = MemberScorer({name: model.load_member(name) for name in sorted(member_names)})
    console = Console()
    progress = ProgressEstimator("segments")
    try:
        return score_utterances(
            model.vad,
            scorer,
            prepared.sets["test"],
            context_seconds=get_context_seconds(model),
            max_per_speaker=config.segments.max_per_speaker,
            seed=config.seed,
            process_count=process_count,
            report_progress=lambda *counts: console.show_progress(progress.format_progress(*counts)),
        )
    finally:
        console.clear_progress()
