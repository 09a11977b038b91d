"""The Common Voice clips in LIDREC_CORPORA, and data directories of 8 kHz WAV files made from them."""

import csv
from pathlib import Path
from typing import NamedTuple

import soundfile
import soxr
from timing import CORPORA, write_lines

SAMPLE_RATE = 8000


class Clip(NamedTuple):
    language: str
    speaker: str
    path: Path

    def read_samples(self, sample_rate):
        return soxr.resample(*soundfile.read(self.path, dtype="float32"), sample_rate)


def read_clip_rows(locale_dir, set_name):
    with (locale_dir / f"{set_name}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def list_clips(languages, set_name, max_per_language=None):
    directory = CORPORA / "common_voice"
    return [
        Clip(language, row["client_id"], directory / language / "clips" / row["path"])
        for language in languages
        for row in read_clip_rows(directory / language, set_name)[:max_per_language]
    ]


def read_clips(locale_dirs, set_name):
    """Yield (language, samples at SAMPLE_RATE) for each clip of a set."""
    for locale_dir in locale_dirs:
        for row in read_clip_rows(locale_dir, set_name):
            samples, sample_rate = soundfile.read(locale_dir / "clips" / row["path"], dtype="float32")
            yield locale_dir.name, soxr.resample(samples, sample_rate, SAMPLE_RATE)


def write_data_dir(set_name, recordings):
    """Write data/SET_NAME and its audio from (language, samples) pairs. Return each utterance's language."""
    Path("audio").mkdir(exist_ok=True)
    Path("data", set_name).mkdir(parents=True, exist_ok=True)
    language_by_id = {}
    for index, (language, samples) in enumerate(recordings):
        utterance_id = f"{set_name}{index:05d}"
        language_by_id[utterance_id] = language
        soundfile.write(f"audio/{utterance_id}.wav", samples.clip(-1, 1), SAMPLE_RATE)
    write_lines(f"data/{set_name}/wav.scp", (f"{key} audio/{key}.wav" for key in language_by_id))
    write_lines(f"data/{set_name}/utt2lang", map(" ".join, language_by_id.items()))
    return language_by_id
