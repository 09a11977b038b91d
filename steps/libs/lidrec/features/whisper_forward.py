"""Whisper's forward pass on any device: the encoder on up to 30 s of audio, and the decoder's first step."""

from collections.abc import Mapping

import numpy as np

from lidrec.features.encoder_network import EmulatedPadding, EncoderStates
from lidrec.features.operators import DeviceArray, Linear, Operators
from lidrec.utils.arrays import Indices, Matrix, Vector


class _Parameters:
    """The weights whose names start with `prefix`, and the layers that `operators` build from them."""

    def __init__(self, weights: Mapping[str, Matrix], prefix: str, operators: Operators) -> None:
        self._weights = weights
        self._prefix = prefix
        self._operators = operators

    def read_array(self, name: str) -> Matrix:
        return np.asarray(self._weights[self._prefix + name], np.float32)

    def read_projection(self, name: str, input_norm: str = "") -> tuple[Matrix, Vector]:
        """Return a linear layer's weight and bias, with the scale and shift of `input_norm` folded in."""
        weight = self.read_array(f"{name}.weight")
        has_bias = not name.endswith("k_proj")
        bias = self.read_array(f"{name}.bias") if has_bias else np.zeros(len(weight), np.float32)
        if input_norm:
            bias = bias + weight @ self.read_array(f"{input_norm}.bias")
            weight = weight * self.read_array(f"{input_norm}.weight")
        return weight, bias

    def create_linear(self, name: str, input_norm: str = "") -> Linear:
        return self._operators.create_linear(*self.read_projection(name, input_norm))

    def create_affine(self, norm_name: str) -> Linear:
        """Return the scale and shift of a layer normalization."""
        scale = self._operators.to_device(self.read_array(f"{norm_name}.weight"))
        shift = self._operators.to_device(self.read_array(f"{norm_name}.bias"))
        return lambda standardized: standardized * scale + shift


class _Convolution:
    """A convolution over three frames followed by GELU, computed as a linear layer on stacked frames."""

    def __init__(self, parameters: _Parameters, name: str, stride: int, operators: Operators) -> None:
        weight, bias = parameters.read_projection(name)
        self._linear = operators.create_linear(weight.swapaxes(1, 2).reshape(len(weight), -1), bias)
        self._stride = stride
        self._operators = operators

    def __call__(self, frames: DeviceArray) -> DeviceArray:
        zero_frame = 0 * frames[:1]
        padded = self._operators.concatenate([zero_frame, frames, zero_frame], 0)
        taps = [padded[offset : offset + len(frames) : self._stride] for offset in range(3)]
        return self._operators.apply_gelu(self._linear(self._operators.concatenate(taps, 1)))


class _FeedForward:
    def __init__(self, parameters: _Parameters, operators: Operators) -> None:
        self._expand = parameters.create_linear("fc1", "final_layer_norm")
        self._contract = parameters.create_linear("fc2")
        self._operators = operators

    def __call__(self, states: DeviceArray) -> DeviceArray:
        hidden = self._expand(self._operators.standardize_rows(states))
        return self._contract(self._operators.apply_gelu(hidden))


class _EncoderLayer:
    def __init__(self, parameters: _Parameters, head_count: int, operators: Operators) -> None:
        weights, biases = zip(
            *(parameters.read_projection(f"self_attn.{kind}_proj", "self_attn_layer_norm") for kind in "qkv"),
            strict=True,
        )
        self._project_input = operators.create_linear(np.concatenate(weights), np.concatenate(biases))
        self._project_output = parameters.create_linear("self_attn.out_proj")
        self._feed_forward = _FeedForward(parameters, operators)
        self._head_count = head_count
        self._operators = operators

    def __call__(
        self, states: DeviceArray, standardized_states: DeviceArray, key_biases: DeviceArray | None
    ) -> DeviceArray:
        projected = self._project_input(standardized_states).reshape(len(states), 3, self._head_count, -1)
        queries, keys, values = (projected[:, index].swapaxes(0, 1) for index in range(3))
        attended = self._operators.apply_attention(
            queries * queries.shape[2] ** -0.5, keys, values, key_biases
        )
        states = states + self._project_output(attended.swapaxes(0, 1).reshape(states.shape))
        return states + self._feed_forward(states)


class _DecoderLayer:
    """A decoder layer at the first position.

    Self-attention over one token returns its value. With one query, cross-attention can apply the key and
    value projections to that query and its result instead of to every frame.
    """

    def __init__(self, parameters: _Parameters, head_count: int, operators: Operators) -> None:
        def read_weight_by_head(name: str) -> DeviceArray:
            weight = parameters.read_array(name)
            return operators.to_device(weight.reshape(head_count, -1, weight.shape[1]))

        self._project_own_value = parameters.create_linear("self_attn.v_proj", "self_attn_layer_norm")
        self._project_own_output = parameters.create_linear("self_attn.out_proj")
        self._project_query = parameters.create_linear("encoder_attn.q_proj", "encoder_attn_layer_norm")
        self._key_weight = read_weight_by_head("encoder_attn.k_proj.weight")
        self._value_weight = read_weight_by_head("encoder_attn.v_proj.weight")
        self._value_bias = operators.to_device(parameters.read_array("encoder_attn.v_proj.bias"))
        self._project_output = parameters.create_linear("encoder_attn.out_proj")
        self._feed_forward = _FeedForward(parameters, operators)
        self._operators = operators

    def __call__(
        self, state: DeviceArray, frames: DeviceArray, key_biases: DeviceArray | None
    ) -> DeviceArray:
        """Update `state` [1, state_dim] from the encoder's output `frames` [frame_count, state_dim]."""
        head_count, head_dim, _ = self._key_weight.shape
        standardize = self._operators.standardize_rows
        state = state + self._project_own_output(self._project_own_value(standardize(state)))
        queries = self._project_query(standardize(state)).reshape(head_count, 1, head_dim) * head_dim**-0.5
        frame_queries = (queries @ self._key_weight).swapaxes(0, 1)
        attended = self._operators.apply_attention(frame_queries, frames[None], frames[None], key_biases)
        values = (attended.swapaxes(0, 1) @ self._value_weight.mT).reshape(state.shape) + self._value_bias
        state = state + self._project_output(values)
        return state + self._feed_forward(state)


