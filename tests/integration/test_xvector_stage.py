"""The x-vector system on the tiny run. Its training is killed once."""

import importlib.util
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import soundfile

from identify_helpers import (
    assert_identify_matches_recipe,
    read_test_recordings,
    run_identify_in_new_interpreter,
)
from lidrec.io.scores import read_scores
from lidrec.io.text import read_key_value_file
from lidrec.recognizer import Recognizer
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.serialization import save_component
from lidrec.systems.xvector.config import XvectorConfig
from lidrec.systems.xvector.distributed import ProcessGroup
from paths import ROOT
from synthetic_features import read_network_data

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="the xvector extra is not installed"
)

CONFIG = XvectorConfig(channels=16, num_epochs=4)
NETWORK_FLAGS = f"--xvector.channels={CONFIG.channels}", f"--xvector.num-epochs={CONFIG.num_epochs}"
CPU_ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def work_dir(tiny, tmp_path_factory):
    work_dir = shutil.copytree(tiny, tmp_path_factory.mktemp("xvector") / "work")
    flags = "--systems=ivector,xvector", "--scoring.plots=false", "--nj=1", *NETWORK_FLAGS
    command = [ROOT / "run.sh", "--work-dir", work_dir, *flags]
    with subprocess.Popen(command, env=CPU_ENVIRONMENT, start_new_session=True) as process:
        while process.poll() is None and not any(work_dir.glob("exp/xvector/extractor/**/checkpoint.pt")):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    assert "Resuming after step" in subprocess.check_output(command, env=CPU_ENVIRONMENT, text=True)
    return work_dir


def test_killed_and_resumed_run_equals_an_uninterrupted_one(work_dir, tmp_path, monkeypatch):
    from lidrec.systems.xvector.training import NetworkTrainer  # collection must not import PyTorch

    monkeypatch.chdir(work_dir)
    names = "segments/train", "segments/dev", "xvector/feats/train", "xvector/feats/dev", "xvector/frontend"
    data = read_network_data([work_dir / "exp" / name for name in names])
    trainer = NetworkTrainer(data, CONFIG, 0, ProcessGroup())
    trainer.train_network(tmp_path, lambda *counts: None)
    save_component(trainer.network.export_extractor(), tmp_path)
    assert (work_dir / "exp/xvector/extractor/part.npz").read_bytes() == (tmp_path / "part.npz").read_bytes()
    assert not list(work_dir.glob("**/checkpoint.pt"))


def test_held_out_scores_are_of_speakers_outside_train(work_dir):
    segments = [*SegmentDir(work_dir / "exp/segments" / name).read_segments() for name in ("train", "dev")]
    scored_ids = set(read_scores(work_dir / "exp/systems/xvector/xvector/held_out.tsv").segments)
    speakers = {segment.speaker for segment in segments if segment.id in scored_ids}
    assert speakers == read_key_value_file(work_dir / "data/dev/spk2utt").keys()
    assert speakers.isdisjoint(read_key_value_file(work_dir / "data/train/spk2utt"))


def test_other_systems_keep_their_calibration(work_dir, tiny):
    path = "exp/scores/ivector/test_full.tsv"
    assert (work_dir / path).read_bytes() == (tiny / path).read_bytes()
    path = "exp/fusion/held_out_llrs.tsv"
    assert set(read_scores(work_dir / path).segments) >= set(read_scores(tiny / path).segments)


def test_exported_model_gives_recipe_scores(work_dir):
    assert_identify_matches_recipe(work_dir, work_dir / "exp/model", ["xvector", "fusion"])


def test_identify_does_not_import_pytorch(work_dir):
    path, _ = next(iter(read_test_recordings(work_dir).values()))
    output = run_identify_in_new_interpreter(
        "--system=xvector", work_dir / "exp/model", path, python_options=["-X", "importtime"]
    )
    modules = {line.split()[-1] for line in output.error_lines}
    assert output.status == 0 and "numpy" in modules and "torch" not in modules


def test_streaming_result_equals_batch_result(work_dir):
    samples, sample_rate = soundfile.read(
        next(iter(read_test_recordings(work_dir).values()))[0], dtype="float32"
    )
    samples = samples[: 7 * sample_rate]
    recognizer = Recognizer(work_dir / "exp/model", "xvector")
    stream = recognizer.create_stream()
    for block in np.array_split(samples, 20):
        stream.accept_waveform(block, sample_rate)
    expected = recognizer.identify((samples, sample_rate)).probabilities
    assert stream.finish().probabilities == pytest.approx(expected, abs=0.01)
