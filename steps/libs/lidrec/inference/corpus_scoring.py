"""A model's raw scores on labelled utterances, segmented as stage 1 segments a test set."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lidrec.corpus.data_dir import Utterance
from lidrec.errors import LidrecError
from lidrec.evaluation.inputs import complete_key
from lidrec.features.vad import Vad
from lidrec.inference.member_scoring import MemberScorer, sum_statistics
from lidrec.inference.pause_context import ExtendedEdges, compute_extended_edges, extend_spans
from lidrec.segmentation.chunk_audio import read_chunk_samples
from lidrec.segmentation.chunking import find_speech_spans
from lidrec.segmentation.segment_groups import SegmentGroup, UtteranceSpeech, build_scoring_groups
from lidrec.segmentation.segment_lists import generate_key_rows
from lidrec.segmentation.segments import KEY_COLUMNS, Segment
from lidrec.segmentation.sharding import iterate_batches
from lidrec.segmentation.speech_dir import detect_speech_in_source
from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.grouping import group_by
from lidrec.utils.process_pool import stream_in_processes

_BATCH_SECONDS = 120  # of speech in one worker's task

type ProgressCallback = Callable[[int, int], None]  # of the completed and the total count


class ScoredCorpus(NamedTuple):
    key: pd.DataFrame  # see complete_key
    segments: list[Segment]
    scores: dict[str, Matrix]  # by member: [segments with speech, language_count]
    set_speech: list[UtteranceSpeech]

    @property
    def speech_durations(self) -> Vector:
        return np.array([segment.speech_duration for segment in self.segments])


def _detect_speech(
    vad: Vad, context_seconds: float, utterances: Sequence[Utterance]
) -> list[tuple[UtteranceSpeech, ExtendedEdges]]:
    masks, warning = detect_speech_in_source(vad, utterances)
    detections = []
    for utterance in utterances:
        spans = find_speech_spans(utterance.id, masks[utterance.id])
        edges = compute_extended_edges(spans, len(masks[utterance.id]), context_seconds)
        detections.append((UtteranceSpeech(utterance, spans, warning), edges))
    return detections


def _score_groups(
    scorer: MemberScorer, edges: ExtendedEdges, groups: Sequence[SegmentGroup]
) -> list[dict[str, Matrix]]:
    """Return the members' scores for each segment of `groups` that has speech."""
    chunks = [
        replace(chunk, spans=extend_spans(chunk.spans, edges)) for group in groups for chunk in group.chunks
    ]
    utterances = {utterance.id: utterance for group in groups for utterance in group.utterances}
    readers = {rate: read_chunk_samples(chunks, utterances, rate) for rate in scorer.sample_rates}
    chunk_statistics = (
        scorer.accumulate_statistics({rate: next(reader)[1] for rate, reader in readers.items()})
        for _ in chunks
    )
    return [
        scorer.compute_scores(
            sum_statistics(itertools.islice(chunk_statistics, len(segment.chunk_parts))),
            segment.speech_duration,
        )
        for group in groups
        for segment in group.segments
        if segment.chunk_parts
    ]


def score_utterances(
    vad: Vad,
    scorer: MemberScorer,
    utterances: Sequence[Utterance],
    *,
    context_seconds: float,
    max_per_speaker: int,
    seed: int,
    process_count: int,
    report_progress: ProgressCallback,
) -> ScoredCorpus:
    """Score each utterance whole, and up to `max_per_speaker` segments of a speaker at each test duration.

    See `get_context_seconds` for `context_seconds`.
    """
    utterances_by_recording = group_by(utterances, lambda utterance: utterance.recording)
    recordings = list(utterances_by_recording.values())
    detect_speech = functools.partial(_detect_speech, vad, context_seconds)
    detections = [*items for items in stream_in_processes(detect_speech, recordings, process_count)]
    set_speech = [speech for speech, _ in detections]
    edges = {**utterance_edges for _, utterance_edges in detections}
    groups = build_scoring_groups(set_speech, max_per_speaker, seed)
    batches = list(iterate_batches(groups, lambda group: group.speech_duration, _BATCH_SECONDS))

    segments = [*group.segments for group in groups]
    segment_scores: list[dict[str, Matrix]] = []
    scorer.prepare_for_fork()
    score_groups = functools.partial(_score_groups, scorer, edges)
    for batch_scores in stream_in_processes(score_groups, batches, process_count):
        segment_scores += batch_scores
        report_progress(len(segment_scores), len(segments))
    if not segment_scores:
        raise LidrecError("No speech was found in any utterance. Check the audio.")
    scores = {name: np.vstack([row[name] for row in segment_scores]) for name in segment_scores[0]}
    key = pd.DataFrame(generate_key_rows(groups), columns=list(KEY_COLUMNS))
    extents = pd.DataFrame(
        [(utterance.start, utterance.end) for utterance in utterances],
        index=[utterance.id for utterance in utterances],
        columns=["start", "end"],
        dtype=float,
    )
    return ScoredCorpus(complete_key(key.join(extents, on="segment")), segments, scores, set_speech)
