"""The exported model: a copy of each component, and model.json, which lists and checksums them."""

import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import lidrec
from lidrec.calibration.calibrated_system import FUSION, CalibratedSystem
from lidrec.classifiers.scorer import DurationScorer
from lidrec.errors import LidrecError
from lidrec.features.energy_vad import EnergyVad
from lidrec.features.vad import Vad
from lidrec.systems.parts import Extractor, Frontend
from lidrec.systems.serialization import (
    MODEL_FORMAT,
    check_model_format,
    copy_component,
    list_component_files,
    load_component,
    save_component,
)

MANIFEST_FILE = "model.json"
_CALIBRATION_DIR = "calibration"
_VAD_DIR = "vad"
_CHECKSUM_BLOCK_BYTES = 2**22


class Member(NamedTuple):
    """The components of one system that the fusion can include."""

    frontend: Frontend
    extractor: Extractor
    backend: DurationScorer


def _compute_file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _compute_manifest_checksum(manifest: Mapping[str, Any]) -> int:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content).encode())


def export_model(
    output_dir: Path,
    languages: Sequence[str],
    target_languages: Sequence[str],
    vad: Vad | Path,
    calibration: dict[str, CalibratedSystem] | Path,
    members: Mapping[str, Mapping[str, object]],
) -> None:
    """Write components to `output_dir`, with a manifest. A shared component is written once.

    `languages` are the score columns, and `target_languages` the default candidates among them. `members`
    gives each member's fields of Member. Each component is an object, or the directory that stores one.
    """
    checksums = {}

    def write_component(source: object, relative_dir: str) -> None:
        directory = output_dir / relative_dir
        if isinstance(source, Path):
            copy_component(source, directory)
        else:
            save_component(source, directory)
        for path in list_component_files(directory):
            checksums[path.relative_to(output_dir).as_posix()] = _compute_file_checksum(path)

    write_component(vad, _VAD_DIR)
    write_component(calibration, _CALIBRATION_DIR)
    relative_dirs: dict[object, str] = {}
    member_dirs = {
        name: {role: relative_dirs.setdefault(source, f"{name}/{role}") for role, source in sources.items()}
        for name, sources in members.items()
    }
    for source, relative_dir in relative_dirs.items():
        write_component(source, relative_dir)
    manifest = {
        "format": MODEL_FORMAT,
        "lidrec_version": lidrec.__version__,
        "languages": list(languages),
        "target_languages": list(target_languages),
        "vad": _VAD_DIR,
        "members": member_dirs,
        "files": checksums,
    }
    manifest["checksum"] = _compute_manifest_checksum(manifest)
    (output_dir / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1) + "\n")


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_model_format(manifest["format"], path)
        is_intact = manifest["checksum"] == _compute_manifest_checksum(manifest)
    except OSError as error:
        raise LidrecError(f"{path}: {error.strerror}. Name a model directory, such as exp/model.") from None
    except ValueError, KeyError, TypeError:
        is_intact = False
    if not is_intact:
        raise LidrecError(f"{path}: this file is corrupt. Copy the model again.")
    return manifest


class ModelBundle:
    """An exported model. Each component is verified and loaded when it is first requested."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest = _read_manifest(directory / MANIFEST_FILE)
        self._components: dict[str, Any] = {}
        self.languages: list[str] = self._manifest["languages"]
        self.target_languages: list[str] = self._manifest.get("target_languages", self.languages)
        self.model_id = str(self._manifest["checksum"])  # it covers every file's checksum
        self.systems: dict[str, CalibratedSystem] = self._load_component(_CALIBRATION_DIR)

    @property
    def default_system(self) -> str:
        return FUSION if FUSION in self.systems else list(self.systems)[-1]

    @property
    def vad(self) -> Vad:
        """The VAD that the model was trained with. Format 1 stores none, and always used the energy VAD."""
        return self._load_component(self._manifest["vad"]) if "vad" in self._manifest else EnergyVad()

    def load_member(self, name: str) -> Member:
        """Return the components of the member `name`. Members that share a component get the same object."""
        relative_dirs = self._manifest["members"][name]
        return Member(**{role: self._load_component(path) for role, path in relative_dirs.items()})

    def _load_component(self, relative_dir: str) -> Any:
        if relative_dir not in self._components:
            for relative_path, expected_checksum in self._manifest["files"].items():
                if not relative_path.startswith(f"{relative_dir}/"):
                    continue
                path = self.directory / relative_path
                if not path.is_file() or _compute_file_checksum(path) != expected_checksum:
                    raise LidrecError(f"{path}: this file is missing or corrupt. Copy the model again.")
            self._components[relative_dir] = load_component(self.directory / relative_dir)
        return self._components[relative_dir]
