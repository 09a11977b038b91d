"""Readers for the files that the recipe's stages write, as inputs of an evaluation."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from lidrec.config.options import apply_options, list_options, read_conf
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.caveats import CAVEATS_FILE_NAME, read_caveats
from lidrec.errors import LidrecError
from lidrec.evaluation.error_analysis import rank_label_errors
from lidrec.evaluation.inputs import FULL_DURATION, EvaluationSet, RunMetadata, complete_key
from lidrec.io.scores import read_scores
from lidrec.io.tabular import read_tsv
from lidrec.io.text import read_text
from lidrec.segmentation.segments import CONDITION_DURATIONS, SegmentDir
from lidrec.systems.reporting import read_diagnostic_tables, read_reported_systems

_TRAINING_SETS = ("train", "dev")
_SOURCE_SET_BY_DERIVED_SET = {"telephone": "test"}
_UTTERANCE_COLUMNS = ["utterance", "language", "speaker", "duration", "path", "start", "end"]
_OPTIONS_WITHOUT_EFFECT = ["nj", "cmd", "cluster"]  # they determine only where jobs run


def _read_llr_table(path: Path) -> pd.DataFrame:
    segments, languages, values = read_scores(path)
    return pd.DataFrame(values, index=segments, columns=languages)


@dataclass(frozen=True, eq=False)
class _LlrFiles(Mapping[str, pd.DataFrame]):
    """The LLR tables in files named SYSTEM.tsv. Each access reads a file and checks it against the key."""

    directory: Path
    system_names: Sequence[str]
    segment_sets: Sequence[set[str]]  # a table has all segments, or the whole utterances
    languages: list[str]

    def __getitem__(self, system_name: str) -> pd.DataFrame:
        path = self.directory / f"{system_name}.tsv"
        table = _read_llr_table(path)
        if list(table.columns) != self.languages or set(table.index.tolist()) not in self.segment_sets:
            raise LidrecError(
                f"{path}: its segments or languages are not those of the key. Rerun from stage 1."
            )
        return table

    def __contains__(self, system_name: object) -> bool:
        return system_name in self.system_names

    def __iter__(self) -> Iterator[str]:
        return iter(self.system_names)

    def __len__(self) -> int:
        return len(self.system_names)


def _read_utterances(set_dir: Path) -> pd.DataFrame:
    """Read a row of _UTTERANCE_COLUMNS for each utterance in a set's segments directory."""
    segment_dir = SegmentDir(set_dir)
    rows = [
        (
            utterance.id,
            utterance.language,
            utterance.speaker if utterance.speaker_known else "",
            utterance.duration,
            utterance.source.entry,
            utterance.start,
            utterance.end,
        )
        for shard in segment_dir.shard_durations
        for utterance in segment_dir.read_utterances(shard).values()
    ]
    table = pd.DataFrame(rows, columns=_UTTERANCE_COLUMNS).astype({"start": float, "end": float})
    return table.drop_duplicates("utterance")  # an utterance's segments may be in several shards


def _read_key(set_dir: Path) -> pd.DataFrame:
    """Read a set's key, with `start` and `end` for the segments that are whole utterances."""
    locations = _read_utterances(set_dir).set_index("utterance")[["start", "end"]]
    return complete_key(read_tsv(set_dir / "key.tsv").join(locations, on="segment"))


def _read_corpus_info(data_dir: Path) -> tuple[str, bool]:
    """Read the corpus's name, and whether its speech is synthetic."""
    info = json.loads(read_text(data_dir / "info.json"))
    return info["corpus"], info["synthetic"]


def read_test_set(segments_dir: Path, fusion_dir: Path, llrs_dir: Path, set_name: str) -> EvaluationSet:
    """Read the key of `set_name`. The set's LLR tables are read on access."""
    languages, systems = read_reported_systems(fusion_dir)
    key = _read_key(segments_dir / set_name)
    segment_sets = [set(rows["segment"].tolist()) for rows in (key, key[key["duration"] == FULL_DURATION])]
    open_set_dir = llrs_dir / set_name / "open"
    open_set_names = [path.stem for path in open_set_dir.glob("*.tsv")]
    return EvaluationSet(
        name=set_name,
        key=key,
        languages=languages,
        llrs=_LlrFiles(llrs_dir / set_name, [system.name for system in systems], segment_sets, languages),
        open_set_llrs=_LlrFiles(open_set_dir, open_set_names, segment_sets, languages),
        durations=[*map(str, CONDITION_DURATIONS), FULL_DURATION],
    )


