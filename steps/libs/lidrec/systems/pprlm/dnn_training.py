"""Training the phone DNN on the phone corpus, with frame targets from the GMM recognizers' alignments."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lidrec.phone_recognition.acoustic_model import expand_frames
from lidrec.phone_recognition.alignment import get_pdf_sequence
from lidrec.phone_recognition.dnn import PhoneDnn
from lidrec.phone_recognition.dnn_optimization import train_dnn
from lidrec.phone_recognition.phone_set import encode_transcripts
from lidrec.phone_recognition.recognizer import PhoneRecognizer
from lidrec.phone_recognition.training import NO_FOLD
from lidrec.segmentation.augmentation import PERTURBATION_EFFECT
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.feature_dir import FeatureDir, compute_chunk_tables
from lidrec.systems.pprlm.config import PhonesConfig
from lidrec.systems.pprlm.extractor import FRAMES_PER_SECOND
from lidrec.systems.pprlm.recognizer_training import read_utterance_frames
from lidrec.systems.pprlm.training_plan import RecognizerTrainingSet
from lidrec.systems.pprlm.transcripts import TrainingUtterance, sum_original_durations
from lidrec.utils.arrays import Indices, Matrix
from lidrec.utils.threads import stream_in_threads

_MAX_VERSIONS = 8  # of an utterance: the original and its augmented copies
_MAX_EPOCHS = 2


class DnnOutputHead(NamedTuple):
    """One output layer's training data, and the GMM recognizer that aligns it."""

    training_set: RecognizerTrainingSet
    recognizer: PhoneRecognizer


class _AlignedUtterance(NamedTuple):
    head_index: int
    frames: Matrix  # [frame_count, dim], float16
    pdf_ids: Indices  # [frame_count]


def select_hybrid_sets(
    training_sets: Sequence[RecognizerTrainingSet], min_duration: float
) -> list[RecognizerTrainingSet]:
    """Select the monophone recognizers that get an output layer.

    At least `min_duration` seconds of a recognizer's speech, and half of it, must belong to no earlier one.
    """
    used_chunk_ids: set[str] = set()
    hybrid_sets = []
    for training_set in training_sets:
        new_utterances = [
            utterance for utterance in training_set.utterances if utterance.chunk_ids[0] not in used_chunk_ids
        ]
        required_duration = max(min_duration, sum_original_durations(training_set.utterances) / 2)
        if not training_set.is_triphone and sum_original_durations(new_utterances) >= required_duration:
            used_chunk_ids.update(utterance.chunk_ids[0] for utterance in new_utterances)
            hybrid_sets.append(training_set)
    return hybrid_sets


def _sample_versions(
    heads: Sequence[DnnOutputHead], duration: float
) -> dict[str, list[tuple[int, TrainingUtterance]]]:
    """Choose about `duration` seconds, originals first. Returns (head index, utterance) by first chunk."""
    originals = [
        (head_index, utterance)
        for head_index, head in enumerate(heads)
        for utterance in head.training_set.utterances
        if utterance.fold == NO_FOLD
    ]
    original_duration = sum(utterance.speech_duration for _, utterance in originals)
    versions_per_utterance = min(duration / original_duration, _MAX_VERSIONS)
    copy_indices = itertools.cycle(range(1, _MAX_VERSIONS + 1))  # each selects a speed
    versions_by_chunk = defaultdict(list)
    for number, (head_index, utterance) in enumerate(originals):
        version_count = int((number + 1) * versions_per_utterance) - int(number * versions_per_utterance)
        for copy_index in itertools.islice(itertools.chain([0], copy_indices), version_count):
            versions_by_chunk[utterance.chunk_ids[0]].append(
                (head_index, utterance._replace(copy_index=copy_index))
            )
    return versions_by_chunk


def _align_utterance(recognizer: PhoneRecognizer, frames: Matrix, utterance: TrainingUtterance) -> Indices:
    """Return each frame's pdf id; empty if there are too few frames for the transcript."""
    (transcript,) = encode_transcripts([utterance.transcript], recognizer.phones)
    alignment = recognizer.align_transcript(expand_frames(frames), transcript)
    return get_pdf_sequence(recognizer.pdf_table, transcript)[alignment].astype(np.int16)


