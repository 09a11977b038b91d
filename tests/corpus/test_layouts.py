"""Each local/prepare_NAME.py on a small corpus in its real layout."""

import logging
import re
import shutil
from pathlib import Path

import pytest

from audio_helpers import make_call, write_audio
from corpus_helpers import (
    list_main_utterances,
    prepare_corpus,
    write_lines,
    write_noise_clip,
    write_speaker_directories,
)
from lidrec.corpus.data_dir_tools import convert_to_wav_commands
from lidrec.corpus.rows import Row, load_corpus_layout
from lidrec.errors import LidrecError
from lidrec.io import tabular
from lidrec.io.audio import AudioSource, probe_audio
from paths import ROOT
from scripts import run_script

FLEURS_LINE = '12\t{}.wav\t"Ja, gut.\tja gut\tj a | g u t |\t24000\tFEMALE'


def read_rows(layout, path):
    return list(load_corpus_layout(layout).read_rows(path, lambda _: True))


def test_the_manuals_new_layout_is_one_file(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "corpora.md").read_text().partition("## Adding a corpus")[2]
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    # The name of the second parameter is the script's choice.
    write_lines(tmp_path / "local", {"prepare_radio.py": [code.replace("is_selected", "wanted")]})
    for language in ("cy", "ga"):
        for speaker in range(3):
            write_noise_clip(tmp_path / "radio" / f"{language}_{language}{speaker}_001.flac")
    monkeypatch.setenv("LIDREC_RECIPE", str(tmp_path))
    utterances = list_main_utterances(prepare_corpus("radio", tmp_path / "radio"))
    assert {utterance.speaker for utterance in utterances} >= {"cy0", "ga2"}


def test_printed_rows_are_a_table_with_escaped_formulas(tmp_path):
    root = write_speaker_directories(tmp_path / "corpus", ["de", "=1+1"], 2)
    table_text = run_script("local/prepare_folders.py", root).stdout
    assert "\t=" not in table_text
    (tmp_path / "table.tsv").write_text(table_text)
    assert read_rows("table", tmp_path / "table.tsv") == read_rows("folders", root)


@pytest.mark.parametrize(
    "layout",
    ["common_voice", "folders", "kaldi", "table", "fleurs", "voxlingua", "nist_lre", "lhotse", "demo"],
)
def test_an_empty_directory_is_named_in_the_error(tmp_path, layout):
    with pytest.raises(LidrecError, match=re.escape(str(tmp_path))):
        prepare_corpus(layout, tmp_path)


def test_common_voice(tmp_path):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tgender\tlocale"
    for locale, bilingual_set in (("de", "train"), ("nan-tw", "test")):
        directory = tmp_path / "cv-corpus" / locale
        tables = {"clip_durations.tsv": ["clip\tduration[ms]", "train0.mp3\t500"]}
        for name in ("train", "dev", "test"):
            speakers = [f"{locale}{name}", "bilingual" if name == bilingual_set else f"x{name}"]
            tables[f"{name}.tsv"] = [header]
            for index, speaker in enumerate(speakers):
                tables[f"{name}.tsv"].append(
                    f'{speaker}\t{name}{index}.mp3\t7\t"Ja, er.\t2\tfemale_feminine\t{locale}'
                )
                write_noise_clip(directory / "clips" / f"{name}{index}.mp3")
        write_lines(directory, tables)
    assert [row.seconds for row in read_rows("common_voice", tmp_path)] == 2 * [0.5, *[None] * 5]
    prepared = prepare_corpus("common_voice", tmp_path)
    assert {(utterance.text, utterance.gender) for utterance in list_main_utterances(prepared)} == {
        ('"Ja, er.', "f")
    }
    assert [entry.reason for entry in prepared.dropped] == ["its speaker is in test for another language"]
    for name in ("dev", "test"):
        (directory / f"{name}.tsv").unlink()
    (directory / "train.tsv").rename(directory / "validated.tsv")
    assert [(row.language, row.set) for row in read_rows("common_voice", directory)] == [("nan-tw", "")] * 2


