"""Copies of a recording: finding them by content, and what stage 0 does about them."""

import shutil

import numpy as np
import pytest
import soxr

from audio_helpers import write_audio
from corpus_helpers import list_main_utterances, prepare_corpus, write_noise_clip, write_speaker_directories
from lidrec.corpus import audio_index, duplicates
from lidrec.corpus.analysis_cache import AnalysisCache
from lidrec.corpus.audio_index import AudioIndex
from lidrec.corpus.rows import Row
from lidrec.errors import LidrecError
from stage0_helpers import (
    SAMPLE_RATE,
    get_assignments,
    get_caveats,
    get_drop_reasons,
    synthesize_speech,
    write_table,
)


def record_analyzed_paths(monkeypatch):
    monkeypatch.setenv("LIDREC_THREADS", "1")  # a worker process could not append to the list
    analyzed_paths = []
    analyze_audio = audio_index.analyze_audio
    monkeypatch.setattr(
        audio_index, "analyze_audio", lambda path: analyzed_paths.append(path) or analyze_audio(path)
    )
    return analyzed_paths


def find_originals(paths):
    with AnalysisCache(None) as cache:
        audio = AudioIndex(cache, lambda *_: None)
        audio.add_rows([Row(str(path)) for path in paths])
        return audio.find_originals()


def test_reencoded_resampled_and_padded_copies_are_found(tmp_path):
    expected = {}
    for seed in range(4):
        samples = synthesize_speech(seed, 4)
        narrowband = soxr.resample(samples, SAMPLE_RATE, 8000)
        paths = [
            write_audio(tmp_path / f"{seed}.wav", samples, SAMPLE_RATE),
            write_audio(tmp_path / f"{seed}.mp3", soxr.resample(samples, SAMPLE_RATE, 44100), 44100),
            write_audio(tmp_path / f"{seed}.ogg", samples, SAMPLE_RATE, "OPUS"),
            write_audio(tmp_path / f"{seed}-gsm.wav", narrowband, 8000, "GSM610"),
            write_audio(
                tmp_path / f"{seed}-padded.wav", np.pad(0.3 * narrowband, (5003, 9000)), 8000, "ULAW"
            ),
            write_audio(tmp_path / f"{seed}-stereo.flac", np.column_stack([samples, samples]), SAMPLE_RATE),
        ]
        expected |= dict.fromkeys(map(str, paths), str(paths[0]))
    distinct_paths = [
        write_audio(tmp_path / f"{seed}.wav", synthesize_speech(seed, 4), SAMPLE_RATE)
        for seed in range(4, 20)
    ]
    silent_paths = [write_audio(tmp_path / f"silent{index}.wav", np.zeros(8000)) for index in range(2)]
    assert find_originals([*expected, *distinct_paths, *silent_paths]) == expected


@pytest.mark.parametrize("music_duration", [5, 60])
def test_calls_that_share_only_hold_music_are_not_copies(tmp_path, music_duration):
    notes = np.random.default_rng(0).uniform(300, 1500, 4 * music_duration)
    time = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    music = np.concatenate([0.3 * np.exp(-8 * time) * np.sin(2 * np.pi * hz * time) for hz in notes])
    paths = [
        write_audio(
            tmp_path / f"{seed}.wav", np.concatenate([music, synthesize_speech(seed, 3)]), SAMPLE_RATE
        )
        for seed in range(4)
    ]
    copy_path = shutil.copy(paths[0], tmp_path / "copy.wav")
    assert find_originals([*paths, copy_path]).keys() == {str(paths[0]), str(copy_path)}


def test_candidate_search_finds_noisy_hashes_among_many_with_linear_work():
    rng = np.random.default_rng(0)
    hashes = rng.integers(0, 256, (30_000, 64), np.uint8)
    hashes[-100:] = hashes[:100] ^ np.packbits(rng.random((100, 512)) < 0.12, axis=1)
    hashes[1000:1300] = hashes[1000]  # these alone are 44,850 pairs
    pairs = duplicates.find_candidate_pairs(hashes)
    assert {(index, 29_900 + index) for index in range(100)} <= set(map(tuple, pairs.tolist()))
    assert len(pairs) <= 100 + 8 * 300


def test_real_speech_has_no_false_match(corpora):
    paths = sorted(corpora.glob("common_voice/rm-*/clips/*.mp3"))
    assert len(paths) > 100 and find_originals(paths) == {}


