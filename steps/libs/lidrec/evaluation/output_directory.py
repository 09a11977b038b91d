"""An output directory that the user names, and that may hold the user's own files."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lidrec.errors import LidrecError
from lidrec.utils.files import compute_file_digest, write_text_atomic


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except FileNotFoundError, ValueError, TypeError:
        return {}  # without a valid manifest, no file may be replaced


def _has_digest(path: Path, digest: str) -> bool:
    return path.is_file() and not path.is_symlink() and compute_file_digest(path) == digest


def _get_manifest_path(output_directory: Path, command_name: str) -> Path:
    return output_directory / f".{command_name}.json"


def _is_input(path: Path, inputs: Sequence[Path]) -> bool:
    return path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in inputs)


def _find_owned_names(output_directory: Path, command_name: str, inputs: Sequence[Path]) -> set[str]:
    """Return the files that `command_name` wrote, and that are unmodified and not among `inputs`."""
    return {
        name
        for name, digest in _read_manifest(_get_manifest_path(output_directory, command_name)).items()
        if _has_digest(output_directory / name, digest) and not _is_input(output_directory / name, inputs)
    }


def _check_names_unused(output_directory: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    paths = (output_directory / name for name in names)
    for path in sorted(paths, key=lambda path: (not _is_input(path, inputs), path)):
        if os.path.lexists(path):
            reason = (
                "it is an input"
                if _is_input(path, inputs)
                else "this command did not write it, or it was edited since"
            )
            raise LidrecError(f"{path} would be overwritten, but {reason}. Name another output directory.")


def check_directory_writable(directory: Path) -> None:
    """Raise LidrecError unless `directory` can be written to, or created."""
    existing_path = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing_path.is_dir():
        raise LidrecError(f"{existing_path}: not a directory. Name a directory for the output.")
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise LidrecError(f"{existing_path}: no permission to write. Name another output directory.")


def check_outputs(
    output_directory: Path, command_name: str, inputs: Sequence[Path], names: Iterable[str]
) -> None:
    """Before long work, raise the LidrecError that `stage_outputs` would raise for new files of `names`."""
    check_directory_writable(output_directory)
    owned_names = _find_owned_names(output_directory, command_name, inputs)
    _check_names_unused(output_directory, set(names) - owned_names, inputs)


def _publish_files(
    staging_directory: Path, output_directory: Path, command_name: str, inputs: Sequence[Path]
) -> None:
    digests = {
        str(path.relative_to(staging_directory)): compute_file_digest(path)
        for path in sorted(staging_directory.rglob("*"))
        if path.is_file()
    }
    owned_names = _find_owned_names(output_directory, command_name, inputs)
    for name in digests.keys() - owned_names:
        if _has_digest(output_directory / name, digests[name]):
            del digests[name]  # already as required; it stays the user's file
    _check_names_unused(output_directory, digests.keys() - owned_names, inputs)
    for name in digests:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
    for name in digests:
        shutil.move(staging_directory / name, output_directory / name)
    for name in owned_names - digests.keys():
        (output_directory / name).unlink()
    write_text_atomic(
        _get_manifest_path(output_directory, command_name), json.dumps(digests, indent=1) + "\n"
    )


@contextmanager
def stage_outputs(output_directory: Path, command_name: str, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield an empty directory, whose files move to `output_directory` if the block succeeds.

    A hidden manifest records what `command_name` wrote there, and only those files are replaced or removed,
    if they are unmodified and not among `inputs`. If any other file would be overwritten, LidrecError is
    raised and `output_directory` is unchanged.
    """
    check_directory_writable(output_directory)
    with tempfile.TemporaryDirectory(prefix="lidrec-") as staging_name:
        yield Path(staging_name)
        _publish_files(Path(staging_name), output_directory, command_name, list(inputs))
