"""Recognition of audio that arrives incrementally."""

import copy
import math

import numpy as np
import soxr

from lidrec.errors import LidrecError
from lidrec.features.vad import FRAMES_PER_SECOND, SAMPLE_RATE, Vad
from lidrec.inference.audio_input import validate_waveform
from lidrec.inference.member_scoring import SegmentStatistics, sum_statistics
from lidrec.inference.result import RecognitionResult
from lidrec.inference.segment_classifier import SegmentClassifier
from lidrec.io.audio_samples import downmix_channels
from lidrec.utils.arrays import Mask, Matrix, Vector

# Each result reprocesses the open chunk, so a stream's chunks are shorter than a file's.
_CHUNK_FRAMES = 8 * FRAMES_PER_SECOND
_MAX_OPEN_FRAMES = 10 * FRAMES_PER_SECOND
_MAX_BLOCK_SECONDS = 1
_POLL_SECONDS = 0.2
_MAX_FLOAT_AMPLITUDE = 4  # lossy decoders overshoot full scale
# A shorter sample is outside the range of the calibration data, so it never finishes a stream.
_MIN_DECISION_SECONDS = 1.0


class _SpeechBuffer:
    """The audio at one sample rate: samples that await the VAD's decision, and the open chunk's speech."""

    def __init__(self, input_rate: int, sample_rate: int) -> None:
        self._resampler = soxr.ResampleStream(input_rate, sample_rate, 1)
        self._frame_length = sample_rate // FRAMES_PER_SECOND
        self._undecided_samples = np.zeros(0, np.float32)
        self.speech_frames: Matrix = np.zeros((0, self._frame_length), np.float32)

    def append_samples(self, samples: Vector, is_last: bool) -> Vector:
        """Resample and store `samples`, and return the resampled ones."""
        resampled: Vector = self._resampler.resample_chunk(samples, is_last)
        self._undecided_samples = np.concatenate([self._undecided_samples, resampled])
        return resampled

    def select_speech(self, is_speech: Mask) -> Matrix:
        """Return `speech_frames`, extended by those of the undecided frames that `is_speech` marks."""
        frame_count = min(len(is_speech), len(self._undecided_samples) // self._frame_length)
        frames = self._undecided_samples[: frame_count * self._frame_length].reshape(-1, self._frame_length)
        return np.concatenate([self.speech_frames, frames[is_speech[:frame_count]]])

    def apply_decisions(self, is_speech: Mask) -> None:
        self.speech_frames = self.select_speech(is_speech)
        self._undecided_samples = self._undecided_samples[len(is_speech) * self._frame_length :]


class RecognitionStream:
    """One audio stream, in constant memory. `Recognizer.create_stream` creates it, for use by one thread."""

    def __init__(self, classifier: SegmentClassifier, vad: Vad, max_seconds: float) -> None:
        self._classifier = classifier
        self._vad_stream = vad.create_stream()
        self._max_speech_frames = np.ceil(round(max_seconds * FRAMES_PER_SECOND, 6))
        self._input_rate = 0
        self._buffers: dict[int, _SpeechBuffer] = {}
        self._closed_statistics: SegmentStatistics = {}
        self._decided_frame_count = 0
        self._speech_frame_count = 0
        self._speech_extent = (math.inf, 0.0)  # the first frame of speech, and the one after the last
        self._has_ended = False
        self._result: RecognitionResult | None = None
        self._pending_decisions: Mask | None = None
        self._is_decided = False
        self._next_poll_seconds = 0.0
        self._next_decision_seconds = _MIN_DECISION_SECONDS
        self.audio_seconds = 0.0

    def accept_waveform(self, samples: Matrix, sample_rate: int) -> None:
        """Append `samples`, [n] or [n, channels], as floats in [-1, 1] or as 16-bit values."""
        samples, sample_rate = validate_waveform(samples, sample_rate)
        if self._has_ended:
            raise LidrecError("The stream has ended. Call create_stream() for further audio.")
        if not self._buffers:
            self._input_rate = sample_rate
            rates = {SAMPLE_RATE, *self._classifier.scorer.sample_rates}
            self._buffers = {rate: _SpeechBuffer(sample_rate, rate) for rate in rates}
        if sample_rate != self._input_rate:
            raise LidrecError(
                f"sample_rate changed from {self._input_rate} to {sample_rate} within a stream."
            )
        block_length = _MAX_BLOCK_SECONDS * sample_rate
        for start in range(0, len(samples), block_length):
            block = samples[start : start + block_length]
            self._process_block(downmix_channels(_convert_to_float(block))[:, 0])
        self.audio_seconds += len(samples) / sample_rate

    def finish(self) -> RecognitionResult:
        """End the input, and return the final result."""
        if self._buffers and not self._has_ended:
            self._process_block(np.zeros(0, np.float32), is_last=True)
        self._has_ended = True
        return self.get_result()

    @property
    def speech_seconds(self) -> float:
        """The speech so far. This is much cheaper than `get_result`."""
        return (self._speech_frame_count + int(np.count_nonzero(self._peek_decisions()))) / FRAMES_PER_SECOND

    @property
    def is_decided(self) -> bool:
        """Whether the result has reached the recognizer's `min_probability` or `max_seconds`.

        It may be polled after every packet. Unless their results are cached, the VAD's look-ahead then runs
        once per _POLL_SECONDS of audio, and the model once per second of speech.
        """
        is_speech_known = self._has_ended or self._pending_decisions is not None
        if is_speech_known or self.audio_seconds >= self._next_poll_seconds:
            self._next_poll_seconds = self.audio_seconds + _POLL_SECONDS
            self._update_decision()
        return self._is_decided

    def _update_decision(self) -> None:
        speech_seconds = self.speech_seconds
        min_probability = self._classifier.min_probability
        if round(speech_seconds * FRAMES_PER_SECOND) >= self._max_speech_frames:
            self._is_decided = True
        elif not min_probability or speech_seconds < _MIN_DECISION_SECONDS:
            self._is_decided = False
        elif self._result is not None or speech_seconds >= self._next_decision_seconds:
            self._is_decided = self.get_result().probability >= min_probability
            self._next_decision_seconds = int(speech_seconds) + 1

    def get_result(self) -> RecognitionResult:
        """Return the result for all audio so far. Its language is `-` until there is speech."""
        if self._result is None:
            self._result = self._compute_result()
        return self._result

    def _compute_result(self) -> RecognitionResult:
        is_speech = self._peek_decisions()
        speech_seconds = self.speech_seconds
        if not speech_seconds:
            return RecognitionResult.create_no_speech()
        open_chunk = {rate: buffer.select_speech(is_speech).ravel() for rate, buffer in self._buffers.items()}
        open_statistics = self._classifier.scorer.accumulate_statistics(open_chunk)
        statistics = sum_statistics([self._closed_statistics, open_statistics])
        posteriors = self._classifier.compute_posteriors(statistics, speech_seconds)
        start, end = (frame / FRAMES_PER_SECOND for frame in self._extend_speech_extent(is_speech))
        return self._classifier.create_result(posteriors, speech_seconds, start, end)

    def _limit_speech(self, is_speech: Mask) -> Mask:
        return is_speech & (self._speech_frame_count + np.cumsum(is_speech) <= self._max_speech_frames)

    def _peek_decisions(self) -> Mask:
        """Return the decisions that the VAD, which lags the input, would add if the input ended now."""
        if self._has_ended:
            return np.zeros(0, bool)
        if self._pending_decisions is None:
            self._pending_decisions = self._limit_speech(copy.deepcopy(self._vad_stream).finish())
        return self._pending_decisions

    def _extend_speech_extent(self, is_speech: Mask) -> tuple[float, float]:
        frames = (self._decided_frame_count + np.flatnonzero(is_speech)).tolist()
        return (min(self._speech_extent[0], frames[0]), frames[-1] + 1) if frames else self._speech_extent

    def _process_block(self, samples: Vector, is_last: bool = False) -> None:
        self._result = self._pending_decisions = None
        samples = np.ascontiguousarray(samples)
        resampled = {rate: buffer.append_samples(samples, is_last) for rate, buffer in self._buffers.items()}
        is_speech = self._vad_stream.accept_samples(resampled[SAMPLE_RATE][:, None])
        if is_last:
            is_speech = np.concatenate([is_speech, self._vad_stream.finish()])
        is_speech = self._limit_speech(is_speech)
        self._speech_extent = self._extend_speech_extent(is_speech)
        self._decided_frame_count += len(is_speech)
        self._speech_frame_count += int(np.count_nonzero(is_speech))
        for buffer in self._buffers.values():
            buffer.apply_decisions(is_speech)
        if len(self._buffers[SAMPLE_RATE].speech_frames) > _MAX_OPEN_FRAMES:
            self._close_chunk()

    def _close_chunk(self) -> None:
        chunk = {}
        for rate, buffer in self._buffers.items():
            chunk[rate] = buffer.speech_frames[:_CHUNK_FRAMES].ravel()
            buffer.speech_frames = buffer.speech_frames[_CHUNK_FRAMES:]
        statistics = self._classifier.scorer.accumulate_statistics(chunk)
        self._closed_statistics = sum_statistics([self._closed_statistics, statistics])


def _convert_to_float(samples: Matrix) -> Matrix:
    """The scale must not depend on a block's values, as it may for a whole recording."""
    if samples.dtype.kind == "i":
        samples = samples / 2.0**15
    if samples.dtype.kind != "f" or not np.all(np.abs(samples) <= _MAX_FLOAT_AMPLITUDE):
        raise LidrecError("A stream's samples must be floats from -1 to 1, or integers from -32768 to 32767.")
    return np.asarray(samples, np.float32).clip(-1, 1)
