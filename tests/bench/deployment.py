#!/usr/bin/env python3
"""Measure streaming, timelines and out-of-set detection with a model, on Common Voice in LIDREC_CORPORA.

calls      8 kHz mu-law calls: a ring tone, hold music, then one speaker's clips. The stream stops at 0.95.
agreement  whether a stream's last result names the same language as `identify`.
timeline   clips of the model's languages, concatenated in random order. Speech is what the VAD finds.
open-set   clips of other languages that are accepted at the threshold that misses 10 % of in-set clips.

Tune with `--set dev` only. Debian's package asterisk-moh-opsound-wav has the hold music.

Example:
  . ./path.sh; tests/bench/deployment.py exp/model calls timeline --music-dir /usr/share/asterisk/moh
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr
from speech_sets import list_clips
from timing import CORPORA

from lidrec.inference.result import NONE_OF_THESE
from lidrec.inference.zero_shot import open_model
from lidrec.recognizer import Recognizer
from lidrec.utils.process_pool import map_in_processes

SAMPLE_RATE = 16000
TELEPHONE_RATE = 8000
MIN_PROBABILITY = 0.95
MUSIC_SECONDS = 5
CLIPS_PER_CALL = 3
TURNS_PER_RECORDING = 12
CLIPS_PER_UNSEEN_LANGUAGE = 6


def encode_mu_law(samples):
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), TELEPHONE_RATE, "ULAW", format="WAV")
    file.seek(0)
    return soundfile.read(file, dtype="float32")[0]


def measure_calls(arguments, clips):
    """Each clip starts a call, and its speaker's other clips follow."""
    recognizer = Recognizer(arguments.model, languages=arguments.languages, min_probability=MIN_PROBABILITY)
    music = np.concatenate([soundfile.read(path)[0] for path in sorted(arguments.music_dir.glob("*.wav"))])
    times = np.arange(6 * TELEPHONE_RATE) / TELEPHONE_RATE
    ring_tone = 0.1 * (np.sin(2 * np.pi * 440 * times) + np.sin(2 * np.pi * 480 * times)) * (times < 2)
    music_length = MUSIC_SECONDS * TELEPHONE_RATE

    def route_call(index):
        clip = clips[index]
        followers = [other for other in clips if other[:2] == clip[:2] and other != clip]
        speech = [turn.read_samples(TELEPHONE_RATE) for turn in [clip, *followers][:CLIPS_PER_CALL]]
        music_start = index * (len(music) - music_length) // len(clips)
        call = encode_mu_law(np.concatenate([ring_tone, music[music_start:][:music_length], *speech]))
        start_time = time.process_time()
        stream = recognizer.create_stream()
        for start in range(0, len(call), TELEPHONE_RATE // 4):
            stream.accept_waveform(call[start : start + TELEPHONE_RATE // 4], TELEPHONE_RATE)
            if stream.is_decided:
                break
        result = stream.get_result()
        is_correct = max(result.probabilities, key=result.probabilities.get, default="") == clip.language
        return (
            is_correct,
            stream.is_decided,
            result.seconds,
            time.process_time() - start_time,
            stream.audio_seconds,
        )

    route_call(0)  # loads the compiled kernels
    is_correct, is_decided, seconds, cpu_seconds, audio_seconds = np.array(
        map_in_processes(route_call, range(len(clips)))
    ).T
    return (
        f"{len(clips)} calls: {100 * is_correct.mean():.1f} % correct; {100 * is_decided.mean():.1f} % reach "
        f"{MIN_PROBABILITY}, and {100 * is_correct[is_decided > 0].mean():.1f} % of those are correct; "
        "median "
        f"{np.median(seconds):.1f} s of speech; processor time "
        f"{cpu_seconds.sum() / audio_seconds.sum():.3f} x the "
        f"audio and {cpu_seconds.sum() / seconds.sum():.3f} x the speech"
    )


def measure_agreement(arguments, clips):
    recognizer = Recognizer(arguments.model, languages=arguments.languages)

    def compare_results(clip):
        stream = recognizer.create_stream()
        for block in np.array_split(clip.read_samples(SAMPLE_RATE), 20):
            stream.accept_waveform(block, SAMPLE_RATE)
        return stream.finish().language == recognizer.identify(clip.path).language

    return f"{len(clips)} clips: {100 * np.mean(map_in_processes(compare_results, clips)):.1f} % agree"


def measure_timelines(arguments, clips):
    recognizer = Recognizer(arguments.model, languages=arguments.languages)
    vad = open_model(arguments.model).vad
    order = np.random.default_rng(0).permutation(len(clips))

    def score_recording(indices):
        """Return, for each 10 ms of speech, whether its label is correct, and that label's probability."""
        turns = [clips[index].read_samples(SAMPLE_RATE) for index in indices]
        samples = np.concatenate(turns)
        is_speech = vad.detect_speech([soxr.resample(samples, SAMPLE_RATE, TELEPHONE_RATE)[:, None]])
        times = (np.flatnonzero(is_speech) + 0.5) / 100
        turn_indices = np.searchsorted(np.cumsum([len(turn) for turn in turns]) / SAMPLE_RATE, times)
        expected = np.array([clips[index].language for index in indices])[turn_indices]
        outcomes = np.zeros((2, len(times)))
        for interval in recognizer.timeline((samples, SAMPLE_RATE)):
            is_inside = (interval.start <= times) & (times < interval.end)
            outcomes[0, is_inside] = expected[is_inside] == interval.language
            outcomes[1, is_inside] = interval.probability
        return outcomes

    recordings = np.array_split(order, max(len(clips) // TURNS_PER_RECORDING, 1))
    accuracy, mean_probability = 100 * np.hstack(map_in_processes(score_recording, recordings)).mean(axis=1)
    return f"{len(clips)} turns: {accuracy:.1f} % correct, mean probability {mean_probability:.1f} %"


def measure_open_set(arguments, clips):
    recognizer = Recognizer(arguments.model, languages=arguments.languages, open_set=True)
    # A regional variety, such as zh-TW, is not an unseen language.
    known_codes = {language.partition("-")[0] for language in recognizer.languages}
    locales = [path.name for path in sorted((CORPORA / "common_voice").iterdir())]
    unseen_languages = [locale for locale in locales if locale.partition("-")[0] not in known_codes]
    unseen_clips = list_clips(unseen_languages, arguments.set, CLIPS_PER_UNSEEN_LANGUAGE)
    out_of_set_probabilities = map_in_processes(
        lambda clip: recognizer.identify(clip.path).probabilities.get(NONE_OF_THESE, 1), clips + unseen_clips
    )
    in_set, unseen = np.split(np.array(out_of_set_probabilities), [len(clips)])
    accepted_share = np.mean(unseen <= np.quantile(in_set, 0.9))
    return f"{len(unseen)} clips of {len(unseen_languages)} languages: {100 * accepted_share:.1f} % accepted"


MEASUREMENTS = {
    "calls": measure_calls,
    "agreement": measure_agreement,
    "timeline": measure_timelines,
    "open-set": measure_open_set,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--languages", default="", help="the candidates; default: all")
    parser.add_argument("--set", default="test", choices=("dev", "test"))
    parser.add_argument("--music-dir", type=Path, default=Path("/usr/share/asterisk/moh"))
    arguments = parser.parse_args()
    clips = list_clips(Recognizer(arguments.model, languages=arguments.languages).languages, arguments.set)
    for name in arguments.measurements:
        print(name, MEASUREMENTS[name](arguments, clips), sep="\t", flush=True)


if __name__ == "__main__":
    main()
