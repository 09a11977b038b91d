"""The results of a batch as a Kaldi data directory, with the predicted languages in utt2lang."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lidrec.batch.inputs import BatchInput
from lidrec.batch.recognition import InputOutcome
from lidrec.corpus.data_dir import NO_FOLD, Utterance, write_data_dir
from lidrec.errors import LidrecError
from lidrec.evaluation.output_directory import check_outputs, stage_outputs
from lidrec.inference.result import NO_SPEECH, UNDECIDED
from lidrec.io.audio import AudioSource, probe_audio
from lidrec.io.rttm import format_rttm_field

_COMMAND_NAME = "identify"
_TABLE_NAMES = ("wav.scp", "utt2lang", "utt2spk", "spk2utt", "utt2dur")  # written for any inputs


def check_output_data_dir(directory: Path) -> None:
    """Fail before the batch runs if `directory` is unwritable, or has tables from another source."""
    check_outputs(directory, _COMMAND_NAME, [], _TABLE_NAMES)


def _format_wav_scp_entry(path: str) -> str:
    """Return an entry that reads the file `path`, even if wav.scp would take its name for a command."""
    path = os.path.abspath(path)
    if "\n" in path or "\r" in path:
        raise LidrecError(f"--output-data-dir: wav.scp cannot hold the path {path!r}. Rename the file.")
    return f"cat {shlex.quote(path)} |" if path.endswith("|") or path != path.rstrip() else path


def _build_utterances(
    batch_input: BatchInput, outcome: InputOutcome, input_id: str, is_timeline: bool
) -> Iterator[Utterance]:
    """Yield an utterance for each result that names a class."""
    source, start, end, _ = batch_input.excerpt
    if not source.is_command:
        source = AudioSource(_format_wav_scp_entry(source.entry), source.channel)
    for side, results in outcome.results_by_side.items():
        recording = f"{input_id}-{side}" if side else input_id
        side_source = replace(source, channel="AB".index(side)) if side else source
        for result in results:
            if result.language in (NO_SPEECH, UNDECIDED):
                continue
            utterance_id = recording
            if is_timeline:
                start, end = result.start, result.end
                utterance_id = f"{recording}-{round(100 * start):08d}"
            yield Utterance(
                id=utterance_id,
                recording=recording,
                source=side_source,
                start=start,
                end=end,
                duration=(probe_audio(source).duration if end is None else end) - start,
                speaker=recording,
                language=format_rttm_field(result.language),
                fold=NO_FOLD,
                call=input_id if side else "",
            )


def write_output_data_dir(
    directory: Path,
    inputs: Sequence[BatchInput],
    outcomes: Sequence[InputOutcome],
    recording_ids: Mapping[str, str],
    is_timeline: bool,
) -> None:
    """Write the inputs that have a language. With `is_timeline`, each interval becomes a segment."""
    utterances = {
        utterance.id: utterance
        for batch_input, outcome in zip(inputs, outcomes, strict=True)
        for utterance in _build_utterances(batch_input, outcome, recording_ids[batch_input.name], is_timeline)
    }
    if not utterances:
        raise LidrecError(
            f"--output-data-dir {directory}: no input has a language, so there is nothing to write."
        )
    with stage_outputs(directory, _COMMAND_NAME, []) as staging_directory:
        write_data_dir(staging_directory, list(utterances.values()))
