"""Components on disk: part.json holds the structure and part.npz the arrays. Nothing is pickled."""

import dataclasses
import json
import pkgutil
import shutil
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lidrec.errors import LidrecError
from lidrec.io.npz import read_npz, write_npz
from lidrec.systems.migration import migrate_format_1
from lidrec.systems.registry import COMPONENT_CLASSES
from lidrec.utils.arrays import Matrix

MODEL_FORMAT = 2
STRUCTURE_FILE = "part.json"
ARRAYS_FILE = "part.npz"
COMPONENT_FILES = (STRUCTURE_FILE, ARRAYS_FILE)
_LINKED_DIR_PREFIX = "linked"

_linked_component_dirs = weakref.WeakKeyDictionary[Any, Path]()


def _get_component_name(component_class: type) -> str:
    reference = f"{component_class.__module__}:{component_class.__qualname__}"
    for name, registered_reference in COMPONENT_CLASSES.items():
        if registered_reference == reference:
            return name
    raise TypeError(f"{reference} is not a registered component. Add it to lidrec/systems/registry.py.")


def _encode_value(value: Any, arrays: dict[str, Matrix], linked_dirs: dict[str, Path]) -> Any:
    """Return `value` as JSON data. Add its arrays to `arrays`, and its linked components to `linked_dirs`."""
    match value:
        case np.ndarray():
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {"array": name}
        case np.generic():
            return value.item()
        case tuple() | list():
            return [_encode_value(item, arrays, linked_dirs) for item in value]
        case dict():
            return {"items": {key: _encode_value(item, arrays, linked_dirs) for key, item in value.items()}}
        case _ if dataclasses.is_dataclass(value) and value in _linked_component_dirs:
            name = f"{_LINKED_DIR_PREFIX}{len(linked_dirs)}"
            linked_dirs[name] = _linked_component_dirs[value]
            return {"subdirectory": name}
        case _ if dataclasses.is_dataclass(value):
            field_names = [field.name for field in dataclasses.fields(value)]
            fields = {name: _encode_value(getattr(value, name), arrays, linked_dirs) for name in field_names}
            return {"component": _get_component_name(type(value)), "fields": fields}
    return value


def _decode_value(value: Any, arrays: Mapping[str, Matrix], directory: Path) -> Any:
    match value:
        case list():
            return tuple(_decode_value(item, arrays, directory) for item in value)
        case {"array": name}:
            return arrays[name]
        case {"subdirectory": name}:
            return load_linked_component(directory / name)
        case {"items": items}:
            return {key: _decode_value(item, arrays, directory) for key, item in items.items()}
        case {"component": name, "fields": fields}:
            if name not in COMPONENT_CLASSES:
                raise ValueError(f"no component is registered as {name!r}")
            component_class = pkgutil.resolve_name(COMPONENT_CLASSES[name])
            return component_class(
                **{key: _decode_value(item, arrays, directory) for key, item in fields.items()}
            )
    return value


def check_model_format(model_format: int, path: Path) -> None:
    """Raise LidrecError if `path` has a format that only a later release reads."""
    if model_format > MODEL_FORMAT:
        raise LidrecError(
            f"{path}: the model has format {model_format}, and this release reads up to {MODEL_FORMAT}. "
            "Install a newer lidrec."
        )


def _link_component(source_dir: Path, directory: Path) -> None:
    """Create `directory` with hard links to the files in `source_dir`, or with copies where linking fails."""
    directory.mkdir()
    for file_name in COMPONENT_FILES:
        try:
            (directory / file_name).hardlink_to(source_dir / file_name)
        except OSError:
            shutil.copyfile(source_dir / file_name, directory / file_name)


def _list_linked_dirs(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"{_LINKED_DIR_PREFIX}*"))


def list_component_files(directory: Path) -> list[Path]:
    """Return the files of a stored component, then those of the components that it links."""
    return [path / name for path in (directory, *_list_linked_dirs(directory)) for name in COMPONENT_FILES]


def copy_component(source_dir: Path, directory: Path) -> None:
    """Copy a stored component to the new `directory`, and link the components that it links."""
    directory.mkdir(parents=True)
    for file_name in COMPONENT_FILES:
        (source_dir / file_name).copy_into(directory)
    for linked_dir in _list_linked_dirs(source_dir):
        _link_component(linked_dir, directory / linked_dir.name)


def save_component(component: Any, directory: Path) -> None:
    """Write a component, or a tuple or dictionary of components and arrays, to `directory`."""
    arrays: dict[str, Matrix] = {}
    linked_dirs: dict[str, Path] = {}
    structure = {"format": MODEL_FORMAT, "root": _encode_value(component, arrays, linked_dirs)}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / STRUCTURE_FILE).write_text(json.dumps(structure, indent=1) + "\n", encoding="utf-8")
    write_npz(directory / ARRAYS_FILE, arrays)
    for name, source_dir in linked_dirs.items():
        _link_component(source_dir, directory / name)


def load_component(directory: Path) -> Any:
    """Read what `save_component` of this or any earlier release wrote. Large arrays load on first use."""
    try:
        structure = json.loads((directory / STRUCTURE_FILE).read_bytes())
        if "format" not in structure:
            structure = migrate_format_1(structure)
        check_model_format(structure["format"], directory / STRUCTURE_FILE)
        return _decode_value(structure["root"], read_npz(directory / ARRAYS_FILE), directory)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise LidrecError(
            f"{directory}: the component is missing or corrupt ({error}). Copy it again, or rerun its stage."
        ) from None


def load_linked_component(directory: Path) -> Any:
    """Like `load_component`, for a large component such as an encoder's weights, which is stored only once.

    Wherever the result is saved as part of another component, its files are hard-linked as a subdirectory.
    """
    component = load_component(directory)
    _linked_component_dirs[component] = directory.absolute()
    return component
