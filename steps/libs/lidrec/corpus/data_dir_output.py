"""Writing the data tools' results without losing a file that is already there."""

import filecmp
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lidrec.corpus.data_tables import DataTables, format_examples, get_key_type, write_tables
from lidrec.corpus.feature_tables import read_common_frame_shift, write_frame_shift
from lidrec.errors import LidrecError


@contextmanager
def _write_staged_tables(directory: Path, tables: DataTables) -> Iterator[Path]:
    """Write `tables` to a temporary subdirectory of `directory`, and move them up if the block succeeds."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging.", dir=directory) as name:
        staging_directory = Path(name)
        write_tables(staging_directory, tables.items())
        yield staging_directory
        for path in staging_directory.iterdir():
            path.replace(directory / path.name)


def _list_existing_tables(directory: Path) -> list[str]:
    """Unlike `list_table_names`, this includes broken links and anything else under a table's name."""
    return sorted(filter(get_key_type, os.listdir(directory)))


def _find_differing_tables(directory: Path, staging_directory: Path) -> list[str]:
    names = _list_existing_tables(directory)
    equal_names, _, _ = filecmp.cmpfiles(directory, staging_directory, names, shallow=False)
    return [name for name in names if name not in equal_names]


def create_data_dir(directory: Path, tables: DataTables, input_directories: Sequence[Path]) -> None:
    """Write `tables` to `directory`, with the frame shift of the inputs.

    Raises LidrecError if `directory` is an input, or already holds other tables.
    """
    if directory.exists() and any(map(directory.samefile, input_directories)):
        raise LidrecError(f"{directory}: this is also an input. Name another output directory.")
    if not tables["utt2spk"]:
        raise LidrecError(f"{input_directories[0]}: no utterance was selected. Check the selection.")
    frame_shift_seconds = read_common_frame_shift(input_directories) if "feats.scp" in tables else None
    with _write_staged_tables(directory, tables) as staging_directory:
        if differing_names := _find_differing_tables(directory, staging_directory):
            raise LidrecError(
                f"{directory}: it already holds other data ({format_examples(differing_names)}), "
                "which would be overwritten. Name a new output directory, or delete this one."
            )
        for name in _list_existing_tables(directory):
            (staging_directory / name).unlink()
        write_frame_shift(directory, frame_shift_seconds)


def _create_backup_directory(directory: Path) -> Path:
    """Create `.backup` in `directory` or, so that earlier backups survive, `.backup.2` and so on."""
    names = itertools.chain([".backup"], (f".backup.{number}" for number in itertools.count(2)))
    backup_directory = next(directory / name for name in names if not os.path.lexists(directory / name))
    backup_directory.mkdir()
    return backup_directory


def replace_data_dir(directory: Path, tables: DataTables) -> Path | None:
    """Make `tables` the only tables of `directory`. Returns the backup directory, if any table changed."""
    with _write_staged_tables(directory, tables) as staging_directory:
        if not _find_differing_tables(directory, staging_directory):
            return None
        backup_directory = _create_backup_directory(directory)
        names = _list_existing_tables(directory)
        for name in names:
            shutil.copy2(directory / name, backup_directory / name)
        for name in names:
            if not (staging_directory / name).exists():
                (directory / name).unlink()
    return backup_directory
