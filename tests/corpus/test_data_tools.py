"""Data directories, and the tools for them in utils/."""

import pytest

from audio_helpers import compute_error_db, make_call, make_sweep, read_audio, require_program, write_audio
from corpus_helpers import write_lines, write_noise_clip
from lidrec.corpus.data_dir import Utterance, read_data_dir, write_data_dir
from lidrec.corpus.data_dir_repair import fix_data_dir
from lidrec.corpus.data_dir_tools import convert_to_wav_commands
from lidrec.corpus.data_tables import read_tables
from lidrec.corpus.kaldi_validation import validate_data_dir
from lidrec.errors import LidrecError
from lidrec.io.audio import AudioSource
from scripts import run_script


@pytest.fixture
def data_dir(tmp_path):
    """Speakers s0 to s3 with three segments each, which last 1, 2 and 3 s."""
    utterances = [
        Utterance(
            f"s{s}-{i}",
            f"r{s}",
            AudioSource(f"/audio/{s}.wav", s % 2),
            5.0 * i,
            6.0 * i + 1,
            i + 1.0,
            f"s{s}",
        )
        for s in range(4)
        for i in range(3)
    ]
    write_data_dir(directory := tmp_path / "data", utterances)
    ids = [utterance.id for utterance in utterances]
    tables = {
        "utt2lang": [f"{key} {'de' if key < 's2' else 'fr'}" for key in ids],
        "feats.scp": [f"{key} f.ark:1" for key in ids],
    }
    return write_lines(directory, tables | {"cmvn.scp": [f"s{s} c.ark:1" for s in range(4)]})


def run_tool(name, *arguments, check=True):
    return run_script(f"utils/{name}.py", *arguments, check=check)


def read_valid_ids(directory):
    assert validate_data_dir(directory) == ([], [])
    return " ".join(read_tables(directory)["utt2lang"])


def test_round_trip(tmp_path):
    utterances = [
        Utterance(
            "a-1",
            "c-B",
            AudioSource("/a b.sph", 1),
            0.5,
            2.0,
            1.5,
            "a",
            True,
            "no",
            "f",
            'say "x',
            3,
            "30",
            "c",
        ),
        Utterance(
            "a2",
            "a2",
            AudioSource("/a2.wav"),
            0.0,
            1.0,
            1.0,
            "de-cluster1",
            True,
            "de",
            "",
            "",
            2,
            "",
            "a2",
            True,
            "gsm 8000 4000",
        ),
        Utterance("b", "b", AudioSource("sox 'x' - |"), 0.0, 4.0, 4.0, "b", False, "", "", "", 1, "", "b"),
        Utterance("é", "é", AudioSource("/gone.wav"), 0.0, 1.0, 0.0, "é", False, "NA", "", "", 0, "", "é"),
    ]
    write_data_dir(tmp_path, utterances)
    assert read_data_dir(tmp_path) == utterances
    assert float(read_tables(tmp_path)["utt2dur"]["é"]) > 0  # as Kaldi demands


def test_added_utterance_gets_its_duration_and_its_speakers_fold(tmp_path):
    path = write_noise_clip(tmp_path / "a.wav", 1.5)
    files = {
        "wav.scp": [f"a {path}", f"b {path}"],
        "spk2utt": ["s a b"],
        "utt2dur": ["a 1"],
        "utt2fold": ["a 3"],
    }
    utterances = read_data_dir(write_lines(tmp_path, files))
    assert [(utterance.speaker, utterance.duration, utterance.fold) for utterance in utterances] == [
        ("s", 1, 3),
        ("s", 1.5, 3),
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "message", "kept_count"),
    [
        ("segments", "s0-1 r0 5 7", "s0-1 r0 7 5", "segments: s0-1 is followed by 'r0 7 5'", 11),
        ("segments", "s0-1 r0 5 7", "s0-1 r0 5 1e99", "segments: s0-1 is followed by", 11),
        ("segments", "s0-1 r0 5 7\n", "", r"segments: no line for 1 ids \(s0-1\)", 11),
        ("wav.scp", "r1 /audio/1.wav\n", "", r"wav.scp: no line for 1 ids \(r1\)", 9),
        ("utt2spk", "s0-1 s0\n", "", "utt2spk: no line for 1 ids", 11),
        ("utt2spk", "s0-1 s0", "s0-1 s 0", "not by one speaker", 11),
        ("utt2dur", "s0-1 2", "s0-1 nan", "not by seconds", 11),
        ("reco2file_and_channel", "r1 B", "r1 C", "not by a call and A or B", 9),
    ],
)
def test_errors_are_reported_and_fixed(data_dir, name, old, new, message, kept_count):
    (data_dir / name).write_text(corrupt_text := (data_dir / name).read_text().replace(old, new))
    with pytest.raises(LidrecError, match=message):
        read_data_dir(data_dir)
    assert validate_data_dir(data_dir)[0]
    assert f"kept {kept_count} of 12" in run_tool("fix_data_dir", data_dir).stdout
    assert len(read_valid_ids(data_dir).split()) == kept_count
    assert (data_dir / ".backup" / name).read_text() == corrupt_text