def _sample_positions(dense_count: int, max_sample_count: int, position_count: int) -> tuple[Indices, Vector]:
    """Return the first `dense_count` positions and a sample of the others, and how many each represents."""
    remaining_count = position_count - dense_count
    sample_count = min(max_sample_count, remaining_count)
    stride = remaining_count / max(sample_count, 1)
    sampled_positions = dense_count + ((np.arange(sample_count) + 0.5) * stride).astype(int)
    positions = np.concatenate([np.arange(dense_count), sampled_positions])
    return positions, np.where(positions < dense_count, 1, stride)


class WhisperForwardPass:
    """The layers of a `WhisperNetwork`, prepared for the device of `operators`. Threads may share it."""

    def __init__(
        self,
        weights: Mapping[str, Matrix],
        head_count: int,
        layer_count: int,
        decoder_layer_count: int,
        operators: Operators,
    ) -> None:
        def get_parameters(prefix: str) -> _Parameters:
            return _Parameters(weights, prefix, operators)

        encoder = get_parameters("encoder.")
        self._operators = operators
        self._convolutions = [
            _Convolution(encoder, "conv1", 1, operators),
            _Convolution(encoder, "conv2", 2, operators),
        ]
        self._positions = operators.to_device(encoder.read_array("embed_positions.weight"))
        self._encoder_layers = [
            _EncoderLayer(get_parameters(f"encoder.layers.{index}."), head_count, operators)
            for index in range(layer_count)
        ]
        self._decoder_layers = [
            _DecoderLayer(get_parameters(f"decoder.layers.{index}."), head_count, operators)
            for index in range(decoder_layer_count)
        ]
        if self._decoder_layers:
            decoder = get_parameters("decoder.")
            self._start_state = operators.to_device(decoder.read_array("start")[None])
            self._scale_encoder_output = encoder.create_affine("layer_norm")
            self._scale_decoder_output = decoder.create_affine("layer_norm")

    def _apply_convolutions(self, log_mel: Matrix) -> DeviceArray:
        states = self._operators.to_device(log_mel)
        for convolution in self._convolutions:
            states = convolution(states)
        return states

    def _embed_with_padding(
        self, log_mel: Matrix, padding: EmulatedPadding
    ) -> tuple[DeviceArray, DeviceArray]:
        """Return the first layer's input for `log_mel` and a sample of its zero padding, and the key biases.

        Frames of padding differ only by their position. A bias of log(n) makes a key count as n equal keys.
        """
        position_count = len(self._positions)
        dense_count = min((len(log_mel) + 1) // 2 + padding.dense_frame_count, position_count)
        frames = self._apply_convolutions(np.pad(log_mel, ((0, 2 * dense_count - len(log_mel)), (0, 0))))
        positions, multiplicities = _sample_positions(
            dense_count, padding.sampled_frame_count, position_count
        )
        states = frames[positions.clip(max=dense_count - 1)] + self._positions[positions]
        return states, self._operators.to_device(np.log(multiplicities))

    def __call__(self, log_mel: Matrix, padding: EmulatedPadding | None = None) -> EncoderStates:
        """Encode `log_mel` [frame_count, mel_bin_count], which holds at most 30 s.

        With `padding`, the states approximate those of `log_mel` padded with zeros to 30 s, and each
        layer's frames are followed by those of the padding that were computed.
        """
        operators = self._operators
        if padding:
            states, key_biases = self._embed_with_padding(log_mel, padding)
        else:
            states, key_biases = self._apply_convolutions(log_mel), None
            states = states + self._positions[: len(states)]
        standardized = operators.standardize_rows(states)
        layer_states = []
        for encoder_layer in self._encoder_layers:
            states = encoder_layer(states, standardized, key_biases)
            standardized = operators.standardize_rows(states)
            layer_states.append(operators.to_numpy(standardized))
        if not self._decoder_layers:
            return EncoderStates(layer_states, None)

        frames = self._scale_encoder_output(standardized)
        decoder_state = self._start_state
        for decoder_layer in self._decoder_layers:
            decoder_state = decoder_layer(decoder_state, frames, key_biases)
        decoder_state = self._scale_decoder_output(operators.standardize_rows(decoder_state))
        return EncoderStates(layer_states, operators.to_numpy(decoder_state)[0])
