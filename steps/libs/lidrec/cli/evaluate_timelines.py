"""`evaluate --rttm`: a model's timelines against a reference."""

import argparse
import contextlib
from collections.abc import Collection
from pathlib import Path

from lidrec.batch.inputs import BatchInput, assign_recording_ids, list_inputs
from lidrec.batch.recognition import BatchOptions, BatchRecognizer
from lidrec.cli.labeled_audio import find_model_language
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.data_tables import format_examples
from lidrec.corpus.labels import compute_label_key, read_label_map
from lidrec.corpus.rows import load_corpus_layout
from lidrec.errors import LidrecError
from lidrec.evaluation.timeline_scoring import score_timelines
from lidrec.inference.recording import Excerpt
from lidrec.inference.zero_shot import open_model
from lidrec.io.audio import AudioSource
from lidrec.io.rttm import RttmTurn, read_rttm, write_rttm
from lidrec.io.tabular import write_table
from lidrec.io.text import read_key_value_file

_RTTM_FILE = "timelines.rttm"
_TABLE_FILE = "timelines.tsv"
TIMELINE_FILES = (_RTTM_FILE, _TABLE_FILE)


def _find_recordings(corpus: str, corpus_path: Path, recording_ids: Collection[str]) -> list[BatchInput]:
    """Return an input for each of `recording_ids`, named by it.

    Ids are matched as `identify --rttm` writes them.
    """
    if corpus == "kaldi" and (corpus_path / "wav.scp").exists():
        entries = read_key_value_file(corpus_path / "wav.scp")
        excerpts = {key: Excerpt(AudioSource(entry)) for key, entry in entries.items()}
    else:
        if corpus_path.is_dir():
            inputs = list_inputs([str(corpus_path)], contextlib.ExitStack())
        else:
            rows = load_corpus_layout(corpus).read_rows(corpus_path.absolute(), lambda _: True)
            inputs = [BatchInput.from_path(str(corpus_path.parent / row.path)) for row in rows]
        id_by_name = assign_recording_ids(inputs)
        excerpts = {id_by_name[name]: excerpt for name, excerpt in inputs}
    if missing_ids := [key for key in recording_ids if key not in excerpts]:
        raise LidrecError(
            f"{corpus_path}: no audio for the reference's recordings {format_examples(missing_ids)}. "
            f"Its recordings are {format_examples(excerpts)}."
        )
    return [BatchInput(key, excerpts[key]) for key in recording_ids]


def _match_labels(labels: Collection[str], model_name: str, config: RecipeConfig) -> dict[str, str | None]:
    """Return the model's language for each of `labels`, or None if it has none."""
    model = open_model(model_name)
    label_map = read_label_map(Path(config.data.label_map)) if config.data.label_map else {}
    return {
        label: find_model_language(label_map.get(compute_label_key(label), label), model)
        for label in sorted(labels)
    }


def evaluate_timelines(arguments: argparse.Namespace, config: RecipeConfig, output_dir: Path) -> str:
    """Write TIMELINE_FILES to `output_dir`, and return a summary."""
    # Kaldi's diarization recipes write channel 0 for a mono recording.
    reference = [turn._replace(channel=turn.channel or 1) for turn in read_rttm(arguments.rttm)]
    if not reference:
        raise LidrecError(f"{arguments.rttm}: it has no SPEAKER lines.")
    inputs = _find_recordings(
        arguments.corpus, arguments.corpus_dir, dict.fromkeys(turn.recording for turn in reference)
    )
    options = BatchOptions(
        arguments.model,
        arguments.system,
        ",".join(config.languages),
        sides=any(turn.channel == 2 for turn in reference),
        timeline=True,
        switch_cost=arguments.switch_cost,
    )
    model_labels = _match_labels({turn.label for turn in reference}, arguments.model, config)
    if not any(model_labels.values()):
        raise LidrecError(
            f"{arguments.rttm}: none of its labels ({format_examples(model_labels)}) is a language of "
            "the model. Rename them with --data.label-map."
        )

    hypothesis: list[RttmTurn] = []
    for _, outcome in BatchRecognizer(options).recognize_inputs(inputs, arguments.nj):
        if outcome.error:
            raise LidrecError(f"recording {outcome.name}: {outcome.error}.")
        hypothesis += outcome.convert_to_turns(outcome.name)
    reference = [turn._replace(label=model_labels[turn.label] or turn.label) for turn in reference]
    table = score_timelines(reference, hypothesis)
    write_rttm(output_dir / _RTTM_FILE, hypothesis)
    write_table(output_dir / _TABLE_FILE, table, float_format="%.2f")
    total = table.iloc[-1]
    return (
        f"The timelines of {len(inputs)} recordings name the right language for "
        f"{total['accuracy']:.1f} % of the detected speech. With missed speech and false alarms, "
        f"the error rate (LDER) is {total['lder']:.1f} %."
    )
