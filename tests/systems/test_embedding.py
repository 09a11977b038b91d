"""Training on an encoder's states."""

import numpy as np
import pytest

from lidrec.features.frame_transforms import FrameWhitening
from lidrec.features.pretrained import compress_weights
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import Segment
from lidrec.systems.embedding.backend_training import fit_lda
from lidrec.systems.embedding.config import needs_pytorch
from lidrec.systems.embedding.layer_selection import select_frame_layer
from lidrec.systems.embedding.transform_training import fit_whitening
from lidrec.systems.embedding.whisper_languages import find_whisper_language, map_labels_to_whisper
from random_whisper import write_random_whisper

WHISPER_CODES = ("en", "zh", "de", "fr", "ca", "fa", "jw", "tl", "no", "yue", "el")


def test_whitening_removes_position_beyond_training_window_length():
    rng = np.random.default_rng(0)
    positions = np.sin(np.arange(400)[:, None] * np.geomspace(0.002, 1, 12)).astype(np.float32)
    windows = [3 * positions[:60] + rng.normal(size=(60, 12)).astype(np.float32) for _ in range(200)]
    frames = fit_whitening(windows, positions, 8).transform_states(3 * positions + rng.normal(size=(400, 12)))
    assert frames.std(axis=0) == pytest.approx(1, abs=0.15)


def test_layer_selection_prefers_layer_that_complements_decoder():
    """Of 8 languages, the decoder and layer 2 resolve two bits of the label, and layer 1 the third."""
    rng = np.random.default_rng(0)
    labels = np.arange(160) % 8
    segments = [
        Segment(f"s{row}", "chunk", ((f"s{row}", 0, 1),), 3.0, f"speaker{row}", str(label), fold=row // 32)
        for row, label in enumerate(labels)
    ]
    splitter = SpeakerSplitter(is_cross_validated=True, refit=False, seed=0)
    sample = TrainingSet.from_segments(segments, [], list("01234567"), splitter)

    def generate_states(cluster):
        """CMVN removes the mean, so the cluster is the one dimension that is bimodal."""
        states = rng.standard_normal((100, 4), np.float32)
        states[:, cluster] += 20 * (rng.random(100) < 0.2)
        return states

    windows = {2: [*map(generate_states, labels // 2)], 1: [*map(generate_states, labels % 2)]}
    whitenings = dict.fromkeys(windows, FrameWhitening(np.eye(4, dtype=np.float32)))
    decoder_states = np.eye(4)[labels // 2] + rng.normal(0, 0.1, (160, 4))
    assert select_frame_layer(windows, whitenings, None, sample, 0.5, seed=0) == 2
    assert select_frame_layer(windows, whitenings, decoder_states, sample, 0.5, seed=0) == 1


def test_lda_scores_depend_on_direction_of_class_mean_not_on_its_length():
    """The first vector is nearest to the third class's mean, but lies in the direction of the first."""
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    means = np.array([[20, 1], [-20, 1], [0, -2]])
    backend = fit_lda(means[labels] + rng.normal(size=(300, 2)), labels, labels, seed=0)
    assert backend.decision_function(np.array([[3.0, 0.0], [0.0, -2.0]])).argmax(axis=1).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("expected", "labels"),
    [
        ("de", ["de", "DE", "de_de", "deu", "ger", "German", "german"]),
        ("zh", ["zh-CN", "zh-TW", "cmn_hans_cn", "Mandarin", "Mandarin_Chinese", "chinese.mandarin"]),
        ("fr", ["fr.ca", "fr-CA"]),
        ("fa", ["pes", "Persian", "farsi"]),
        ("jw", ["jv_id", "Javanese"]),
        ("tl", ["fil_ph", "Tagalog"]),
        ("no", ["nb_no"]),
        ("yue", ["yue_hant_hk", "Cantonese"]),
        (None, ["eo", "rm-sursilv", "dialect_1", "1", "-", "日本"]),
    ],
)
def test_label_maps_to_whisper_language(expected, labels):
    indices = {find_whisper_language(label, WHISPER_CODES) for label in labels}
    assert indices == {expected and WHISPER_CODES.index(expected)}


def test_baseline_requires_every_label_to_map():
    assert map_labels_to_whisper(["German", "en"], WHISPER_CODES) == [2, 0]
    assert map_labels_to_whisper(["German", "en", "eo"], WHISPER_CODES) == []


def test_weights_are_compressed_only_without_loss():
    weights = {"exact": np.float32([0.5, -3]), "fine": np.float32([0.1]), "large": np.float32([1e6])}
    compressed = compress_weights(weights)
    assert [array.dtype for array in compressed.values()] == [np.float16, np.float32, np.float32]
    assert all(np.array_equal(compressed[name], weights[name]) for name in weights)


def test_pytorch_is_needed_only_for_wav2vec2_family_or_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # hides nvidia-smi
    whisper_dir = write_random_whisper(tmp_path / "fine_tuned")
    assert not needs_pytorch(str(whisper_dir), requests_gpu=False)
    assert not needs_pytorch("openai/whisper-small@main", requests_gpu=False)
    assert needs_pytorch("openai/whisper-small", requests_gpu=True)
    assert needs_pytorch("microsoft/wavlm-large", requests_gpu=False)
