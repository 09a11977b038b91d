"""The public interface for running a model on audio."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from lidrec.errors import LidrecError
from lidrec.inference.audio_input import AudioInput, open_audio_input
from lidrec.inference.hypotheses import Hypotheses, parse_languages, parse_priors
from lidrec.inference.member_scoring import MemberScorer, SegmentStatistics, sum_statistics
from lidrec.inference.model import get_context_seconds, select_system
from lidrec.inference.online import RecognitionStream
from lidrec.inference.recording import Recording
from lidrec.inference.result import RecognitionResult
from lidrec.inference.segment_classifier import SegmentClassifier
from lidrec.inference.timeline import compute_extra_switch_costs, merge_windows, split_into_windows
from lidrec.inference.zero_shot import open_model
from lidrec.segmentation.chunking import split_into_scoring_chunks, split_spans, sum_durations
from lidrec.segmentation.segments import Span
from lidrec.utils.arrays import Vector


class Recognizer:
    """Identifies the language of recordings. It may be shared between threads, and pickled.

    >>> from lidrec.recognizer import Recognizer
    >>> result = Recognizer("exp/model").identify("call.wav")
    >>> print(result.language, result.probability)

    Args:
        model_dir: an exported model; or, for zero-shot use, a Whisper directory or Hugging Face name.
        system: one of the model's systems. The default is the fusion.
        languages: the candidates, as a list or separated by commas. The default is all target languages.
        open_set: whether `none-of-these` is a further class.
        priors: prior probabilities by language. The other candidates share the remainder equally.
        min_probability: below it, the result's language is `undecided`; on reaching it, a stream is finished.
        max_seconds: the most speech to use from a recording or a stream.

    Raises:
        LidrecError: for an unreadable model or an invalid argument. Methods raise it for unreadable audio.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        system: str | None = None,
        languages: str | Iterable[str] = (),
        open_set: bool = False,
        *,
        priors: str | Mapping[str, float] | None = None,
        min_probability: float = 0.0,
        max_seconds: float = math.inf,
    ) -> None:
        if not 0 <= min_probability <= 1:
            raise LidrecError(f"min_probability must be from 0 to 1, not {min_probability}.")
        if not max_seconds > 0:
            raise LidrecError(f"max_seconds must be positive, not {max_seconds}.")
        model = open_model(model_dir)
        self.system = select_system(model, system)
        calibrated_system = model.systems[self.system]
        if open_set and calibrated_system.out_of_set_detector is None:
            raise LidrecError(f"{model_dir}: the open set needs a model trained on three or more languages.")
        hypotheses = Hypotheses(
            model.languages,
            parse_languages(languages or ()) or model.target_languages,
            open_set,
            parse_priors(priors) if isinstance(priors, str) else priors or {},
        )
        scorer = MemberScorer({name: model.load_member(name) for name in calibrated_system.members})
        self.languages = hypotheses.languages
        self.model_id = model.model_id
        self._classifier = SegmentClassifier(scorer, calibrated_system, hypotheses, min_probability)
        self._max_seconds = max_seconds
        self._vad = model.vad
        self._context_seconds = get_context_seconds(model)

    def identify(self, audio: AudioInput) -> RecognitionResult:
        """Return the language of a recording as a whole.

        `audio` is a path, the bytes of an audio file, a binary file object, or (samples, sample_rate).
        """
        with open_audio_input(audio) as opened_audio:
            recording = Recording(opened_audio, self._vad)
            speech = self._limit_speech(recording)
            if not speech:
                return RecognitionResult.create_no_speech(recording.problem)
            # The sides of a call may differ in language, so their posteriors are averaged by speech duration.
            sides = [Recording(side, self._vad) for side in recording.call_sides]
            sides = [side for side in sides if side.speech] or [recording]
            posteriors = np.average(
                [self._compute_posteriors(side) for side in sides],
                axis=0,
                weights=[sum_durations(side.speech) for side in sides],
            )
        return self._create_result(recording, speech, posteriors)

    def timeline(self, audio: AudioInput, switch_cost: float | None = None) -> list[RecognitionResult]:
        """Return a result for each interval in one language, in order of time.

        A probability is the expected share of the interval's speech that is in the language.
        `switch_cost` is the cost of a change of language, in nats. The default was chosen on held-out data.
        """
        if switch_cost is not None and not switch_cost >= 0:
            raise LidrecError(f"switch_cost must be at least 0, not {switch_cost}.")
        with open_audio_input(audio) as opened_audio:
            recording = Recording(opened_audio, self._vad)
            windows = split_into_windows(self._limit_speech(recording))
            if not windows:
                return [RecognitionResult.create_no_speech(recording.problem)]
            log_likelihoods = [
                self._classifier.compute_log_likelihoods(statistics, sum_durations(window))
                for window, statistics in zip(
                    windows, self._iterate_statistics(recording, windows), strict=True
                )
            ]
        posteriors = self._classifier.compute_window_posteriors(
            np.array(log_likelihoods), compute_extra_switch_costs(windows), switch_cost
        )
        return [self._create_result(recording, *interval) for interval in merge_windows(windows, posteriors)]

    def create_stream(self) -> RecognitionStream:
        """Return a stream for audio that arrives incrementally."""
        return RecognitionStream(self._classifier, self._vad, self._max_seconds)

    def prepare_for_fork(self) -> None:
        """Load an encoder's weights now, so that processes that are forked later share one copy."""
        self._classifier.scorer.prepare_for_fork()

    def _limit_speech(self, recording: Recording) -> list[Span]:
        if sum_durations(recording.speech) <= self._max_seconds:
            return recording.speech
        return next(split_spans(recording.speech, [self._max_seconds]))

    def _compute_posteriors(self, recording: Recording) -> Vector:
        speech = self._limit_speech(recording)
        statistics = sum_statistics(self._iterate_statistics(recording, split_into_scoring_chunks(speech)))
        return self._classifier.compute_posteriors(statistics, sum_durations(speech))

    def _iterate_statistics(
        self, recording: Recording, chunks: Sequence[Sequence[Span]]
    ) -> Iterator[SegmentStatistics]:
        scorer = self._classifier.scorer
        chunk_audio = recording.read_chunks(chunks, scorer.sample_rates, self._context_seconds)
        return map(scorer.accumulate_statistics, chunk_audio)

    def _create_result(
        self, recording: Recording, speech: Sequence[Span], posteriors: Vector
    ) -> RecognitionResult:
        start = recording.start + speech[0][1]
        end = recording.start + speech[-1][2]
        return self._classifier.create_result(
            posteriors, sum_durations(speech), start, end, recording.problem
        )
