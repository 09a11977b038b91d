"""Chunks, segments, duration levels and shards."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lidrec.corpus.data_dir import Utterance
from lidrec.io.audio import AudioSource
from lidrec.segmentation.chunk_audio import extract_sample_ranges
from lidrec.segmentation.chunking import sum_durations
from lidrec.segmentation.copy_planning import CopySpec
from lidrec.segmentation.duration_levels import DurationLevelBuilder
from lidrec.segmentation.segment_groups import UtteranceSpeech, build_scoring_groups, build_training_group
from lidrec.segmentation.sharding import partition_into_shards

property_settings = settings(max_examples=40, derandomize=True, deadline=None, database=None)

# For each utterance: its speaker, and the frame counts of its speech spans.
corpus_specs = st.lists(
    st.tuples(st.integers(0, 7), st.lists(st.integers(20, 6000), min_size=1, max_size=6)),
    min_size=1,
    max_size=12,
)


def make_set_speech(corpus_spec, **fields):
    set_speech = []
    for index, (speaker, frame_counts) in enumerate(corpus_spec):
        key = f"u{index}"
        labels = {"speaker": f"s{speaker}", "language": "ab"[speaker % 2], "fold": speaker % 3}
        starts = np.cumsum([0, *frame_counts[:-1]]) + 50 * np.arange(len(frame_counts))
        spans = [
            (key, start / 100, (start + frame_count) / 100)
            for start, frame_count in zip(starts.tolist(), frame_counts, strict=True)
        ]
        set_speech.append(
            UtteranceSpeech(Utterance(key, key, AudioSource("x.wav"), **labels, **fields), spans)
        )
    return set_speech


def count_frame_coverage(segments, duration_by_chunk):
    """Return how often `segments` contain each frame of each chunk."""
    return Counter(
        (chunk_id, frame)
        for segment in segments
        for chunk_id, start, end in segment.chunk_parts
        for frame in range(
            *(round(100 * fraction * duration_by_chunk[chunk_id]) for fraction in (start, end))
        )
    )


@settings(property_settings, max_examples=10)
@given(corpus_specs)
def test_children_cover_their_parent_exactly_and_keep_its_fold(corpus_spec):
    set_speech = make_set_speech(corpus_spec)
    builder = DurationLevelBuilder("train")
    groups = [build_training_group(speech, (30, 10, 3), seed=0) for speech in set_speech]
    for group in groups:
        group.add_copies([CopySpec(1, "perturbed", "")])
        builder.add_group(group)
    durations = {chunk.id: chunk.speech_duration for group in groups for chunk in group.chunks}
    segment_by_chunk = {segment.id: segment for group in groups for segment in group.segments}
    assert sum(durations.values()) == pytest.approx(
        2 * sum(sum_durations(speech.spans) for speech in set_speech)
    )

    segments = list(builder.generate_segments([180, 30, 10, 3]))
    children = defaultdict(list)
    for segment in segments:
        children[segment.parent_id].append(segment)
        assert segment.speech_duration < 1.51 * int(segment.duration_level)
        sources = map(segment_by_chunk.get, segment.chunk_ids)
        assert len({(item.language, item.fold, item.copy_index) for item in (segment, *sources)}) == 1
    assert len({segment.id for segment in segments}) == len(segments)
    expected_coverage = count_frame_coverage(segment_by_chunk.values(), durations)
    assert count_frame_coverage(children[""], durations) == expected_coverage
    for segment in segments:
        if segment.duration_level != "3":
            assert count_frame_coverage(children[segment.id], durations) == count_frame_coverage(
                [segment], durations
            )

    originals = [segment for segment in builder.generate_segments([30]) if not segment.copy_index]
    assert builder.count_segments(30) == Counter(
        item.language for item in originals if item.speech_duration >= 20
    )


@property_settings
@given(corpus_specs, st.integers(1, 4))
def test_conditions_have_one_speaker_and_bounded_count(corpus_spec, max_per_speaker):
    speech_by_id = {speech.utterance.id: speech for speech in make_set_speech(corpus_spec)}
    full_level_ids = []
    condition_counts = Counter()
    for group in build_scoring_groups(list(speech_by_id.values()), max_per_speaker, seed=0):
        chunks = {chunk.id: chunk for chunk in group.chunks}
        assert all(chunk.speech_duration <= 30.01 for chunk in group.chunks)
        for segment in group.segments:
            spans = [*chunks[chunk_id].spans for chunk_id in segment.chunk_ids]
            assert {speech_by_id[span[0]].utterance.speaker for span in spans} == {segment.speaker}
            if segment.duration_level == "full":
                full_level_ids.append(segment.id)
                assert segment.speech_duration == pytest.approx(sum_durations(speech_by_id[segment.id].spans))
            else:
                nominal_duration = int(segment.duration_level)
                condition_counts[segment.speaker, nominal_duration] += 1
                assert 0.8 * nominal_duration - 0.01 <= segment.speech_duration <= nominal_duration
    assert sorted(full_level_ids) == sorted(speech_by_id)
    assert all(count <= max_per_speaker for count in condition_counts.values())


def test_utterances_with_nominal_duration_are_not_cut():
    groups = build_scoring_groups(make_set_speech([(0, [2900]), (0, [3100])], condition="30"), 10, seed=0)
    segments = [*group.segments for group in groups]
    assert [(segment.id, segment.speech_duration) for segment in segments] == [("u0", 29), ("u1", 31)]


def test_copies_inherit_seed():
    (speech,) = make_set_speech([(0, [500])])
    group = build_training_group(speech, (30,), seed=7)
    group.add_copies([CopySpec(1, "perturbed", ""), CopySpec(2, "telephone", "")])
    assert [(chunk.effect, chunk.seed) for chunk in group.chunks] == [
        ("", 7),
        ("perturbed", 7),
        ("telephone", 7),
    ]


@property_settings
@given(
    st.lists(st.integers(0, 300), max_size=8), st.lists(st.tuples(st.integers(0, 320), st.integers(0, 99)))
)
def test_extracted_ranges_equal_slices(block_edges, extents):
    samples = np.arange(300, dtype=np.float32)
    ranges = sorted((start, start + length) for start, length in extents)
    extracted = extract_sample_ranges(np.split(samples[:, None], sorted(block_edges)), ranges)
    assert [piece.tolist() for piece in extracted] == [samples[start:end].tolist() for start, end in ranges]


@property_settings
@given(st.lists(st.floats(0, 900), min_size=1, max_size=60))
def test_shards_keep_every_item_in_order(durations):
    shards = partition_into_shards(durations, float)
    assert [*items for items in shards.values()] == durations
    assert all(items and sum(items) < 1800 * 1.5 + 900 for items in shards.values())


def test_level_sample_is_balanced_by_language_and_independent_of_order():
    utterances = [
        Utterance(f"{language}{index}", "r", AudioSource("a.wav"), speaker=f"s{index % 7}", language=language)
        for language, count in (("a", 200), ("b", 5), ("c", 80))
        for index in range(count)
    ]
    samples = []
    for ordered in (utterances, utterances[::-1]):
        builder = DurationLevelBuilder("train", max_duration=450)
        for utterance in ordered:
            builder.add_group(
                build_training_group(UtteranceSpeech(utterance, [(utterance.id, 0, 10)]), [3], 0)
            )
        samples.append(builder.collect_chunk_ids())
    assert samples[0] == samples[1]
    assert Counter(chunk_id[0] for chunk_id in samples[0]) == {"a": 20, "b": 5, "c": 20}
