"""Supervectors that are computed on demand against those that are stored."""

from lidrec.io.kaldi_table import ScpReader
from lidrec.segmentation.segments import SegmentDir
from scripts import run_script


def test_storing_all_supervectors_gives_the_same_scores(tiny, tmp_path):
    segments_dir, vectors_dir = "exp/segments/test", tmp_path / "vectors"
    inputs = [f"exp/mfcc/{name}" for name in ("feats/test", "posteriors/test", "frontend", "ubm")]
    run_script(
        "steps/extract_supervectors.py",
        "--supervector.min-seconds=0",
        segments_dir,
        *inputs,
        vectors_dir,
        cwd=tiny,
    )
    run_script(
        "steps/score_vectors.py",
        "exp/systems/gmm_svm",
        segments_dir,
        vectors_dir,
        tmp_path / "scores",
        cwd=tiny,
    )

    assert not ScpReader(tiny / "exp/mfcc/supervectors/test/vectors.scp")  # no segment has 20 s of speech
    assert len(ScpReader(vectors_dir / "vectors.scp")) == len(SegmentDir(tiny / segments_dir).read_segments())
    expected = (tiny / "exp/raw_scores/gmm_svm/test/gmm_svm.tsv").read_text()
    assert (tmp_path / "scores/test/gmm_svm.tsv").read_text() == expected
