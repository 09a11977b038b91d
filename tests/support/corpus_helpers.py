"""Small corpora, and stage 0 on them."""

import os
import zlib

import numpy as np

from audio_helpers import write_audio
from lidrec.config.options import apply_options
from lidrec.config.recipe import RecipeConfig
from lidrec.corpus.analysis_cache import AnalysisCache
from lidrec.corpus.audio_index import AudioIndex
from lidrec.corpus.preparation import SetPreparer
from lidrec.corpus.previous_split import PreviousSplit
from lidrec.corpus.rows import load_corpus_layout


def write_noise_clip(path, seconds=0.5, **options):
    """Write noise that is seeded by `path`, so that no two files are copies."""
    rng = np.random.default_rng(zlib.crc32(os.fsencode(path)))
    return write_audio(path, rng.normal(0, 0.1, round(8000 * seconds)), **options)


def write_speaker_directories(root, languages=("de", "fr"), speakers=6, clips=2):
    for language in languages:
        for speaker in range(speakers):
            for index in range(clips):
                write_noise_clip(root / language / f"{language}{speaker}" / f"{index}.wav")
    return root


def write_lines(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return directory


def prepare_corpus(corpus, corpus_path, previous=None, cache_path=None, **options):
    return prepare_corpora([(corpus, corpus_path)], previous, cache_path, **options)


def prepare_corpora(corpora, previous=None, cache_path=None, **options):
    """Run stage 0 in this process. `options` are named like flags, with __ for the dot."""
    config = apply_options(
        RecipeConfig(), {name.replace("__", "."): [str(value)] for name, value in options.items()}
    )
    with AnalysisCache(cache_path) as cache:
        preparer = SetPreparer(config, AudioIndex(cache, lambda *_: None), previous or PreviousSplit())
        return preparer.prepare_sets([(load_corpus_layout(name), path) for name, path in corpora])


def list_main_utterances(prepared):
    return [*prepared.sets[name] for name in ("train", "dev", "test")]