def test_layout_that_only_kaldi_rejects_is_reported_and_fixed(data_dir):
    before, lines = read_data_dir(data_dir), (data_dir / "utt2lang").read_text().splitlines()
    write_lines(data_dir, {"utt2lang": lines[::-1], "spk2utt": ["s0 s0-0"], "utt2uniq": [*lines, "z z"]})
    (data_dir / "segments").write_bytes((data_dir / "segments").read_bytes().replace(b"\n", b"\r\n"))
    assert read_data_dir(data_dir) == before
    process = run_tool("validate_data_dir", "--no-feats", data_dir, check=False)
    reported_names = [line.removeprefix(f"{data_dir}/").split(":")[0] for line in process.stderr.splitlines()]
    assert (process.returncode, reported_names) == (1, ["segments", "spk2utt", "utt2lang", "utt2uniq"])
    run_tool("fix_data_dir", data_dir)
    run_tool("validate_data_dir", data_dir)
    assert read_data_dir(data_dir) == before


def test_fix_never_empties_a_directory_or_chooses_between_lines(data_dir):
    (data_dir / "text").touch()
    assert "text: no utterance would be left" in run_tool("fix_data_dir", data_dir, check=False).stderr
    (data_dir / "text").write_text("s0-0 yes\ns0-0 no\n")
    assert "s0-0 comes twice" in run_tool("fix_data_dir", data_dir, check=False).stderr
    assert len(read_tables(data_dir, ["wav.scp", "utt2spk"])["utt2spk"]) == 12


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("DATA 3", "s0-2 s2-0 s3-1"),
        ("--first DATA 2", "s0-0 s0-1"),
        ("--last DATA 1", "s3-2"),
        ("--shortest DATA 4", "s0-0 s1-0 s2-0 s3-0"),
        ("--speakers DATA 2", "s3-0 s3-1 s3-2"),
        ("--per-spk DATA 1", "s0-1 s1-1 s2-1 s3-1"),
        ("--per-lang DATA 1", "s1-0 s3-0"),
        ("--languages de DATA", "s0-0 s0-1 s0-2 s1-0 s1-1 s1-2"),
        ("--utt-list LIST DATA", "s2-2"),
        ("--spk-list LIST DATA", "s1-0 s1-1 s1-2"),
    ],
)
def test_subset(data_dir, tmp_path, arguments, expected):
    (list_path := tmp_path / "list").write_text("s2-2 anything\r\ns1\r\n")
    run_tool(
        "subset_data_dir",
        *({"DATA": data_dir, "LIST": list_path}.get(word, word) for word in arguments.split()),
        tmp_path / "out",
    )
    assert read_valid_ids(tmp_path / "out") == expected
    assert read_tables(tmp_path / "out").keys() == read_tables(data_dir).keys()


