"""Recognition of many inputs, in parallel processes."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from lidrec.batch.inputs import BatchInput
from lidrec.errors import LidrecError
from lidrec.inference.recording import Excerpt
from lidrec.inference.result import RecognitionResult
from lidrec.inference.spooled_audio import SpooledAudio
from lidrec.io.audio import AudioDecodeError, AudioSource, probe_audio
from lidrec.io.rttm import RttmTurn
from lidrec.recognizer import Recognizer
from lidrec.utils.grouping import group_by
from lidrec.utils.process_pool import stream_in_processes


@dataclass(frozen=True)
class BatchOptions:
    """The options that determine a result. See Recognizer."""

    model: str
    system: str | None = None
    languages: str = ""
    open_set: bool = False
    priors: str = ""
    min_probability: float = 0.0
    max_seconds: float = math.inf
    sides: bool = False
    timeline: bool = False
    switch_cost: float | None = None

    def create_recognizer(self) -> Recognizer:
        return Recognizer(
            self.model,
            self.system,
            self.languages,
            self.open_set,
            priors=self.priors,
            min_probability=self.min_probability,
            max_seconds=self.max_seconds,
        )


@dataclass(frozen=True)
class InputOutcome:
    """The results of one input or, if it is unreadable, the reason."""

    name: str
    results_by_side: dict[str, list[RecognitionResult]] = field(default_factory=dict)  # "", or "A" and "B"
    error: str = ""

    @property
    def results(self) -> list[RecognitionResult]:
        return [*results for results in self.results_by_side.values()]

    def convert_to_turns(self, recording_id: str) -> list[RttmTurn]:
        """Return a turn for each result with speech. Side B is channel 2."""
        return [
            RttmTurn(
                recording_id,
                result.start,
                result.end,
                result.language,
                2 if side == "B" else 1,
                result.probability,
            )
            for side, results in self.results_by_side.items()
            for result in results
            if result.seconds
        ]


def _list_sides(source: AudioSource) -> dict[str, AudioSource]:
    if source.channel is not None or probe_audio(source).channel_count != 2:
        return {"": source}
    return {side: replace(source, channel=channel) for channel, side in enumerate("AB")}


def group_by_recording(inputs: Sequence[BatchInput]) -> list[list[BatchInput]]:
    """Group the segments of each recording, in order of first occurrence."""
    return list(group_by(inputs, lambda batch_input: batch_input.excerpt.source.entry).values())


class BatchRecognizer:
    def __init__(self, options: BatchOptions) -> None:
        self.options = options
        self.recognizer = options.create_recognizer()

    def _recognize_excerpt(self, excerpt: Excerpt) -> list[RecognitionResult]:
        if self.options.timeline:
            return self.recognizer.timeline(excerpt, self.options.switch_cost)
        return [self.recognizer.identify(excerpt)]

    def recognize_group(self, inputs: Sequence[BatchInput]) -> list[InputOutcome]:
        """Recognize segments of one recording, which is decoded once for all of them."""
        outcomes = []
        list_sides = functools.cache(_list_sides)
        with SpooledAudio() as spool:
            for name, (source, start, end, _) in inputs:
                try:
                    sides = list_sides(source) if self.options.sides else {"": source}
                    results_by_side = {
                        side: self._recognize_excerpt(
                            Excerpt(side_source, start, end, spool if inputs[1:] else None)
                        )
                        for side, side_source in sides.items()
                    }
                except AudioDecodeError as error:
                    outcomes.append(InputOutcome(name, error=error.reason))
                except LidrecError as error:
                    outcomes.append(InputOutcome(name, error=str(error).removesuffix(".")))
                else:
                    outcomes.append(InputOutcome(name, results_by_side))
        return outcomes

    def recognize_inputs(
        self, inputs: Sequence[BatchInput], process_count: int = 1
    ) -> Iterator[tuple[BatchInput, InputOutcome]]:
        """Yield each of `inputs` with its outcome, in the order of `group_by_recording`."""
        groups = group_by_recording(inputs)
        self.recognizer.prepare_for_fork()
        outcomes = stream_in_processes(self.recognize_group, groups, process_count)
        for group, group_outcomes in zip(groups, outcomes, strict=True):
            yield from zip(group, group_outcomes, strict=True)
