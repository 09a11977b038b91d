"""The synthetic demo corpus."""

import csv

import numpy as np
import pytest
import soundfile

from lidrec.config.corpus import DemoConfig
from lidrec.synthesis import demo_corpus, espeak, text
from scripts import run_script

SMALL_CORPUS_OPTIONS = (
    *("--demo.languages=cs,es", "--demo.train-speakers=2", "--demo.dev-speakers=1", "--demo.test-speakers=1"),
    *("--demo.train-seconds=10", "--demo.test-seconds=5"),
)


@pytest.mark.parametrize("language", text.LOCALE_BY_LANGUAGE)
def test_sets_have_disjoint_vocabularies(language):
    vocabularies = [text.load_vocabulary(language, set_name) for set_name in ("train", "dev", "test")]
    assert sorted(*words for words in vocabularies) == list(text.load_vocabulary(language))
    assert min(map(len, vocabularies)) >= 30 and espeak.find_voice(language)


def test_sets_have_disjoint_voices_and_speakers_are_stable_under_growth():
    small, large = (
        set(demo_corpus.generate_speakers(DemoConfig(train_speakers=count), 0)) for count in (6, 60)
    )
    assert small < large
    variant_set_pairs = {(speaker.voice.variant, speaker.set_name) for speaker in large}
    assert len(variant_set_pairs) == len(dict(variant_set_pairs)) > 50


def test_corpus_depends_on_the_seed_but_not_the_core_count(tmp_path):
    def make_corpus(name, core_count, *options):
        run_script(
            "local/make_demo.py", *SMALL_CORPUS_OPTIONS, *options, tmp_path / name, LIDREC_THREADS=core_count
        )
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*") if path.is_file()}

    assert make_corpus("one", "1") == make_corpus("three", "3") != make_corpus("other", "1", "--seed=1")
    rows = list(csv.DictReader((tmp_path / "one" / "list.tsv").read_text().splitlines(), delimiter="\t"))
    assert all(row["text"] and bool(row["end"]) == (row["set"] == "train") for row in rows)
    test_files = [soundfile.info(tmp_path / "one" / row["path"]) for row in rows if row["set"] == "test"]
    assert [(info.samplerate, info.subtype, info.duration > 5) for info in test_files] == [
        (8000, "ULAW", True)
    ] * 2


@pytest.mark.parametrize("snr_db", [5, 25])
def test_recording_has_the_requested_snr(snr_db):
    speaker = next(
        demo_corpus.generate_speakers(DemoConfig(train_seconds=20, min_snr=snr_db, max_snr=snr_db), 0)
    )
    samples, sentences = demo_corpus.synthesize_recording(speaker)
    is_speech = np.zeros(len(samples), bool)
    for start, end, _ in sentences:
        is_speech[round(start * demo_corpus.SAMPLE_RATE) : round(end * demo_corpus.SAMPLE_RATE)] = True
    measured_snr_db = 10 * np.log10(samples.var() / samples[~is_speech].var() - 1)
    assert snr_db - 2 < measured_snr_db < snr_db + 7  # the telephone band removes more noise than speech