def test_copies_under_other_speakers_stay_in_one_set_and_fold(tmp_path):
    root = write_speaker_directories(tmp_path, speakers=8, clips=1)
    pairs = []
    for index in range(4):
        samples = synthesize_speech(index)
        original = write_audio(root / "de" / f"de{index}" / "x.wav", samples, SAMPLE_RATE)
        pairs.append((original, write_audio(root / "de" / f"alias{index}" / "x.mp3", samples, SAMPLE_RATE)))
    for seed in range(3):
        prepared = prepare_corpus("folders", root, seed=seed)
        assignments = get_assignments(prepared)
        assert all(assignments[str(first)][:2] == assignments[str(second)][:2] for first, second in pairs)
        assert not prepared.dropped


def test_file_that_every_speaker_has_does_not_merge_them(tmp_path):
    root = write_speaker_directories(tmp_path, clips=1)
    for directory in root.glob("de/*"):
        write_audio(directory / "jingle.wav", synthesize_speech(0), SAMPLE_RATE)
    prepared = prepare_corpus("folders", root)
    assert [entry.reason.startswith("it is a copy of") for entry in prepared.dropped] == [True] * 5
    assert all(
        "de" in {utterance.language for utterance in utterances} for utterances in prepared.sets.values()
    )


def test_copies_leave_the_training_side_of_a_given_split(tmp_path):
    root = tmp_path / "corpus"
    for name in ("train", "dev", "test"):
        for language in ("de", "fr"):
            write_noise_clip(root / name / language / f"{name}-{language}" / "0.wav")
    directories = {name: root / name / "de" / f"{name}-de" for name in ("train", "dev", "test")}
    directories["extra"] = tmp_path / "extra" / "de" / "extra-de"
    for seed, (kept_set, copy_set) in enumerate(
        [("test", "train"), ("test", "dev"), ("dev", "train"), ("extra", "train")]
    ):
        write_audio(directories[kept_set] / f"kept{seed}.wav", synthesize_speech(seed), SAMPLE_RATE)
        write_audio(directories[copy_set] / f"copy{seed}.mp3", synthesize_speech(seed), SAMPLE_RATE)
    prepared = prepare_corpus("folders", root, test_corpus="folders", test_corpus_dir=tmp_path / "extra")
    reasons = get_drop_reasons(prepared)
    assert sorted(reasons) == [f"copy{seed}.mp3" for seed in range(4)]
    assert reasons["copy2.mp3"] == ("left out", f"it is a copy of {directories['dev']}/kept2.wav in dev")
    assert sum("kept" in path for path in get_assignments(prepared)) == 4
    assert not any("copy" in utterance.id for utterance in list_main_utterances(prepared))
    assert "duplicates_removed" in get_caveats(prepared)


def test_cache_skips_unchanged_files_and_notices_replaced_ones(tmp_path, monkeypatch):
    root, cache_path = (
        write_speaker_directories(tmp_path / "corpus", clips=1),
        tmp_path / "cache" / "a b?.sqlite",
    )
    expected_sets = prepare_corpus("folders", root, cache_path=cache_path).sets
    analyzed_paths = record_analyzed_paths(monkeypatch)
    assert prepare_corpus("folders", root, cache_path=cache_path).sets == expected_sets
    replaced_path = write_noise_clip(root / "de" / "de0" / "0.wav", 2)
    assert (
        max(
            item.duration
            for item in list_main_utterances(prepare_corpus("folders", root, cache_path=cache_path))
        )
        == 2
    )
    assert analyzed_paths == [str(replaced_path)]
    cache_path.write_text("damaged" * 100)
    with pytest.raises(LidrecError, match="Delete this cache"):
        prepare_corpus("folders", root, cache_path=cache_path)


def test_caps_limit_decoding_if_durations_are_stated(tmp_path, monkeypatch):
    rows = [
        (write_noise_clip(tmp_path / f"{language}{index}.wav"), language, f"{language}{index % 10}", 0, 0.5)
        for language in ("de", "fr")
        for index in range(60)
    ]
    analyzed_paths = record_analyzed_paths(monkeypatch)
    table = write_table(tmp_path, "path,language,speaker,start,end", rows)
    prepared = prepare_corpus("table", table, data__max_hours=3.1 / 3600, data__max_test_hours=0.6 / 3600)
    assert [len(utterances) for utterances in prepared.sets.values()] == [12, 2, 2]
    assert len(analyzed_paths) == 40