def add_data_caveats(test_sets: Sequence[EvaluationSet], data_dir: Path) -> list[EvaluationSet]:
    """Mark results on synthetic speech, and give each set stage 0's caveats, except other test sets' ones."""
    _, is_synthetic = _read_corpus_info(data_dir)
    caveats = read_caveats(data_dir / CAVEATS_FILE_NAME)
    annotated_sets = []
    for test_set in test_sets:
        source_name = _SOURCE_SET_BY_DERIVED_SET.get(test_set.name, test_set.name)
        other_names = {other.name for other in test_sets} - {test_set.name, source_name}
        messages = dict.fromkeys(caveat.message for caveat in caveats if caveat.set not in other_names)
        qualifier = "synthetic speech" if source_name == "test" else "trained on synthetic speech"
        annotated_sets.append(
            replace(test_set, qualifier=qualifier if is_synthetic else "", caveats=list(messages))
        )
    return annotated_sets


def _read_dropped_utterances(data_dir: Path, segments_dir: Path) -> pd.DataFrame:
    """Read the utterances that stages 0 and 1 dropped or warned about."""
    paths = [data_dir / "dropped.tsv", *sorted(segments_dir.glob("*/dropped.tsv"))]
    return pd.concat([read_tsv(path) for path in paths], ignore_index=True).drop_duplicates()


def _read_settings(settings_file: Path) -> pd.DataFrame:
    """Read the option, value, default and help of each setting that can affect results."""
    defaults = list_options(RecipeConfig())
    chosen = list_options(apply_options(RecipeConfig(), read_conf(settings_file, defaults)))
    hidden = list_options(RecipeConfig(), _OPTIONS_WITHOUT_EFFECT)
    rows = [
        (name, ",".join(chosen[name].texts), ",".join(default.texts), default.help)
        for name, default in defaults.items()
        if name not in hidden
    ]
    return pd.DataFrame(rows, columns=["option", "value", "default", "help"])


def _read_utterance_by_segment(set_dir: Path, segment_ids: Container[str]) -> dict[str, str]:
    """Map each whole utterance and each training chunk among `segment_ids` to its utterance."""
    return {
        segment.id: key
        for key, segments in SegmentDir(set_dir).iterate_utterance_segments()
        for segment in segments
        if segment.id in segment_ids
    }


def read_run_metadata(
    data_dir: Path, segments_dir: Path, fusion_dir: Path, settings_file: Path | None
) -> RunMetadata:
    """Read what the report shows about a run besides its test scores."""
    corpus, is_synthetic = _read_corpus_info(data_dir)
    title_suffix = " (synthetic speech)" if is_synthetic else ""
    training_utterances = pd.concat(
        [_read_utterances(segments_dir / name).assign(set=name) for name in _TRAINING_SETS], ignore_index=True
    )
    held_out_llrs = _read_llr_table(fusion_dir / "held_out_llrs.tsv")
    held_out_ids = set(held_out_llrs.index.tolist())
    utterance_by_segment = {
        **_read_utterance_by_segment(segments_dir / name, held_out_ids) for name in _TRAINING_SETS
    }
    return RunMetadata(
        corpus=corpus,
        is_synthetic=is_synthetic,
        systems=read_reported_systems(fusion_dir)[1],
        diagnostic_tables={
            title + title_suffix: table for title, table in read_diagnostic_tables(fusion_dir).items()
        },
        training_utterances=training_utterances,
        label_errors=rank_label_errors(training_utterances, held_out_llrs, utterance_by_segment),
        dropped_utterances=_read_dropped_utterances(data_dir, segments_dir),
        settings=_read_settings(settings_file) if settings_file else None,
    )
