"""Stage 9 on the tiny run, with a random Whisper."""

import importlib.util
import shutil

import pytest

from identify_helpers import assert_identify_matches_recipe
from lidrec.io.text import read_key_value_file
from lidrec.segmentation.segments import SegmentDir
from random_whisper import write_random_whisper

MEMBERS = [
    "encoder_pooled",
    "encoder_decoder",
    "encoder_zero_shot",
    "encoder_bigram",
    "encoder_covariance",
    "encoder_gmm_svm",
    "encoder_pprlm",
]
NETWORKS = ["encoder_xvector"] if importlib.util.find_spec("torch") else []


@pytest.fixture(scope="module")
def work_dir(recipe, tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    work_dir = shutil.copytree(tiny, directory / "work")
    whisper_dir = write_random_whisper(directory / "whisper")
    options = "--pretrained.dim=16", "--pretrained.num-gauss=8", "--pretrained.pprlm", "--augment.copies=2"
    systems = ["gmm_svm", "encoder", *NETWORKS]
    network_options = "--xvector.channels=8", "--xvector.num-epochs=1"
    recipe(work_dir, "--systems", ",".join(systems), "--encoder", whisper_dir, *options, *network_options)
    shutil.rmtree(whisper_dir)
    return work_dir


def test_exported_model_gives_recipe_scores_without_checkpoint(work_dir):
    systems = [*MEMBERS, *NETWORKS, "encoder", "fusion"]
    assert_identify_matches_recipe(work_dir, work_dir / "exp" / "model", systems)


def test_results_have_zero_shot_baseline(work_dir):
    assert "encoder_zero_shot_raw" in (work_dir / "exp" / "results.txt").read_text()


def test_only_first_perturbed_copy_is_encoded(work_dir):
    segments = SegmentDir(work_dir / "exp/segments/train").read_segments()
    assert {segment.copy_index for segment in segments} == {0, 1, 2}
    encoded_ids = read_key_value_file(work_dir / "exp/encoder/feats/train/feats.scp").keys()
    assert encoded_ids == {segment.id for segment in segments if segment.copy_index < 2}


def test_weights_are_stored_once(work_dir):
    structure_paths = [
        path for path in (work_dir / "exp").rglob("part.json") if "encoder.conv1.weight" in path.read_text()
    ]
    assert any(path.is_relative_to(work_dir / "exp" / "model") for path in structure_paths)
    assert len({path.with_suffix(".npz").stat().st_ino for path in structure_paths}) == 1
