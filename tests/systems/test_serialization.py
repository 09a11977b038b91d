import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest

from lidrec.classifiers.linear_svm import LinearSvm
from lidrec.classifiers.scorer import DurationScorer
from lidrec.errors import LidrecError
from lidrec.systems.registry import COMPONENT_CLASSES
from lidrec.systems.serialization import (
    copy_component,
    list_component_files,
    load_component,
    load_linked_component,
    save_component,
)


@pytest.mark.parametrize("reference", COMPONENT_CLASSES.values())
def test_registered_reference_names_the_class_where_it_is_defined(reference):
    component_class = pkgutil.resolve_name(reference)
    assert f"{component_class.__module__}:{component_class.__qualname__}" == reference


def test_components_round_trip_without_module_paths(tmp_path):
    svm = LinearSvm(np.eye(2, dtype="f4"), np.ones(2))
    save_component({"system": DurationScorer((svm,), (5.5,))}, tmp_path)
    assert "lidrec" not in (tmp_path / "part.json").read_text()
    scorer = load_component(tmp_path)["system"]
    (loaded_svm,) = scorer.backends
    assert scorer.duration_limits == (5.5,)
    assert (loaded_svm.weights.dtype, loaded_svm.bias.tolist()) == ("f4", [1, 1])


def test_large_arrays_are_mapped_aligned_and_readable_by_numpy(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 401))
    arrays = (np.arange(3, dtype="i1"), values, np.zeros((0, 2)), values.T, values.astype("f4")[::-1])
    save_component(arrays, tmp_path)
    loaded_arrays = load_component(tmp_path)
    numpy_arrays = np.load(tmp_path / "part.npz").values()
    for expected, loaded, numpy_array in zip(arrays, loaded_arrays, numpy_arrays, strict=True):
        np.testing.assert_array_equal(loaded, expected, strict=True)
        np.testing.assert_array_equal(numpy_array, expected)
    for index in (1, 3, 4):
        assert isinstance(loaded_arrays[index].base.base, np.memmap)
        assert loaded_arrays[index].ctypes.data % 64 == 0
    loaded_arrays[1][:] = 0
    np.testing.assert_array_equal(load_component(tmp_path)[1], values)


@pytest.mark.parametrize(
    "structure",
    [
        {"part": "lidrec.errors.LidrecError", "fields": {}},
        {"format": 2, "root": {"component": "lidrec.errors:LidrecError", "fields": {}}},
    ],
    ids=["format 1", "format 2"],
)
def test_unregistered_class_is_never_instantiated(tmp_path, structure):
    save_component({}, tmp_path)
    (tmp_path / "part.json").write_text(json.dumps(structure))
    with pytest.raises(LidrecError, match="no component is registered as"):
        load_component(tmp_path)


@pytest.mark.parametrize("can_link", [True, False])
def test_linked_component_is_stored_once_and_outlives_its_source(tmp_path, monkeypatch, can_link):
    def reject_link(path, target):
        raise PermissionError("this file system has no hard links")

    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    save_component(LinearSvm(np.eye(2), np.ones(2)), tmp_path / "source")
    save_component(DurationScorer((load_linked_component(tmp_path / "source"),)), tmp_path / "first")
    save_component(load_component(tmp_path / "first"), tmp_path / "second")
    copy_component(tmp_path / "second", tmp_path / "copy")
    copied_paths = list_component_files(tmp_path / "copy")
    assert set(copied_paths) == set((tmp_path / "copy").rglob("part.*"))
    assert (tmp_path / "source" / "part.npz").stat().st_nlink == (4 if can_link else 1)
    for name in ("source", "first", "second"):
        shutil.rmtree(tmp_path / name)
    assert load_component(tmp_path / "copy").backends[0].bias.tolist() == [1, 1]