def test_common_voice_rows_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(tabular, "_ROWS_PER_CHUNK", 100)
    lines = ["client_id\tpath", *(f"s\t{index}" for index in range(100)), "too\tmany\tcells"]
    rows = load_corpus_layout("common_voice").read_rows(
        write_lines(tmp_path, {"train.tsv": lines}), lambda _: True
    )
    assert next(rows).path == f"{tmp_path}/clips/0.mp3"
    with pytest.raises(LidrecError, match="line 102"):
        list(rows)


def test_a_listed_file_name_is_never_a_command(tmp_path):
    write_lines(tmp_path, {"train.tsv": ["client_id\tpath", "s\ta.mp3 |"]})
    with pytest.raises(LidrecError, match="would be a command"):
        read_rows("common_voice", tmp_path)


def test_common_voice_spontaneous_speech(tmp_path):
    clips = [("a", "train"), ("b", "dev"), ("c", "test"), ("c", "unassigned"), ("d", "unassigned")]
    lines = [
        "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tgender\tlanguage\tsplit",
        *(
            f"{speaker}\t{index}\t{index}.mp3\t500\tq\tpo\t\tGheg Albanian\t{part}"
            for index, (speaker, part) in enumerate(clips)
        ),
    ]
    directory = write_lines(tmp_path / "sps-corpus-1.0-aln", {"ss-corpus-aln.tsv": lines})
    assert read_rows("common_voice", tmp_path) == [
        Row(f"{directory}/audios/{index}.mp3", "aln", speaker, set_name, text="po", seconds=0.5)
        for index, speaker, set_name in [
            (0, "a", "train"),
            (1, "b", "dev"),
            (2, "c", "test"),
            (4, "d", "train"),
        ]
    ]


def test_set_directories_above_or_below_language_directories(tmp_path):
    for name in ("a/Training/de/s/book/1.wav", "a/test/2.wav", "a/fr/valid/3.wav", "b/val/s/4.wav"):
        write_noise_clip(tmp_path / name)
    actual = [
        (row.language, row.speaker, row.set) for name in "ab" for row in read_rows("folders", tmp_path / name)
    ]
    assert actual == [("de", "s", "train"), ("fr", "", "dev"), ("", "", "test"), ("val", "s", "")]


def make_kaldi_tables(root, speakers=("1", "13", "ü")):
    tables = {"wav.scp": [], "utt2spk": [], "utt2lang": []}
    for speaker in speakers:
        for index, language in enumerate(("no", "NA"), 1):
            key = f"{speaker}_{index}"
            write_noise_clip(root / "audio" / f"{key} x.wav")
            tables["wav.scp"].append(f"{key} audio/{key} x.wav")
            tables["utt2spk"].append(f"{key} {speaker}")
            tables["utt2lang"].append(f"{key} {language}")
    return tables


def test_kaldi_keeps_its_ids_in_any_encoding_and_order(tmp_path):
    tables = make_kaldi_tables(tmp_path)
    tables["wav.scp"][0] = "1_1 cat 'audio/1_1 x.wav' audio/empty |"
    (tmp_path / "audio" / "empty").touch()
    data_dir = write_lines(tmp_path / "data" / "all", tables)
    utterances = list_main_utterances(prepare_corpus("kaldi", data_dir))
    assert sorted(utterance.id for utterance in utterances) == ["13_1", "13_2", "1_1", "1_2", "ü_1", "ü_2"]
    assert {utterance.duration for utterance in utterances} == {0.5}
    expected = read_rows("kaldi", data_dir)
    for (name, lines), encoding in zip(tables.items(), ("utf-8-sig", "utf-16", "cp1252"), strict=True):
        (data_dir / name).write_text(
            " \r\n\r\n".join(line.replace(" ", "\t", 1) for line in lines[::-1]), encoding
        )
    assert read_rows("kaldi", data_dir) == expected


def test_kaldi_sets_are_kept_and_need_distinct_ids(tmp_path):
    for name, speaker in (("train", "a"), ("valid", "b"), ("test", "c"), ("train_10k", "d")):
        write_lines(tmp_path / "data" / name, make_kaldi_tables(tmp_path, [speaker]))
    sets = prepare_corpus("kaldi", tmp_path / "data").sets
    speakers = {name: {utterance.speaker for utterance in sets[name]} for name in sets}
    assert speakers == {"train": {"a"}, "dev": {"b"}, "test": {"c"}}
    write_lines(tmp_path / "data" / "test", {"wav.scp": ["a_1 audio/c_1 x.wav"], "utt2spk": ["a_1 c"]})
    with pytest.raises(LidrecError, match="utterance ids are also in .*train"):
        prepare_corpus("kaldi", tmp_path / "data")


