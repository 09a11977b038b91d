"""From audio and VAD to the files of exp/segments."""

import tracemalloc

import numpy as np
import pytest

from audio_helpers import write_audio
from lidrec.config.recipe import RecipeConfig
from lidrec.config.segmentation import AugmentConfig, SegmentsConfig
from lidrec.corpus.data_dir import Utterance
from lidrec.features.energy_vad import EnergyVad
from lidrec.io.audio import AudioSource
from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.shards import write_shards
from lidrec.segmentation.segment_lists import SegmentListWriter
from lidrec.segmentation.segments import SegmentDir, write_records
from lidrec.segmentation.speech_dir import SpeechDir, write_speech_shard
from speech_like import make_noise_floor, make_syllables


def detect_set_speech(directory, utterances):
    write_records(directory / "utterances.1.jsonl", utterances)
    write_shards(directory, {"1": 0})
    write_speech_shard(EnergyVad(), utterances, directory, "1")
    return SpeechDir(directory, directory)


def make_speech_dir(directory, shard_count):
    """Return a set with six recordings of 300 s of continuous speech per shard."""
    directory.mkdir()
    write_shards(directory, {str(shard): 1800 for shard in range(shard_count)})
    for shard in range(shard_count):
        keys = [f"{directory.name}-{shard}-{index}" for index in range(6)]
        utterances = [Utterance(key, key, AudioSource("a.wav"), speaker=key, language="a") for key in keys]
        write_records(directory / f"utterances.{shard}.jsonl", utterances)
        (directory / f"warnings.{shard}.json").write_text("{}")
        with ArkWriter(directory / f"vad.{shard}.ark") as writer:
            for key in keys:
                writer.write(key, np.ones(30000, np.float32))
    return SpeechDir(directory, directory)


def test_overlapping_unordered_utterances_get_separate_masks(tmp_path):
    source = AudioSource(
        str(
            write_audio(
                tmp_path / "a.wav",
                np.concatenate([make_noise_floor(40), make_syllables(2), make_noise_floor(3)]),
            )
        )
    )
    extents = {"late": (39, None), "early": (0, 41), "pause": (5, 10), "beyond": (50, 60)}
    utterances = [Utterance(key, "a", source, start, end) for key, (start, end) in extents.items()]
    times = {
        speech.utterance.id: [(round(start), round(end)) for _, start, end in speech.spans]
        for speech in detect_set_speech(tmp_path, utterances)
    }
    assert times == {"late": [(1, 3)], "early": [(40, 41)], "pause": [], "beyond": []}


def test_utterances_without_speech_or_with_defects_are_listed(tmp_path):
    write_audio(tmp_path / "silent", make_noise_floor(2), format="WAV")
    path = write_audio(tmp_path / "truncated", make_syllables(4), format="WAV")
    path.write_bytes(path.read_bytes()[:32044])
    keys = ("absent", "silent", "truncated")
    speech_dir = detect_set_speech(
        tmp_path, [Utterance(key, key, AudioSource(str(tmp_path / key))) for key in keys]
    )
    SegmentListWriter(RecipeConfig(), tmp_path).write_auxiliary_set("phones", speech_dir)
    rows = [line.split("\t") for line in (tmp_path / "phones" / "dropped.tsv").read_text().splitlines()[1:]]
    assert [(row[0], *row[2:]) for row in rows] == [
        ("absent", "left out", "no such file or directory"),
        ("silent", "left out", "no speech"),
        ("truncated", "used", "truncated after 2.0 of 4.0 s"),
    ]
    assert [segment.id for segment in SegmentDir(tmp_path / "phones").read_segments()] == ["truncated"]


def test_memory_does_not_grow_with_any_set(tmp_path):
    config = RecipeConfig(segments=SegmentsConfig(layers=(30,), max_level_hours=0.2, max_per_speaker=1))
    peak_sizes = []
    for run_index, hours in enumerate((1, 1, 3)):  # the first run fills the caches of imported modules
        speech_dir = make_speech_dir(tmp_path / f"speech{run_index}", 2 * hours)
        (output_dir := tmp_path / f"output{run_index}").mkdir()
        tracemalloc.start()
        SegmentListWriter(config, output_dir).write_train_and_dev(speech_dir, speech_dir)
        peak_sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_sizes[2] - peak_sizes[1] < 40_000  # bytes


@pytest.mark.parametrize("min_per_language", [1, 1000])
def test_duration_levels_hold_a_sample_of_a_large_set(tmp_path, min_per_language):
    speech_dir = make_speech_dir(tmp_path / "speech", 1)
    segments_config = SegmentsConfig(layers=(30,), min_per_language=min_per_language, max_level_hours=0.25)
    SegmentListWriter(RecipeConfig(segments=segments_config), tmp_path).write_train_and_dev(
        speech_dir, speech_dir
    )
    ((name, segments),) = SegmentDir(tmp_path / "train").read_duration_levels()
    assert name == ("30" if min_per_language == 1 else "chunk")
    assert sum(segment.speech_duration for segment in segments) == pytest.approx(900)


@pytest.mark.parametrize(("copies", "expected_share"), [(-1, 0.5), (0, 0)])
def test_only_dev_conditions_are_reverberant(tmp_path, copies, expected_share):
    speech_dir = make_speech_dir(tmp_path / "speech", 1)
    writer = SegmentListWriter(RecipeConfig(corpus="folders", augment=AugmentConfig(copies)), tmp_path)
    writer.write_train_and_dev(speech_dir, speech_dir)
    writer.write_test_set("test", speech_dir)

    def list_effects(set_name, is_full_level):
        segment_dir = SegmentDir(tmp_path / set_name)
        chunks = [*segment_dir.read_chunks(shard) for shard in segment_dir.shard_durations]
        effect_by_chunk = {chunk.id: chunk.effect for chunk in chunks}
        segments = [s for s in segment_dir.read_segments() if (s.duration_level == "full") == is_full_level]
        return [effect_by_chunk[chunk_id] for segment in segments for chunk_id in segment.chunk_ids]

    assert np.mean([effect == "reverberant" for effect in list_effects("dev", False)]) == expected_share
    assert {*list_effects("dev", True), *list_effects("test", True), *list_effects("test", False)} == {""}
