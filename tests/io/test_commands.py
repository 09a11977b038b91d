"""The files that a command in a Kaldi table depends on."""

import pytest

from lidrec.io.commands import list_command_files


@pytest.mark.parametrize(
    "command",
    [
        "sox {root}/clips/a.wav '{root}/noise.wav' -t wav - |",
        "sox ~/clips/a.wav ~/noise.wav -t wav - |",
        "cd {root}/clips && sox a.wav {root}/noise.wav -t wav - |",
        "(cd {root}; cd clips; sox a.wav {root}/noise.wav -t wav -) |",
    ],
)
def test_command_names_its_files_relative_to_its_working_directory(tmp_path, monkeypatch, command):
    monkeypatch.setenv("HOME", str(tmp_path))
    paths = [tmp_path / "clips/a.wav", tmp_path / "noise.wav"]
    paths[0].parent.mkdir()
    for path in paths:
        path.touch()
    assert list_command_files(command.format(root=tmp_path)) == list(map(str, paths))
