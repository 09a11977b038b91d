"""A step refuses a front end that does not match its other inputs."""

from scripts import run_script


def test_step_rejects_frontend_of_another_dimension(tiny, tmp_path):
    run_script("steps/make_mfcc_frontend.py", "--mfcc.sdc=1,3,3", "frontend", cwd=tmp_path)
    mfcc_dir = tiny / "exp/mfcc"
    arguments = mfcc_dir / "feats/dev", "frontend", mfcc_dir / "ubm", "post"
    result = run_script("steps/compute_posteriors.py", *arguments, cwd=tmp_path, check=False)
    assert result.returncode != 0
    assert "The frames have 36 dimensions, but the GMM has 72" in result.stderr
    assert "Traceback" not in result.stderr
