"""Neural VAD: gain control, Silero's network, and the rules that turn its probabilities into decisions.

The network runs with two LSTM states. With a long context it rejects music and noise well, but it misses
weak speech. With a context that is reset in every pause it is sensitive, but it has brief false alarms. So
the first confirms that speech is present, and both locate it. The long context is reset too, where the audio
is clearly not speech, since after a tone or music the network would otherwise miss the start of the speech.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lidrec.features.silero_network import CONTEXT_LENGTH, FRAME_LENGTH, LstmState, SileroNetwork
from lidrec.features.vad import (
    FRAME_SHIFT,
    ContextWindow,
    FrameBuffer,
    compute_powers,
    dilate_mask,
    find_echo_frames,
    sum_windows,
)
from lidrec.utils.arrays import Mask, Matrix, Vector, component

# All counts of frames in this module are in the network's frames of 32 ms.
_BATCH_FRAMES = 16
_BATCH_LENGTH = _BATCH_FRAMES * FRAME_LENGTH  # samples
_MAX_BLOCK_LENGTH = 16 * _BATCH_LENGTH  # keeps the activations in the processor's cache

# Each batch is scaled to full scale by its own peak and its predecessor's. A gain for the whole utterance
# could not be streamed, and would let a loud ring tone attenuate the speech.
_MIN_PEAK = 1e-9
# The gain is limited so that the background in pauses stays low. The limit falls from the second value to the
# first as the loudest peak so far rises, so a quiet recording is treated like a loud one.
_GAIN_LIMIT_RANGE = (100, 1000)
_MAX_GAIN_OVER_LOUDEST_PEAK = 30

# Speech is confirmed where a window ends that has enough frames above a threshold:
# (probability column, threshold, window length, minimum count).
_CONFIRMATION_RULES = (
    (0, 0.8, 12, 8),  # 0.25 s of confident speech
    (1, 0.6, 96, 64),  # 2 s of speech at a low SNR
)
_HOLD_FRAMES = 80  # a confirmation applies to this many frames after it
_LOOKAHEAD_FRAMES = 32  # and to this many before it
_SPEECH_THRESHOLD = 0.35
_MEDIAN_CONTEXT_FRAMES = 2
_PADDING_FRAMES = 4
_ECHO_CONTEXT_FRAMES = 6

_LEFT_CONTEXT_FRAMES = (
    _PADDING_FRAMES + _HOLD_FRAMES + max(rule[2] for rule in _CONFIRMATION_RULES) + _ECHO_CONTEXT_FRAMES
)
_RIGHT_CONTEXT_FRAMES = _PADDING_FRAMES + _LOOKAHEAD_FRAMES + _ECHO_CONTEXT_FRAMES


def _decide_frames(rows: Matrix) -> Mask:
    """Return the speech mask for `rows`, whose columns are the two probabilities and each side's power."""
    probabilities = np.where(find_echo_frames(rows[:, 2:], _ECHO_CONTEXT_FRAMES)[:, None], 0, rows[:, :2])
    is_confirmed = np.zeros(len(rows), bool)
    for column, threshold, window_length, min_count in _CONFIRMATION_RULES:
        is_confirmed |= sum_windows(probabilities[:, column] > threshold, window_length - 1, 0) >= min_count
    is_active = probabilities.max(axis=1) > _SPEECH_THRESHOLD
    is_active = (
        sum_windows(is_active, _MEDIAN_CONTEXT_FRAMES, _MEDIAN_CONTEXT_FRAMES) > _MEDIAN_CONTEXT_FRAMES
    )
    is_speech = is_active & dilate_mask(is_confirmed, _HOLD_FRAMES, _LOOKAHEAD_FRAMES)
    return dilate_mask(is_speech, _PADDING_FRAMES, _PADDING_FRAMES)


