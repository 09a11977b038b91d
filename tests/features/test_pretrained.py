"""Loading checkpoints, and the networks' behavior that needs no PyTorch."""

import dataclasses
import json
import pickle
import selectors
import shutil
import socket

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lidrec.errors import LidrecError
from lidrec.features import pytorch
from lidrec.features.pretrained import load_pretrained_network
from random_whisper import LANGUAGES, write_random_whisper
from speech_like import make_syllables

SAMPLES = make_syllables(1.3, 16000)


@pytest.fixture
def checkpoint_dir(tmp_path):
    return write_random_whisper(tmp_path / "whisper")


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An offline hub cache with two commits of example/whisper, of 3 layers (main) and of 2 (tag v1)."""
    repository_dir = tmp_path / "hub" / "models--example--whisper"
    (repository_dir / "refs").mkdir(parents=True)
    for reference, commit, layer_count in (("main", "a" * 40, 3), ("v1", "b" * 40, 2)):
        write_random_whisper(repository_dir / "snapshots" / commit, layer_count=layer_count)
        (repository_dir / "refs" / reference).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    ("revision", "commit", "layer_count"),
    [("", "a" * 40, 3), ("@v1", "b" * 40, 2), ("@" + "b" * 40, "b" * 40, 2)],
)
def test_hub_revision_is_pinned_and_recorded(hub_cache, revision, commit, layer_count):
    network = load_pretrained_network(f"example/whisper{revision}")
    assert (network.source, network.layer_count) == (f"example/whisper@{commit}", layer_count)


@pytest.mark.parametrize("name", ["example/absent", "example/whisper@v2", "no/such/directory"])
def test_failed_download_names_model(hub_cache, name):
    with pytest.raises(LidrecError, match=f"{name}: no such directory, and the download"):
        load_pretrained_network(name)


def test_local_directory_is_not_recorded(checkpoint_dir):
    network = load_pretrained_network(str(checkpoint_dir))
    assert (network.source, network.languages) == ("", LANGUAGES)


def test_sharded_checkpoint_equals_single_file(checkpoint_dir):
    expected = load_pretrained_network(str(checkpoint_dir)).compute_states(SAMPLES)
    weights = load_file(checkpoint_dir / "model.safetensors")
    (checkpoint_dir / "model.safetensors").unlink()
    weight_map = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(weight_map.values()):
        save_file(
            {name: weights[name] for name in weights if weight_map[name] == shard}, checkpoint_dir / shard
        )
    (checkpoint_dir / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    actual = load_pretrained_network(str(checkpoint_dir)).compute_states(SAMPLES)
    np.testing.assert_array_equal(actual.decoder_state, expected.decoder_state)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        (
            "model.safetensors",
            "version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "without Git LFS",
        ),
        ("model.safetensors", "truncated", "the weights cannot be read"),
        ("model.safetensors", None, r"the weights \(model.safetensors or pytorch_model.bin\) are missing"),
        ("config.json", None, "no config.json"),
        ("config.json", "{", "config.json: not a valid JSON object"),
        ("config.json", '{"model_type": "bert"}', "the model_type is bert"),
        ("config.json", '{"model_type": "whisper"}', "config.json has no encoder_layers"),
    ],
)
def test_unusable_checkpoint_error_names_cause(checkpoint_dir, file_name, content, message):
    (checkpoint_dir / file_name).unlink()
    if content:
        (checkpoint_dir / file_name).write_text(content)
    with pytest.raises(LidrecError, match=message):
        load_pretrained_network(str(checkpoint_dir))


def test_checkpoint_without_decoder_is_rejected(checkpoint_dir):
    path = checkpoint_dir / "model.safetensors"
    save_file({name: array for name, array in load_file(path).items() if "decoder." not in name}, path)
    with pytest.raises(LidrecError, match="the weights decoder.* are missing"):
        load_pretrained_network(str(checkpoint_dir))


def test_wav2vec2_without_pytorch_names_extra(checkpoint_dir, monkeypatch):
    (checkpoint_dir / "config.json").write_text('{"model_type": "hubert"}')
    monkeypatch.setattr(pytorch.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(LidrecError, match="Install lidrec's `encoder` extra"):
        load_pretrained_network(str(checkpoint_dir))


def test_int16_states_match_float32(checkpoint_dir):
    network = load_pretrained_network(str(checkpoint_dir))
    expected = dataclasses.replace(network, allow_int16=False).compute_states(SAMPLES)
    actual = network.compute_states(SAMPLES)
    np.testing.assert_allclose(actual.layers, expected.layers, atol=5e-3)
    np.testing.assert_allclose(actual.decoder_state, expected.decoder_state, atol=2e-3)


def test_truncated_network_keeps_first_layers(checkpoint_dir):
    network = load_pretrained_network(str(checkpoint_dir))
    truncated = network.truncate_layers(2)
    states = truncated.compute_states(SAMPLES)
    np.testing.assert_array_equal(states.layers, network.compute_states(SAMPLES).layers[:2])
    assert states.decoder_state is None
    assert not [name for name in truncated.weights if name.startswith(("decoder.", "encoder.layers.2."))]


@pytest.mark.parametrize("allow_int16", [False, True])
def test_used_network_can_be_pickled(checkpoint_dir, allow_int16):
    network = dataclasses.replace(load_pretrained_network(str(checkpoint_dir)), allow_int16=allow_int16)
    shutil.rmtree(checkpoint_dir)
    pickle_before_use = pickle.dumps(network)
    expected = network.compute_states(SAMPLES)
    assert len(pickle.dumps(network)) == len(pickle_before_use)
    actual = pickle.loads(pickle.dumps(network)).compute_states(SAMPLES)
    np.testing.assert_array_equal(actual.decoder_state, expected.decoder_state)


def test_huge_hub_timeout_is_reduced_to_one_that_poll_accepts(checkpoint_dir, monkeypatch):
    def download_snapshot(repository, *, local_files_only, **options):
        if local_files_only:
            raise FileNotFoundError
        with selectors.DefaultSelector() as selector, socket.socket(type=socket.SOCK_DGRAM) as writable:
            selector.register(writable, selectors.EVENT_WRITE)
            selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        return str(checkpoint_dir)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert load_pretrained_network("example/whisper").source == "example/whisper@whisper"
