"""Training the x-vector network, on a GPU if there is one. Exact equality is tested on the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest

from lidrec.errors import LidrecError
from lidrec.systems.serialization import load_component
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.distributed import ProcessGroup
from paths import ROOT
from synthetic_features import read_network_data, write_feature_corpus, write_feature_set

pytestmark = pytest.mark.xdist_group("pytorch")

CONFIG = XvectorConfig(channels=16, num_epochs=3, crop_seconds=0.5)


@pytest.fixture(scope="module", autouse=True)
def import_pytorch():
    """Every worker would import it during collection, which also resolves lazy imports."""
    global torch, training
    torch = pytest.importorskip("torch", reason="the xvector extra is not installed")
    from lidrec.systems.xvector import training


def train_network(inputs, checkpoint_dir, device="cpu", interrupted_step=None):
    def report_progress(completed_count, total_count):
        if completed_count == interrupted_step:
            raise KeyboardInterrupt

    trainer = training.NetworkTrainer(read_network_data(inputs), CONFIG, 0, ProcessGroup(device))
    trainer.train_network(checkpoint_dir, report_progress)
    return trainer


def compute_xvector(extractor, frames):
    return extractor.extract_vector(extractor.accumulate_statistics(frames))


def assert_equal_networks(actual, expected):
    torch.testing.assert_close(actual.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_feature_corpus(tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="module")
def reference(inputs, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("LIDREC_THREADS", "1")
        return train_network(inputs, tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="module")
def frames(inputs):
    return read_network_data(inputs).validation.read_frames(0)


def test_training_lowers_the_loss_and_classifies_dev(reference):
    first, *_, last = reference.epoch_results
    assert last.epoch == CONFIG.num_epochs and last.loss < first.loss / 2 and last.dev_accuracy > 90


def test_margin_is_subtracted_from_the_target_cosine():
    loss = training.compute_margin_loss(torch.tensor([[0.5, 0.2], [0.1, 0.4]]), torch.tensor([0, 1]), 0.3)
    assert loss.item() == pytest.approx(np.log(2), abs=1e-5)


@pytest.mark.parametrize("frame_count", [1, 2, 3, 50, 299])
def test_numpy_extractor_matches_the_network(reference, frames, frame_count):
    with torch.no_grad():
        expected = reference.network.eval().compute_embeddings(torch.from_numpy(frames[None, :frame_count]))
    actual = compute_xvector(reference.network.export_extractor(), frames[:frame_count])
    np.testing.assert_allclose(actual, expected[0], atol=1e-4)


def test_summed_statistics_equal_pooling_over_all_chunks(reference, frames):
    network = reference.network.eval()
    chunks = frames[:70], 2 * frames[70:]
    with torch.no_grad():
        outputs = [network.compute_frame_outputs(torch.from_numpy(chunk[None])) for chunk in chunks]
        expected = network.pool_frame_outputs(torch.cat(outputs, 1))
    extractor = network.export_extractor()
    statistics = extractor.accumulate_statistics(chunks[0]) + extractor.accumulate_statistics(chunks[1])
    np.testing.assert_allclose(extractor.extract_vector(statistics), expected[0], atol=1e-4)


def test_network_depends_on_neither_dev_nor_the_thread_count(reference, tmp_path, monkeypatch):
    monkeypatch.setenv("LIDREC_THREADS", "2")
    inputs = write_feature_corpus(tmp_path)
    write_feature_set(tmp_path, "dev", "cab" * 3, seed=1)
    assert_equal_networks(train_network(inputs, tmp_path), reference)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("interval_seconds", [0, 600], ids=["within an epoch", "after an epoch"])
def test_resumed_training_equals_uninterrupted_training(
    inputs, reference, tmp_path, monkeypatch, device, interval_seconds
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setattr(training, "_CHECKPOINT_INTERVAL_SECONDS", interval_seconds)
    with pytest.raises(KeyboardInterrupt):
        train_network(inputs, tmp_path, device, interrupted_step=reference.plan.steps_per_epoch + 3)
    # A run that started again would be interrupted at step 1.
    resumed = train_network(inputs, tmp_path, device, interrupted_step=1)
    if device == "cpu":
        assert_equal_networks(resumed, reference)
        assert resumed.epoch_results == reference.epoch_results
    else:
        np.testing.assert_allclose(resumed.epoch_results, reference.epoch_results, rtol=0.05, atol=0.01)


def test_corrupt_checkpoint_is_named(inputs, tmp_path):
    (tmp_path / training.CHECKPOINT_FILE).write_bytes(b"PK\3\4 truncated")
    with pytest.raises(LidrecError, match="checkpoint.pt: this checkpoint is corrupt"):
        train_network(inputs, tmp_path)


def test_two_torchrun_processes_train_the_same_network_as_one(inputs, reference, frames, tmp_path):
    flags = "--xvector.channels=16", "--xvector.num-epochs=3", "--xvector.crop-seconds=0.5"
    script = ROOT / "steps/train_xvector_extractor.py"
    command = [sys.executable, script, *flags, "--xvector.num-processes=2", *inputs, tmp_path]
    python_path = os.pathsep.join(sys.path)
    environment = os.environ | {
        "PYTHONPATH": python_path,
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert "2 x cpu" in output and output.count("Epoch 3:") == 1
    assert sorted(os.listdir(tmp_path)) == ["epochs.tsv", "part.json", "part.npz"]
    expected = compute_xvector(reference.network.export_extractor(), frames)
    np.testing.assert_allclose(compute_xvector(load_component(tmp_path), frames), expected, atol=1e-5)