class NeuralVadStream:
    """Gives the same decisions as `NeuralVad.detect_speech`, 1.4 to 1.9 s behind the input."""

    def __init__(self, network: SileroNetwork) -> None:
        self._network = network
        self._state = LstmState()
        self._buffer = FrameBuffer(_BATCH_LENGTH)
        self._window = ContextWindow(_decide_frames, _LEFT_CONTEXT_FRAMES, _RIGHT_CONTEXT_FRAMES)
        self._context: Vector = np.zeros(CONTEXT_LENGTH, np.float32)
        self._previous_peak = np.float32(0)
        self._loudest_peak = np.float32(0)
        self._sample_count = 0
        self._decided_sample_count = 0
        self._leading_zero_count = 0

    def _skip_leading_zeros(self, samples: Matrix) -> tuple[Mask, Matrix]:
        """Return the decisions for whole 10 ms frames of leading digital silence, and the other samples.

        The network's frames then start with the signal, so such silence does not change its decisions.
        """
        if self._sample_count:
            return np.zeros(0, bool), samples
        is_nonzero = samples.any(axis=1)
        zero_count = int(is_nonzero.argmax()) if is_nonzero.any() else len(samples)
        frame_count, self._leading_zero_count = divmod(self._leading_zero_count + zero_count, FRAME_SHIFT)
        signal = samples[zero_count:]
        if len(signal):
            signal = np.pad(signal, ((self._leading_zero_count, 0), (0, 0)))
        return np.zeros(frame_count, bool), signal

    def accept_samples(self, samples: Matrix) -> Mask:
        silent_frames, samples = self._skip_leading_zeros(samples)
        self._sample_count += len(samples)
        decisions = [np.zeros(0, bool)]
        for start in range(0, len(samples), _MAX_BLOCK_LENGTH):
            batches = self._buffer.extract_frames(samples[start : start + _MAX_BLOCK_LENGTH])
            if batches.size:
                decisions.append(self._window.accept_rows(self._compute_rows(batches)))
        return np.concatenate([silent_frames, self._convert_frame_rate(np.concatenate(decisions))])

    def finish(self) -> Mask:
        decisions = []
        if remaining_count := len(self._buffer.remainder):
            padding = np.repeat(self._buffer.remainder[-1:], _BATCH_LENGTH - remaining_count, axis=0)
            rows = self._compute_rows(self._buffer.extract_frames(padding))
            decisions.append(self._window.accept_rows(rows[: -(-remaining_count // FRAME_LENGTH)]))
        return self._convert_frame_rate(np.concatenate([*decisions, self._window.finish()]))

    def _compute_gains(self, batches: Matrix) -> Vector:
        """Return the gain of each of the next `batches` [batch_count, _BATCH_LENGTH]."""
        peaks = np.append(self._previous_peak, np.ptp(batches, axis=1) / 2).clip(min=_MIN_PEAK)
        loudest_peaks = np.maximum(np.maximum.accumulate(peaks[1:]), self._loudest_peak)
        self._previous_peak, self._loudest_peak = peaks[-1], loudest_peaks[-1]
        limits = np.clip(_MAX_GAIN_OVER_LOUDEST_PEAK / loudest_peaks, *_GAIN_LIMIT_RANGE)
        return np.asarray(np.minimum(1 / np.maximum(peaks[:-1], peaks[1:]), limits))

    def _compute_rows(self, batches: Matrix) -> Matrix:
        """Return `_decide_frames`'s rows for `batches` [side_count, batch_count, _BATCH_LENGTH]."""
        side_count, batch_count, _ = batches.shape
        near_side = batches[0]
        gains = self._compute_gains(near_side)
        samples = np.concatenate([self._context, near_side.ravel()])
        self._context = samples[-CONTEXT_LENGTH:]

        windows = sliding_window_view(samples, CONTEXT_LENGTH + FRAME_LENGTH)[::FRAME_LENGTH]
        # The gain would amplify a DC offset too.
        windows = windows.reshape(batch_count, _BATCH_FRAMES, -1) - near_side.mean(axis=1)[:, None, None]
        windows *= gains[:, None, None]
        probabilities = self._network.compute_probabilities(windows, self._state)
        return np.hstack([probabilities, compute_powers(batches.reshape(side_count, -1, FRAME_LENGTH))])

    def _convert_frame_rate(self, decisions: Mask) -> Mask:
        """Give each 10 ms frame the decision of the network's frame that contains its last sample."""
        start = self._decided_sample_count
        self._decided_sample_count += len(decisions) * FRAME_LENGTH
        end = min(self._decided_sample_count, self._sample_count)
        last_samples = np.arange(start // FRAME_SHIFT + 1, end // FRAME_SHIFT + 1) * FRAME_SHIFT - 1
        return decisions[(last_samples - start) // FRAME_LENGTH]


@component
class NeuralVad:
    """Accepts speech, and rejects music, tones and noise."""

    network: SileroNetwork
    license_text: str  # of the weights; it must accompany every copy

    def detect_speech(self, blocks: Iterable[Matrix]) -> Mask:
        stream = self.create_stream()
        decisions = [stream.accept_samples(block) for block in blocks]
        return np.concatenate([*decisions, stream.finish()])

    def create_stream(self) -> NeuralVadStream:
        return NeuralVadStream(self.network)