def test_kaldi_test_set_under_another_name_is_reported_and_has_conditions(tmp_path, caplog):
    write_lines(tmp_path / "data/train", make_kaldi_tables(tmp_path, ["a"]))
    test_dir = write_lines(
        tmp_path / "data/lre07", make_kaldi_tables(tmp_path, ["b"]) | {"3sec": ["b_1"], "30sec": ["b_2"]}
    )
    assert {row.set for row in read_rows("kaldi", tmp_path / "data")} == {"train"}
    assert f"--test-corpus kaldi --test-corpus-dir {test_dir}" in caplog.text
    assert [row.condition for row in read_rows("kaldi", test_dir)] == ["3", "30"]


def test_kaldi_wave_archive(tmp_path, kaldi, monkeypatch):
    tables = make_kaldi_tables(tmp_path)
    for index, line in enumerate(tables["wav.scp"]):
        write_noise_clip(tmp_path / line.split(" ", 1)[1], 0.5 + index / 10)
    data_dir = write_lines(tmp_path / "data/all", tables)
    monkeypatch.chdir(tmp_path)
    kaldi("wav-copy", "scp:data/all/wav.scp", "ark,scp:wav.ark,archived.scp")
    monkeypatch.undo()
    (tmp_path / "archived.scp").rename(data_dir / "wav.scp")
    durations = {
        utterance.id: utterance.duration
        for utterance in list_main_utterances(prepare_corpus("kaldi", data_dir))
    }
    assert durations == pytest.approx(
        {"1_1": 0.5, "1_2": 0.6, "13_1": 0.7, "13_2": 0.8, "ü_1": 0.9, "ü_2": 1}
    )
    if shutil.which("ffmpeg"):
        tables = {"wav.scp": {row.id: row.path for row in read_rows("kaldi", data_dir)}}
        tables["utt2spk"] = {key: key for key in tables["wav.scp"]}
        command = convert_to_wav_commands(tables, 8000)["wav.scp"]["1_2"]
        assert probe_audio(AudioSource(command)).duration == pytest.approx(0.6)


def test_a_failing_command_names_its_utterance(tmp_path):
    tables = make_kaldi_tables(tmp_path)
    tables["wav.scp"][1] = f"1_2 head -c 3000 '{tmp_path}/audio/1_2 x.wav'; exit 1 |"
    with pytest.raises(LidrecError, match="Utterance 1_2: The command `head -c 3000 .*exit status 1"):
        prepare_corpus("kaldi", write_lines(tmp_path / "all", tables))


@pytest.mark.parametrize("side_source", ["reco2file_and_channel", "fifth field", "not given"])
def test_kaldi_calls_with_segments(tmp_path, side_source):
    tables = {"wav.scp": [], "segments": [], "utt2lang": [], "reco2file_and_channel": []}
    for index in range(6):
        path = write_audio(tmp_path / f"{index}.wav", make_call(4 + index))
        for channel, side in enumerate("AB"):
            recording = f"c{index}{side}" if side_source == "reco2file_and_channel" else f"c{index}"
            fifth_field = channel if side_source == "fifth field" else ""
            tables["wav.scp"].append(f"{recording} {path}")
            tables["reco2file_and_channel"].append(f"{recording} c{index} {side}")
            tables["segments"].append(f"c{index}{side}-1 {recording} {channel} -1 {fifth_field}")
            tables["utt2lang"].append(f"c{index}{side}-1 {'de' if index % 2 else 'fr'}")
    if side_source != "reco2file_and_channel":
        del tables["reco2file_and_channel"]
    prepared = prepare_corpus("kaldi", write_lines(tmp_path / "all", tables))
    utterances = list_main_utterances(prepared)
    if side_source == "not given":
        assert any("both talkers are mixed" in caveat.message for caveat in prepared.caveats)
    else:
        assert {(utterance.id[2], utterance.source.channel) for utterance in utterances} == {
            ("A", 0),
            ("B", 1),
        }
        assert all(
            utterance.start + utterance.duration == 4 + int(utterance.id[1]) for utterance in utterances
        )
        assert len({utterance.recording for utterance in utterances}) == 12