def test_split_then_combine_gives_the_same_directory(data_dir, tmp_path):
    run_tool("split_data", data_dir, 2)
    assert read_valid_ids(data_dir / "split2" / "2") == "s2-0 s2-1 s2-2 s3-0 s3-1 s3-2"
    run_tool("split_data", "--per-utt", data_dir, 12)
    run_tool("combine_data", tmp_path / "all", *(data_dir / "split12utt").iterdir())
    assert read_tables(tmp_path / "all") == read_tables(data_dir)
    assert "or add --per-utt" in run_tool("split_data", data_dir, 5, check=False).stderr
    assert (
        "also an input" in run_tool("combine_data", data_dir, data_dir, tmp_path / "all", check=False).stderr
    )


def test_combining_segmented_and_unsegmented_directories(data_dir, tmp_path):
    other_directory = write_lines(
        tmp_path / "other", {"wav.scp": [f"x {write_noise_clip(tmp_path / 'x.wav')}"]}
    )
    assert (
        "there is no utt2lang"
        in run_tool("combine_data", tmp_path / "all", data_dir, other_directory, check=False).stderr
    )
    write_lines(other_directory, {"utt2lang": ["x it"]})
    assert (
        "feats.scp is omitted" in run_tool("combine_data", tmp_path / "all", data_dir, other_directory).stdout
    )
    assert read_valid_ids(tmp_path / "all").endswith("s3-2 x")
    expected = [
        (utterance.source, utterance.duration)
        for utterance in read_data_dir(data_dir) + read_data_dir(other_directory)
    ]
    assert [
        (utterance.source, utterance.duration) for utterance in read_data_dir(tmp_path / "all")
    ] == expected
    write_lines(other_directory, {"wav.scp": ["s0-0 /x.wav"], "utt2lang": ["s0-0 it"]})
    assert (
        "has another value"
        in run_tool("combine_data", tmp_path / "all", data_dir, other_directory, check=False).stderr
    )


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("segments", "s0-1 r0 5 7", "s0-1 r0 5 -1"),
        ("segments", "s0-1 r0 5 7", "s0-1 r0 5 7 1"),
        ("spk2gender", "s1 m", "s1 male"),
        ("utt2dur", "s0-1 2", "s0-1 0"),
        ("wav.scp", "/audio/1.wav", "~/1.wav"),
        ("reco2file_and_channel", "r1 r1 B", "r1 r1 2"),
    ],
)
def test_values_that_only_kaldi_rejects_are_reported_and_fixed(data_dir, monkeypatch, name, old, new):
    monkeypatch.setenv("HOME", "/audio")
    write_lines(data_dir, {"spk2gender": [f"s{index} m" for index in range(4)]})

    def describe_utterances():
        return [
            (item.id, item.source.entry, item.source.channel, item.duration, item.gender)
            for item in read_data_dir(data_dir)
        ]

    (data_dir / name).write_text((data_dir / name).read_text().replace(old, new))
    expected = describe_utterances()
    (error,) = validate_data_dir(data_dir).errors
    assert error.startswith(f"{name}: ") and "as Kaldi requires" in error
    assert fix_data_dir(data_dir).kept_count == 12
    assert validate_data_dir(data_dir) == ([], [])
    assert describe_utterances() == expected


def test_speaker_order_and_reserved_words_follow_kaldi(tmp_path):
    tables = {"wav.scp": ["a /a", "b /b"], "utt2spk": ["a y", "b x"], "spk2utt": ["x b", "y a"]}
    directory = write_lines(tmp_path, tables)
    assert "do not sort in the order of their speakers" in validate_data_dir(directory).errors[0]
    run_tool("validate_data_dir", "--no-spk-sort", directory)
    write_lines(directory, {"text": ["a <s> yes", "b no"]})
    assert validate_data_dir(directory, check_speaker_order=False).errors[0].startswith("text: a is followed")


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command", ["subset_data_dir IN 3 OUT", "combine_data OUT IN", "convert_data_dir IN OUT"]
)
def test_tools_refuse_to_overwrite_existing_tables(data_dir, tmp_path, command):
    output_directory = tmp_path / "output"
    arguments = [{"IN": data_dir, "OUT": output_directory}.get(word, word) for word in command.split()]
    write_lines(output_directory, {"notes.txt": ["not a table"]})
    run_tool(*arguments)
    run_tool(*arguments)  # the same result is no conflict
    write_lines(output_directory, {"utt2lang": ["edited by hand"], "utt2accent": ["added by hand"]})
    expected_files = read_all_files(output_directory)
    assert "already holds other data (utt2accent, utt2lang)" in run_tool(*arguments, check=False).stderr
    assert read_all_files(output_directory) == expected_files
    assert output_directory / "notes.txt" in expected_files


