"""Keys from other tools: tables, Kaldi's utt2lang, and data directories."""

from pathlib import Path

import pandas as pd

from lidrec.corpus.column_names import LANGUAGE_ALIASES, SEGMENT_ALIASES, SPEAKER_ALIASES
from lidrec.corpus.rows import parse_condition
from lidrec.errors import LidrecError
from lidrec.evaluation.inputs import FULL_DURATION
from lidrec.io.table_numbers import parse_times
from lidrec.io.tabular import ColumnAliases, TableFile
from lidrec.io.text import read_key_value_file

KEY_ALIASES: ColumnAliases = {
    "segment": SEGMENT_ALIASES,
    "language": (*LANGUAGE_ALIASES, "truth"),
    "speaker": SPEAKER_ALIASES,
    "duration": ("duration", "condition", "nominalduration", "speechduration", "dur"),
    "seconds": ("seconds",),
    "path": ("path", "filepath", "file", "filename"),
}
_MAX_CONDITION_COUNT = 8


def _assign_conditions(key: pd.DataFrame, duration_unit: str, path: Path) -> pd.DataFrame:
    """Normalize the `duration` column, which holds either nominal durations or the segments' lengths."""
    seconds = parse_times(key[["duration"]], {"duration": duration_unit}, path)["duration"]
    is_number = seconds > 0
    durations = key["duration"].str.casefold().mask(is_number, seconds.map("{:g}".format))
    if durations.nunique() > _MAX_CONDITION_COUNT or (seconds[is_number] % 1 != 0).any():
        return key.assign(duration=FULL_DURATION, seconds=durations)
    nist_conditions = durations.map(parse_condition)
    if nist_conditions.notna().all():
        durations = nist_conditions
    return key.assign(duration=durations.replace("", FULL_DURATION))


def build_key(rows: pd.DataFrame, path: Path, duration_unit: str = "") -> pd.DataFrame:
    """Build a key with the columns of `KEY_ALIASES` from `rows`, which are indexed by their line in `path`.

    Identical rows are merged. A segment may have a row in several conditions.
    """
    key = rows.reindex(columns=list(KEY_ALIASES), fill_value="").astype(str).drop_duplicates()
    if (is_unnamed := key["segment"] == "").any():
        raise LidrecError(
            f"{path}, line {is_unnamed.idxmax()}: no segment is named. Name it or remove the line."
        )
    if key.empty:
        return key
    key = _assign_conditions(key, duration_unit, path).drop_duplicates()
    has_other_language = key["language"] != key.groupby("segment")["language"].transform("first")
    if (is_conflict := key.duplicated(["segment", "duration"]) | has_other_language).any():
        line_number = is_conflict.idxmax()
        raise LidrecError(
            f"{path}, line {line_number}: {key.at[line_number, 'segment']} is listed twice. Remove one line."
        )
    return key.reset_index(drop=True)


def _read_data_dir_key(data_dir: Path) -> pd.DataFrame:
    def read_optional_table(name: str) -> dict[str, str]:
        return read_key_value_file(data_dir / name) if (data_dir / name).is_file() else {}

    rows = pd.DataFrame(read_key_value_file(data_dir / "utt2lang").items(), columns=["segment", "language"])
    speakers = rows["segment"].map(read_optional_table("utt2spk"))
    recordings = {key: "".join(value.split()[:1]) for key, value in read_optional_table("segments").items()}
    clusters = rows["segment"].map(read_optional_table("utt2cluster"))
    # By Kaldi's convention, an unknown speaker has the id of the utterance or of its recording.
    is_unknown = (speakers == rows["segment"]) | (speakers == rows["segment"].map(recordings))
    speakers = speakers.astype(object).mask(is_unknown & clusters.notna(), clusters)
    rows["speaker"] = speakers.mask(speakers == rows["segment"])
    if not (data_dir / "segments").exists():
        rows["path"] = rows["segment"].map(read_optional_table("wav.scp"))
    return build_key(rows.astype(object).fillna(""), data_dir)


def _read_label_pairs(table: TableFile) -> pd.DataFrame:
    cells = table.read_without_header()
    labels = pd.Series([" ".join(filter(None, row[1:])) for row in cells.to_numpy()], cells.index)
    if labels.empty or (labels == "").any():
        raise LidrecError(
            f"{table.path}: not a key. Give a header with `segment` and `language`, or a utt2lang."
        )
    return build_key(pd.DataFrame({"segment": cells[0], "language": labels}), table.path)


def read_key(path: Path) -> pd.DataFrame:
    """Read a table with the columns segment and language, a Kaldi utt2lang, or a data directory."""
    if path.is_dir():
        return _read_data_dir_key(path)
    table = TableFile(path)
    if header := table.find_header(KEY_ALIASES, ["segment", "language"]):
        return build_key(table.read_rows(header), path, header.get_unit("duration"))
    return _read_label_pairs(table)