def _align_versions(
    heads: Sequence[DnnOutputHead], segment_dir: SegmentDir, features: FeatureDir, duration: float, seed: int
) -> Iterator[_AlignedUtterance]:
    """Align the originals, and compute the frames of their augmented copies.

    A copy gets its original's alignment, stretched to its length. The GMMs would align noisy speech worse.
    """
    versions_by_chunk = _sample_versions(heads, duration)
    frontend = features.frontend

    def align_shard(shard: str) -> list[_AlignedUtterance]:
        chunks = {chunk.id: chunk for chunk in segment_dir.read_chunks(shard)}
        versions = [*versions_by_chunk.get(chunk_id, ()) for chunk_id in chunks]
        augmented_chunks = [
            dataclasses.replace(
                chunks[chunk_id],
                id=f"{chunk_id}/copy{utterance.copy_index}",
                seed=seed,
                copy_index=utterance.copy_index,
                effect=PERTURBATION_EFFECT,
            )
            for _, utterance in versions
            if utterance.copy_index
            for chunk_id in utterance.chunk_ids
        ]
        augmented_frames = (
            frontend.compute_frames(tables["feats"], tables["vad"] > 0)
            for _, tables in compute_chunk_tables(
                frontend, augmented_chunks, segment_dir.read_utterances(shard)
            )
        )
        aligned_utterances = []
        for head_index, utterance in versions:
            if utterance.copy_index:
                frames = np.concatenate(list(itertools.islice(augmented_frames, len(utterance.chunk_ids))))
            else:  # an original precedes its copies
                frames = read_utterance_frames(features, utterance)
                original_pdf_ids = _align_utterance(heads[head_index].recognizer, frames, utterance)
            if len(original_pdf_ids):
                positions = (np.arange(len(frames)) + 0.5) * (len(original_pdf_ids) / len(frames))
                pdf_ids = original_pdf_ids[positions.astype(np.intp)]
                aligned_utterances.append(_AlignedUtterance(head_index, frames.astype(np.float16), pdf_ids))
        return aligned_utterances

    return itertools.chain.from_iterable(stream_in_threads(align_shard, segment_dir.shard_durations))


def train_phone_dnn(
    heads: Sequence[DnnOutputHead],
    segment_dir: SegmentDir,
    features: FeatureDir,
    config: PhonesConfig,
    seed: int,
    report_progress: Callable[[int, int], None],
) -> PhoneDnn:
    """Train the DNN on --phones.net-hours of the heads' speech, without their validation speakers."""
    duration = 3600 * config.net_hours
    utterances = list(_align_versions(heads, segment_dir, features, duration, seed))
    utterances.sort(key=lambda utterance: utterance.head_index)
    pdf_ids_by_head: list[list[Indices]] = [[np.zeros(0, np.int16)] for _ in heads]
    for utterance in utterances:
        pdf_ids_by_head[utterance.head_index].append(utterance.pdf_ids)
    frames = np.concatenate([utterance.frames for utterance in utterances])
    del utterances  # frees the second copy of the frames
    return train_dnn(
        frames,
        targets=[np.concatenate(pdf_ids) for pdf_ids in pdf_ids_by_head],
        pdf_counts=[len(head.recognizer.self_loop_probabilities) for head in heads],
        hidden_dims=config.net_layers,
        total_frame_count=min(round(duration * FRAMES_PER_SECOND), _MAX_EPOCHS * len(frames)),
        seed=seed,
        report_progress=report_progress,
    )


def count_validation_errors(
    dnn: PhoneDnn, head_index: int, head: DnnOutputHead, features: FeatureDir
) -> tuple[int, int]:
    """Return the phone errors and the reference phones of the head's validation utterances."""
    error_count = phone_count = 0
    for utterance in head.training_set.validation_utterances:
        frames = read_utterance_frames(features, utterance)
        hidden_outputs = dnn.compute_hidden_outputs(frames, np.arange(len(frames)))
        log_likelihoods = dnn.compute_log_likelihoods(hidden_outputs, head_index)
        (transcript,) = encode_transcripts([utterance.transcript], head.recognizer.phones)
        errors, phones = head.recognizer.count_phone_errors(log_likelihoods, transcript)
        error_count += errors
        phone_count += phones
    return error_count, phone_count
