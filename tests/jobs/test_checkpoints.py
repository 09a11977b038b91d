"""The checkpoint directory of a standalone step. tests/integration/test_xvector_stage.py has run.sh's."""

import pytest

from lidrec.config.recipe import RecipeConfig
from lidrec.jobs.step import Job
from lidrec.jobs.step_arguments import StepArguments


def test_checkpoints_are_reused_only_with_the_same_inputs_and_settings(tmp_path):
    input_path = tmp_path / "input" / "feats"
    input_path.parent.mkdir()
    input_path.write_text("old")

    def open_checkpoints(**settings):
        arguments = StepArguments(RecipeConfig(**settings), [input_path.parent], {}, tmp_path / "output")
        return Job(arguments, ["seed"]).checkpoints()

    with pytest.raises(KeyboardInterrupt), open_checkpoints() as directory:
        (directory / "state").touch()
        raise KeyboardInterrupt
    with open_checkpoints(seed=1) as directory:
        assert not (directory / "state").exists()
    with pytest.raises(KeyboardInterrupt), open_checkpoints(nj=3) as directory:
        assert (directory / "state").exists()
        raise KeyboardInterrupt
    input_path.write_text("changed")
    with open_checkpoints() as directory:
        assert not (directory / "state").exists()
    assert not directory.exists()