def test_repeated_fix_and_split_keep_every_earlier_version(data_dir):
    part_directory = write_lines(data_dir / "split2" / "1", {"utt2accent": ["added by hand"]})
    run_tool("split_data", data_dir, 2)
    assert (part_directory / ".backup" / "utt2accent").read_text() == "added by hand\n"
    assert validate_data_dir(part_directory) == ([], [])
    for line in ("first de", "second de"):
        with (data_dir / "utt2lang").open("a") as file:
            print(line, file=file)
        fix_data_dir(data_dir)
    assert "first de" in (data_dir / ".backup" / "utt2lang").read_text()
    assert "second de" in (data_dir / ".backup.2" / "utt2lang").read_text()
    assert fix_data_dir(data_dir).backup_directory is None


@require_program("ffmpeg")
def test_kaldi_cuts_the_same_audio_from_a_converted_directory(kaldi, tmp_path):
    sides = write_audio(tmp_path / "it's a call.flac", make_call(4, 16000), 16000)
    mono = write_audio(tmp_path / "mono.ogg", make_sweep(4, 16000), 16000)
    sources = [AudioSource(str(sides), 1), AudioSource(str(sides)), AudioSource(f"cat {mono} |", 1)]
    write_data_dir(
        tmp_path / "in", [Utterance(f"u{i}", f"r{i}", x, 1.0, 3.0, 2.0, "u") for i, x in enumerate(sources)]
    )
    run_tool("convert_data_dir", tmp_path / "in", out := tmp_path / "out")
    write_lines(tmp_path, {"cut.scp": [f"u{i} {tmp_path}/u{i}.wav" for i in range(3)]})
    kaldi("extract-segments", f"scp:{out}/wav.scp", out / "segments", f"scp:{tmp_path}/cut.scp")
    for i, source in enumerate(sources):
        expected_samples = read_audio(source.entry, channel=source.channel)[0][8000:24000, 0]
        assert compute_error_db(read_audio(tmp_path / f"u{i}.wav")[0], expected_samples) < -25


def test_shortest_subset_without_audio_uses_the_frame_counts(tmp_path):
    tables = {
        "feats.scp": ["a f.ark:1", "b f.ark:2"],
        "utt2spk": ["a s", "b s"],
        "utt2num_frames": ["a 90", "b 8"],
    }
    run_tool("subset_data_dir", "--shortest", write_lines(tmp_path / "in", tables), 1, tmp_path / "out")
    assert read_tables(tmp_path / "out")["utt2spk"] == {"b": "s"}


def test_tools_pass_on_the_frame_shift(data_dir, tmp_path):
    (data_dir / "frame_shift").write_text("0.02\n")
    run_tool("subset_data_dir", data_dir, 2, tmp_path / "subset")
    run_tool("split_data", data_dir, 2)
    for directory in (tmp_path / "subset", data_dir / "split2/1"):
        assert (directory / "frame_shift").read_text() == "0.02\n"
    (tmp_path / "subset/frame_shift").unlink()
    process = run_script(
        "utils/combine_data.py", tmp_path / "all", data_dir, tmp_path / "subset", check=False
    )
    assert "its frame shift is 0.01 s" in process.stderr and not (tmp_path / "all").exists()


def test_conversion_moves_the_channel_of_a_segment_to_its_command():
    tables = {"wav.scp": {"r": "/r.sph"}, "segments": {"u": "r 1 2 1"}, "utt2spk": {"u": "s"}}
    converted = convert_to_wav_commands(tables, 8000)
    assert "c0=FR" in converted["wav.scp"]["r"]
    assert converted["segments"] == {"u": "r 1 2"}
