"""The wav2vec 2.0 family as a stored component, run by transformers."""

import dataclasses
import json
from functools import cached_property
from typing import Any

import numpy as np
lazy import torch
lazy import transformers

from lidrec.features.encoder_network import (
    LOADING_LOCK,
    SAMPLE_RATE,
    EncoderStates,
    get_stored_fields,
    remove_later_layers,
)
from lidrec.utils.arrays import Matrix, Vector, component
lazy from lidrec.features.pytorch import TorchOperators, is_gpu_available, require_encoder_extra

_W2V_BERT_MODEL_TYPE = "wav2vec2-bert"
# transformers' `model_type` values. XLS-R and MMS are "wav2vec2".
MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", _W2V_BERT_MODEL_TYPE)


@component
class Wav2Vec2Network:
    weights: dict[str, Matrix]  # by transformers' names
    config_json: str  # transformers' configuration
    layer_count: int
    normalize_input: bool = True  # whether it was trained on waveforms of zero mean and unit variance
    source: str = ""  # NAME@COMMIT on the hub; empty for a local directory

    decoder_layer_count = 0
    position_embeddings = None  # its positions are relative

    @property
    def state_dim(self) -> int:
        return int(json.loads(self.config_json)["hidden_size"])

    def truncate_layers(self, layer_count: int) -> Wav2Vec2Network:
        """Return the first `layer_count` layers."""
        weights = remove_later_layers(self.weights, layer_count)
        return dataclasses.replace(self, weights=weights, layer_count=layer_count)

    @cached_property
    def _model(self) -> Any:
        require_encoder_extra("An encoder of the wav2vec 2.0 family")
        overrides = {
            "num_hidden_layers": self.layer_count,
            "add_adapter": False,
            "mask_time_prob": 0,
            "mask_feature_prob": 0,
        }
        config = transformers.AutoConfig.for_model(**json.loads(self.config_json) | overrides)
        with torch.device("meta"):  # skips the random initialization
            model = transformers.AutoModel.from_config(config)
        tensors = {name: torch.from_numpy(self.weights[name]).float() for name in model.state_dict()}
        model.load_state_dict(tensors, assign=True)
        if (positions := getattr(model.encoder, "embed_positions", None)) is not None:
            model.encoder.embed_positions = type(positions)(config)  # its tables are computed, not stored
        if getattr(config, "do_stable_layer_norm", False):
            model.encoder.layer_norm = torch.nn.Identity()  # it would apply to the last layer's states alone
        return model.eval().to("cuda" if is_gpu_available() else "cpu")

    def _compute_input(self, samples: Vector, model_type: str) -> Matrix:
        if model_type == _W2V_BERT_MODEL_TYPE:
            extractor = transformers.SeamlessM4TFeatureExtractor()
            return np.asarray(extractor(samples, sampling_rate=SAMPLE_RATE).input_features[0])
        if self.normalize_input:
            return np.asarray((samples - samples.mean()) / (samples.std() + np.float32(1e-7)))
        return samples

    def prepare_for_fork(self) -> None:
        """PyTorch's thread pool does not survive a fork, so each process loads the weights itself."""

    def compute_states(self, samples: Vector) -> EncoderStates:
        """Encode float32 `samples` at 16 kHz."""
        with LOADING_LOCK:
            model = self._model
        operators = TorchOperators(model.device)
        with torch.inference_mode():
            model_input = operators.to_device(self._compute_input(samples, model.config.model_type))
            _, *layer_states = model(model_input[None], output_hidden_states=True).hidden_states
            layers = [operators.to_numpy(operators.standardize_rows(states[0])) for states in layer_states]
        return EncoderStates(layers, None)

    def __getstate__(self) -> dict[str, Any]:
        return get_stored_fields(self)
