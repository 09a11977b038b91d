"""Finding a pretrained model's files, in a local directory or through the Hugging Face hub's cache."""

import contextlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import huggingface_hub
lazy from huggingface_hub import constants as hub_constants
lazy from huggingface_hub import errors as hub_errors

from lidrec.errors import LidrecError

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
_SETTINGS_FILES = (CONFIG_FILE, "generation_config.json", "preprocessor_config.json")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
# Mirrors ask for a huge HF_HUB_ETAG_TIMEOUT, but one of over 24 days overflows poll() in the HTTP client.
_MAX_TIMEOUT_SECONDS = 86400
_GIT_LFS_POINTER_PREFIX = b"version https://git-lfs"


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it, for messages
    directory: Path
    source: str = ""  # NAME@COMMIT on the hub; empty for a local directory

    def read_json(self, file_name: str) -> dict[str, Any]:
        """Return the content of `file_name`, or an empty dictionary if the checkpoint has no such file."""
        path = self.directory / file_name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise LidrecError(
                f"{path}: not a valid JSON object ({error}). Download the model again."
            ) from None

    def find_weight_files(self) -> list[Path]:
        """Return the weights' files, which are several for a sharded model, or none if any is missing."""
        for file_name in _WEIGHT_FILES:
            shard_names = set(self.read_json(f"{file_name}.index.json").get("weight_map", {}).values())
            paths = [self.directory / name for name in sorted(shard_names) or [file_name]]
            if all(path.is_file() for path in paths):
                return paths
        return []

    def check_weight_files(self) -> None:
        paths = self.find_weight_files()
        if not paths:
            raise LidrecError(f"{self.name}: the weights ({' or '.join(_WEIGHT_FILES)}) are missing.")
        for path in paths:
            with path.open("rb") as file:
                if file.read(len(_GIT_LFS_POINTER_PREFIX)) == _GIT_LFS_POINTER_PREFIX:
                    raise LidrecError(
                        f"{path}: this is a Git LFS pointer, because the model was cloned without Git LFS. "
                        f"Install Git LFS, and run `git lfs pull` in {self.directory}."
                    )


def _download_snapshot(name: str, weight_file: str, local_files_only: bool) -> Checkpoint:
    repository, _, revision = name.partition("@")
    stem, suffix = weight_file.split(".")
    directory = huggingface_hub.snapshot_download(
        repository,
        revision=revision or None,
        allow_patterns=[*_SETTINGS_FILES, weight_file, f"{weight_file}.index.json", f"{stem}-*.{suffix}"],
        local_files_only=local_files_only,
    )
    return Checkpoint(name, Path(directory), f"{repository}@{Path(directory).name}")


def _fetch_checkpoint(name: str) -> Checkpoint:
    """Use the hub's cache if it has the weights, which needs no network. Otherwise download them."""
    for weight_file in _WEIGHT_FILES:
        with contextlib.suppress(FileNotFoundError):
            checkpoint = _download_snapshot(name, weight_file, local_files_only=True)
            if checkpoint.find_weight_files():
                return checkpoint
    logger.info("Downloading %s from the Hugging Face hub.", name)
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    for weight_file in _WEIGHT_FILES:
        checkpoint = _download_snapshot(name, weight_file, local_files_only=False)
        if checkpoint.find_weight_files():
            break
    return checkpoint


def resolve_checkpoint(name: str) -> Checkpoint:
    """Return the checkpoint for a directory, or for a hub name with an optional `@REVISION`."""
    if Path(name).is_dir():
        return Checkpoint(name, Path(name))
    try:
        return _fetch_checkpoint(name)
    except (OSError, ValueError, hub_errors.HTTPError, hub_errors.RevisionResolutionError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise LidrecError(
            f"{name}: no such directory, and the download from the Hugging Face hub failed ({reason}). "
            "Check the name and the network."
        ) from None