def test_fleurs_reports_unextracted_archives(tmp_path, caplog):
    directory = tmp_path / "data" / "de_de"
    write_lines(directory, {"train.tsv": [FLEURS_LINE.format(1)], "test.tsv": [FLEURS_LINE.format(2)]})
    archive = write_lines(directory / "audio", {"train.tar.gz": []}) / "train.tar.gz"
    with pytest.raises(LidrecError, match="Extract its archives"):
        read_rows("fleurs", tmp_path)
    path = write_noise_clip(directory / "audio" / "test" / "2.wav")
    expected = [Row(str(path), "de_de", set="test", gender="FEMALE", text='"Ja, gut.', seconds=1.5)]
    assert read_rows("fleurs", tmp_path) == expected
    assert f"{archive} is not extracted" in caplog.text


@pytest.mark.parametrize(
    "tables", [{}, {"train.tsv": ["A title", FLEURS_LINE.format(1).replace("24000", "24,000")]}]
)
def test_one_fleurs_language_directory(tmp_path, tables):
    path = write_noise_clip(write_lines(tmp_path / "de_de", tables) / "audio/train/1.wav")
    (row,) = read_rows("fleurs", tmp_path / "de_de")
    assert (row.path, row.language, row.set, row.seconds) == (
        str(path),
        "de_de",
        "train",
        1.5 if tables else None,
    )


def test_fleurs_clips_without_their_tables(tmp_path):
    write_noise_clip(tmp_path / "de" / "1.ogg")
    assert [row.language for row in read_rows("fleurs", tmp_path)] == ["de"]


def test_voxlingua_keeps_a_video_in_one_set(tmp_path):
    for language in ("et", "fi"):
        for video in range(5):
            for start in (1, 2):
                write_noise_clip(
                    tmp_path
                    / language
                    / f"-{language}_video-{video}__U__S{start}---000{start}.000-000{start}.500.wav"
                )
        write_noise_clip(tmp_path / "dev" / language / f"-{language}_video-0__U__S1---0009.000-0009.500.wav")
    sets = prepare_corpus("voxlingua", tmp_path).sets
    assert {utterance.call for utterance in sets["test"]} == {"-et_video-0", "-fi_video-0"}
    assert [len(utterances) for utterances in sets.values()] == [12, 4, 2]


def test_voxlingua_reports_what_is_not_a_language(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for name in (
        "et/a.wav",
        "finnish/abcdefghijk__U__S1---0001.000-0001.500.wav",
        "musan/a.wav",
        "RIRS_NOISES/a.wav",
    ):
        write_noise_clip(tmp_path / name)
    write_lines(tmp_path, {"et.zip": [], "lv.zip": []})
    assert [row.language for row in read_rows("voxlingua", tmp_path)] == ["et", "finnish"]
    assert all(
        text in caplog.text for text in ("musan is not used", "RIRS_NOISES is not used", "not used: lv.zip")
    )


def test_real_common_voice(corpora):
    rows = read_rows("common_voice", corpora / "common_voice")
    languages = {"ar", "de", "en", "es", "fa", "fr", "it", "ja", "ru", "ta", "th", "tr", "vi", "zh-CN"}
    set_names = [row.set for row in rows if row.language in languages]
    assert [set_names.count(name) for name in ("train", "dev", "test")] == [745, 204, 407]
    assert all(Path(row.path).is_file() for row in rows)


def test_real_clips_as_directories_and_as_a_spreadsheet(corpora, tmp_path):
    root = shutil.copytree(corpora / "fleurs", tmp_path / "clips")
    lines = [
        f"{path.parent.name};clips\\{path.parent.name}\\{path.name}" for path in sorted(root.glob("*/*.ogg"))
    ]
    (tmp_path / "list.csv").write_text("\r\n".join(["\ufeffOur clips;", ";", "Language;Path", *lines]))
    rows = read_rows("table", tmp_path / "list.csv")
    assert rows == read_rows("folders", root)
    assert len({row.language for row in rows}) == 14
