"""A pretrained Whisper as a model, with no training: its own language detection in the usual components."""

import os
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidrec.calibration.calibrated_system import CalibratedSystem
from lidrec.calibration.out_of_set import OutOfSetDetector
from lidrec.classifiers.linear_fusion import LinearFusion
from lidrec.classifiers.scorer import DurationScorer
from lidrec.errors import LidrecError
from lidrec.features.checkpoint import CONFIG_FILE
from lidrec.features.encoder_frontend import EncoderFrontend
from lidrec.features.encoder_network import EmulatedPadding
from lidrec.features.frame_transforms import FrameWhitening
from lidrec.features.silero_weights import load_neural_vad
from lidrec.features.whisper import WhisperNetwork
from lidrec.inference.model_bundle import MANIFEST_FILE, Member, ModelBundle
from lidrec.systems.embedding.pooling import PooledStatesExtractor
from lidrec.systems.embedding.whisper_languages import ZERO_SHOT_SYSTEM, create_zero_shot_classifier
lazy from lidrec.features.pretrained import load_pretrained_network

ZERO_SHOT_PADDING = EmulatedPadding(dense_frame_count=25, sampled_frame_count=100)

# Whisper's posterior has no class for a language that it does not know, so the detector's LLR is this
# constant. The out-of-set class then consists of Whisper's languages that are not candidates.
_UNKNOWN_LANGUAGE_LLR = -100.0


def _is_zero_shot_model(model: str | os.PathLike[str]) -> bool:
    """Whether `model` is a transformers checkpoint directory or Whisper's hub name, not an exported model.

    Any other missing path is taken for a mistyped model directory, and is never sent to the hub.
    """
    path = Path(model)
    if path.exists():
        return (path / CONFIG_FILE).exists() and not (path / MANIFEST_FILE).exists()
    return len(path.parts) == 2 and not path.parent.exists() and "whisper" in path.name.lower()


def _compute_weights_checksum(network: WhisperNetwork) -> str:
    checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in network.weights.values()]
    return str(zlib.crc32(np.array(checksums, np.uint32).data))


class ZeroShotModel:
    """Has the interface of ModelBundle. Its probabilities are Whisper's, with no calibration."""

    default_system = ZERO_SHOT_SYSTEM

    def __init__(self, name: str) -> None:
        """`name` is a directory, or a Hugging Face name with an optional `@REVISION`."""
        network = load_pretrained_network(name)
        if not isinstance(network, WhisperNetwork) or not network.languages:
            raise LidrecError(
                f"{name}: this model has no language tokens. Name a multilingual Whisper, such as "
                "openai/whisper-small, or train on this encoder with `./run.sh --systems encoder`."
            )
        # Whisper was trained on padded input, and its own detection relies on that.
        network = replace(network, padding=ZERO_SHOT_PADDING)
        self.vad = load_neural_vad()
        self.languages = sorted(network.languages)
        self.target_languages = self.languages
        self.model_id = network.source or _compute_weights_checksum(network)
        language_indices = [network.languages.index(language) for language in self.languages]
        no_frame_features = FrameWhitening(np.zeros((network.state_dim, 0), np.float32))
        self._member = Member(
            frontend=EncoderFrontend(network, network.layer_count, no_frame_features, silence_seconds=0),
            extractor=PooledStatesExtractor.from_network(network),
            backend=DurationScorer((create_zero_shot_classifier(network, language_indices),)),
        )
        identity = LinearFusion(scales=np.ones((1, 2)), offsets=np.zeros(len(self.languages)))
        detector = OutOfSetDetector(np.array([0, 0, 0, 0, _UNKNOWN_LANGUAGE_LLR, _UNKNOWN_LANGUAGE_LLR]))
        self.systems = {ZERO_SHOT_SYSTEM: CalibratedSystem((ZERO_SHOT_SYSTEM,), identity, detector)}

    def load_member(self, name: str) -> Member:
        return self._member


def open_model(model: str | os.PathLike[str]) -> ModelBundle | ZeroShotModel:
    """Open an exported model directory, or Whisper by its directory or Hugging Face name."""
    return ZeroShotModel(os.fspath(model)) if _is_zero_shot_model(model) else ModelBundle(Path(model))
