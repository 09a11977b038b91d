"""Segment lists and filterbanks of three artificial languages, which differ in their modulation rate."""

import json
import shutil

import numpy as np

from lidrec.io.kaldi_table import ArkWriter
from lidrec.jobs.shards import write_shards
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.segmentation.segments import MODELED_LANGUAGES_FILE, Segment, write_records
from lidrec.systems.feature_dir import FeatureDir
from lidrec.systems.serialization import save_component
from lidrec.systems.xvector.frontend import FilterbankFrontend
from lidrec.systems.xvector.training_data import NetworkData

MEL_BIN_COUNT = 8
_PERIOD_BY_LANGUAGE = {"a": 6, "b": 12, "c": 24}  # frames
_FRAME_COUNT = 300


def write_feature_set(directory, set_name, languages, seed=0):
    """Write one chunk for each item of `languages`."""
    segments_dir, feats_dir = directory / "segments" / set_name, directory / "feats" / set_name
    rng = np.random.default_rng([seed, *set_name.encode()])
    for path in (segments_dir, feats_dir):
        path.mkdir(parents=True, exist_ok=True)
        write_shards(path, {"1": 3 * len(languages)})
    segments = []
    with ArkWriter(feats_dir / "feats.1.ark") as feats, ArkWriter(feats_dir / "vad.1.ark") as vad:
        for index, language in enumerate(languages):
            name = f"{set_name}{index}"
            frames = rng.standard_normal((_FRAME_COUNT, MEL_BIN_COUNT + 2), np.float32)
            frames[:, :4] += (
                2 * np.sin(2 * np.pi * np.arange(_FRAME_COUNT) / _PERIOD_BY_LANGUAGE[language])[:, None]
            )
            feats.write(name, frames)
            vad.write(name, np.ones(_FRAME_COUNT, np.float32))
            segments.append(Segment(name, "chunk", ((name, 0, 1),), 3, name, language, fold=index % 5))
    for table_name in ("feats", "vad"):
        shutil.copy(feats_dir / f"{table_name}.1.scp", feats_dir / f"{table_name}.scp")
    write_records(segments_dir / "segments.1.jsonl", segments)


def write_feature_corpus(directory, train_languages="abc" * 15):
    """Write train, dev and the front end. Return the inputs of steps/train_xvector_extractor.py."""
    write_feature_set(directory, "train", train_languages)
    write_feature_set(directory, "dev", "abc" * 5)
    (directory / "segments/train" / MODELED_LANGUAGES_FILE).write_text(json.dumps(list(_PERIOD_BY_LANGUAGE)))
    SpeakerSplitter(is_cross_validated=True, refit=True, seed=0).write(directory / "segments/train")
    save_component(FilterbankFrontend(8000, MEL_BIN_COUNT), directory / "frontend")
    names = "segments/train", "segments/dev", "feats/train", "feats/dev", "frontend"
    return [directory / name for name in names]


def read_network_data(inputs):
    train_segments, dev_segments, train_feats, dev_feats, frontend_dir = inputs
    features = FeatureDir(train_feats, frontend_dir), FeatureDir(dev_feats, frontend_dir)
    return NetworkData.read(train_segments, dev_segments, *features)
