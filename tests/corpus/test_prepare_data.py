"""Stage 0, whatever the corpus's layout."""

import json
import os
import shutil

import numpy as np
import pytest

from audio_helpers import make_call, write_audio
from corpus_helpers import (
    list_main_utterances,
    prepare_corpus,
    write_lines,
    write_noise_clip,
    write_speaker_directories,
)
from lidrec.corpus.data_dir import read_data_dir
from lidrec.corpus.kaldi_validation import validate_data_dir
from lidrec.corpus.validation import validate_sets
from lidrec.errors import LidrecError
from scripts import run_script
from stage0_helpers import get_caveats, get_drop_reasons, has_note


@pytest.fixture
def corpus_directory(tmp_path):
    return write_speaker_directories(tmp_path / 'it\'s a "corpus"')


@pytest.fixture
def presplit_directory(tmp_path):
    for name in ("train", "dev", "test"):
        for language in ("de", "fr"):
            for index in range(4):
                write_noise_clip(
                    tmp_path / "sets" / name / language / f"{name}-{language}{index // 2}" / f"{index}.wav"
                )
    return tmp_path / "sets"


def test_step_writes_valid_directories_and_a_summary(corpus_directory, tmp_path):
    (corpus_directory / "de" / "de0" / "broken.wav").write_text("no audio")
    output_directory = tmp_path / "work 'dir'" / "data"
    process = run_script(
        "steps/prepare_data.py",
        "--corpus=folders",
        "--corpus-dir",
        corpus_directory,
        output_directory,
        LC_ALL="C",
    )
    assert ["all", "8", "16", "0.00", "2", "4", "0.00", "2", "4", "0.00"] in map(
        str.split, process.stdout.split("\n")
    )
    assert "left out: 1" in process.stdout
    assert "broken.wav" in (output_directory / "dropped.tsv").read_text()
    assert json.loads((output_directory / "info.json").read_text()) == {
        "corpus": "folders",
        "synthetic": False,
    }
    expected = prepare_corpus("folders", corpus_directory).sets
    for name in ("train", "dev", "test"):
        assert validate_data_dir(output_directory / name) == ([], [])
        assert {
            (item.id, item.source, item.speaker, item.duration)
            for item in read_data_dir(output_directory / name)
        } == {(item.id, item.source, item.speaker, item.duration) for item in expected[name]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--corpus=folders"], "needs --corpus-dir"),
        (["--corpus=folder", "--corpus-dir=."], "Choose from common_voice, demo,"),
        (["--corpus=folders", "--corpus-dir=/no/such"], "/no/such"),
        (["--corpus-dir=.", "--made=."], "Add --corpus"),
    ],
)
def test_usage_errors_are_one_line(tmp_path, arguments, message):
    process = run_script("steps/prepare_data.py", *arguments, tmp_path / "data", check=False)
    assert process.returncode and message in process.stderr and process.stderr.count("\n") == 1


def test_unreadable_files_are_dropped_from_train_and_kept_as_trials(presplit_directory):
    for name in ("train", "dev", "test"):
        (presplit_directory / name / "de" / f"{name}-empty.wav").touch()
    write_audio(presplit_directory / "train" / "de" / "nan.wav", np.array([0, np.nan]), 8000, "FLOAT")
    (presplit_directory / "train" / "de" / "two\nlines.wav").touch()
    (presplit_directory / "train" / "de" / os.fsdecode(b"caf\xe9.wav")).touch()
    prepared = prepare_corpus("folders", presplit_directory)
    drop_reasons = get_drop_reasons(prepared)
    assert drop_reasons["train-empty.wav"] == ("left out", "empty file")
    assert (
        drop_reasons["test-empty.wav"]
        == drop_reasons["dev-empty.wav"]
        == ("trial with no evidence", "empty file")
    )
    assert "NaN" in drop_reasons["nan.wav"][1] and len(drop_reasons) == 6
    assert [sum(not utterance.duration for utterance in prepared.sets[name]) for name in prepared.sets] == [
        0,
        1,
        1,
    ]
    assert "1 of the 9 utterances in data/test" in get_caveats(prepared)["unreadable_trials"].message


def test_labels_that_differ_in_case_or_spaces_are_one_language(tmp_path):
    root = write_speaker_directories(tmp_path, ["Swiss German", "no", "nan", "NA"])
    write_noise_clip(root / "swiss  german " / "x" / "a.wav")
    prepared = prepare_corpus("folders", root)
    assert {utterance.language for utterance in list_main_utterances(prepared)} == {
        "Swiss_German",
        "no",
        "nan",
        "NA",
    }
    assert has_note(prepared, "'swiss_german' is read as 'Swiss_German'")


@pytest.mark.parametrize(
    "text", ["nb no\nnn  no # both\n\nsv -\n", '\ufeffold;new\r\n"NB";no\r\nnn;no;\r\nsv;-']
)
def test_label_map_applies_before_language_selection(tmp_path, text):
    root = write_speaker_directories(tmp_path / "c", ["nb", "nn", "sv", "da", "fi"], 3, 1)
    (path := tmp_path / "map").write_text(text)
    languages = [
        utterance.language
        for utterance in list_main_utterances(prepare_corpus("folders", root, data__label_map=path))
    ]
    assert sorted(languages) == ["da"] * 3 + ["fi"] * 3 + ["no"] * 6
    selected = prepare_corpus("folders", root, data__label_map=path, languages="no,DA")
    assert {utterance.language for utterance in list_main_utterances(selected)} == {"no", "da"}
    path.write_text("norsk nb\n")
    assert has_note(prepare_corpus("folders", root, data__label_map=path), "renames nothing")
    path.write_text("nb no\nnb da\n")
    with pytest.raises(LidrecError, match="map, line 2: nb is mapped twice"):
        prepare_corpus("folders", root, data__label_map=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"languages": "de,xx"}, "names xx, which it lacks. It has: de, fr"),
        ({"target_languages": "de,xx"}, "names xx, which data/train lacks"),
        ({"languages": "de"}, "de is the only language"),
    ],
)
def test_invalid_language_selection_is_refused(corpus_directory, options, message):
    with pytest.raises(LidrecError, match=message):
        prepare_corpus("folders", corpus_directory, **options)


def test_language_missing_from_train_is_a_caveat(presplit_directory):
    write_noise_clip(presplit_directory / "test" / "it" / "a.wav")
    prepared = prepare_corpus("folders", presplit_directory)
    assert "lacks (it)" in get_caveats(prepared)["out_of_set_languages"].message
    assert "it" in {utterance.language for utterance in prepared.sets["test"]}


def test_single_utterance_is_refused_and_single_speaker_is_a_caveat(corpus_directory):
    write_noise_clip(corpus_directory / "it" / "solo" / "a.wav")
    with pytest.raises(LidrecError, match="only one utterance of it.*--languages"):
        prepare_corpus("folders", corpus_directory)
    write_noise_clip(corpus_directory / "it" / "solo" / "b.wav")
    prepared = prepare_corpus("folders", corpus_directory)
    assert "only one speaker of it" in get_caveats(prepared)["single_training_speaker"].message
    assert "data/test has no speech in it" in get_caveats(prepared)["missing_languages"].message


def test_too_few_speakers_to_split(tmp_path):
    root = write_speaker_directories(tmp_path, speakers=1, clips=6)
    with pytest.raises(LidrecError, match="speaker-disjoint test set.*--data.ignore-speakers"):
        prepare_corpus("folders", root)
    assert "pseudo_speakers" in get_caveats(prepare_corpus("folders", root, data__ignore_speakers=True))


@pytest.mark.parametrize(
    ("extra_row", "message"),
    [
        ("{new},de,test,train-de0,,,", r"1 speakers are also in data/train \(train-de0\)"),
        ("{new},de,dev,train-de0,,,", "data/dev: 1 speakers are also in data/train"),
        ("{new},de,test,dev-de0,,,", "data/test: 1 speakers are also in data/dev"),
        ("{train_path},de,test,other,,0.1,0.3", r"1 recordings are also in data/train \(.*0\.wav\)"),
        ("{new},de,test,other,c1,,", r"1 calls are also in data/train \(c1\)"),
    ],
)
def test_leaks_are_refused_and_resplit_removes_them(presplit_directory, tmp_path, extra_row, message):
    files = sorted(presplit_directory.rglob("*.wav"), reverse=True)
    train_path = presplit_directory / "train" / "de" / "train-de0" / "0.wav"
    lines = [
        f"{item},{item.parts[-3]},{item.parts[-4]},{item.parts[-2]},{'c1' * (item == train_path)},,"
        for item in files
    ]
    lines.append(extra_row.format(train_path=train_path, new=write_noise_clip(tmp_path / "new.wav")))
    table = write_lines(tmp_path, {"t.csv": ["path,language,set,speaker,call,start,end", *lines]}) / "t.csv"
    with pytest.raises(LidrecError, match=message):
        prepare_corpus("table", table)
    for seed in range(5):
        assert len(
            list_main_utterances(prepare_corpus("table", table, data__resplit=True, seed=seed))
        ) == len(lines)


def test_missing_dev_is_split_from_train_and_test_is_kept(presplit_directory):
    shutil.rmtree(presplit_directory / "dev")
    sets = prepare_corpus("folders", presplit_directory).sets
    assert [
        {utterance.speaker.split("-")[0] for utterance in utterances} for utterances in sets.values()
    ] == [
        {"train"},
        {"train"},
        {"test"},
    ]
    assert {utterance.language for utterance in sets["dev"]} == {"de", "fr"}
    assert len(sets["test"]) == 8


def test_calls_are_split_into_sides_that_stay_together(tmp_path):
    for language in ("de", "fr"):
        for index in range(4):
            gains = np.random.default_rng([index, ord(language[0])]).uniform(0.3, 1, 40).repeat(800)
            write_audio(tmp_path / "c" / language / f"{language}{index}.wav", make_call(4) * gains[:, None])
    write_audio(tmp_path / "c" / "de" / "stereo.wav", make_call(4)[:, [0, 0]])
    run_script("steps/prepare_data.py", "--corpus=folders", "--corpus-dir", tmp_path / "c", tmp_path / "data")
    sets = {name: read_data_dir(tmp_path / "data" / name) for name in ("train", "dev", "test")}
    assignments = {
        utterance.id: (name, utterance.fold, utterance.source.channel)
        for name in sets
        for utterance in sets[name]
    }
    assert len(assignments) == 17 and assignments["stereo"][2] is None
    for stem in (f"{language}{index}" for language in ("de", "fr") for index in range(4)):
        (a_set, a_fold, a), (b_set, b_fold, b) = assignments[f"{stem}-A"], assignments[f"{stem}-B"]
        assert (a_set, a, b) == (b_set, 0, 1) and (a_fold == b_fold or a_set == "test")
    assert all(validate_data_dir(tmp_path / "data" / name) == ([], []) for name in sets)
    assert len(list_main_utterances(prepare_corpus("folders", tmp_path / "c", data__split_calls=False))) == 9


def test_ids_sort_as_their_speakers_do(tmp_path):
    for language in ("de", "fr"):
        for speaker in ("1", "13", "1-2", "1-2-a", "1_2", "é 1", "a(b)"):
            for name in ("0", "z z", "z_z", "1"):
                write_noise_clip(tmp_path / language / speaker / f"{name}.wav", 0.1)
    utterances = sorted(
        list_main_utterances(prepare_corpus("folders", tmp_path)), key=lambda utterance: utterance.id.encode()
    )
    speakers = [utterance.speaker.encode() for utterance in utterances]
    assert len({utterance.id for utterance in utterances}) == 56 and len(set(speakers)) == 7
    assert speakers == sorted(speakers)
    assert all(utterance.id.split() == [utterance.id] for utterance in utterances)


def test_max_hours_caps_only_train(tmp_path):
    root = write_speaker_directories(tmp_path, speakers=6, clips=6)
    uncapped, capped = (
        prepare_corpus("folders", root).sets,
        prepare_corpus("folders", root, data__max_hours=2.1 / 3600).sets,
    )
    assert len(capped["train"]) == len({utterance.speaker for utterance in capped["train"]}) == 8
    assert [utterance.id for utterance in capped["test"]] == [utterance.id for utterance in uncapped["test"]]
    assert len(prepare_corpus("folders", root, data__max_test_hours=1.1 / 3600).sets["test"]) == 4


def test_extra_test_corpus(corpus_directory, presplit_directory, tmp_path):
    main_sets = prepare_corpus("folders", corpus_directory, languages="de,fr").sets
    write_noise_clip(presplit_directory / "test" / "it" / "a.wav")
    write_noise_clip(presplit_directory / "test" / "DE" / "b.wav")
    sets = prepare_corpus(
        "folders",
        corpus_directory,
        languages="de,fr",
        test_corpus="folders",
        test_corpus_dir=presplit_directory,
    ).sets
    assert sorted(utterance.language for utterance in sets.pop("sets")) == ["de"] * 5 + ["fr"] * 4 + ["it"]
    assert sets == main_sets
    write_noise_clip(tmp_path / "loose" / "a.wav")
    unlabeled = prepare_corpus(
        "folders", corpus_directory, test_corpus="folders", test_corpus_dir=tmp_path / "loose"
    )
    assert get_caveats(unlabeled)["no_labels"].set == "loose"
    write_noise_clip(tmp_path / "loose" / "de" / main_sets["train"][0].speaker / "a.wav")
    with pytest.raises(LidrecError, match="data/loose: 1 speakers are also in data/train"):
        prepare_corpus("folders", corpus_directory, test_corpus="folders", test_corpus_dir=tmp_path / "loose")


def test_auxiliary_sets_share_nothing_with_dev_and_test(presplit_directory, tmp_path):
    held_out = next((presplit_directory / "test").rglob("*.wav"))
    extra_paths = {
        name: write_noise_clip(tmp_path / "more" / f"{name}.wav") for name in ("good", "speaker", "mute")
    }
    extra_paths["copy"] = shutil.copy(held_out, tmp_path / "more" / "copy.wav")
    write_lines(
        tmp_path / "phones" / "en",
        {
            "wav.scp": [f"{name} {path}" for name, path in extra_paths.items()] + [f"same {held_out}"],
            "utt2spk": ["good s", "speaker dev-de0", "mute s", "copy s", "same s"],
            "text": ["good a word", "speaker b", "copy c", "same d"],
        },
    )
    prepared = prepare_corpus(
        "folders", presplit_directory, phone_corpus_dir=tmp_path / "phones", unlabelled_dir=tmp_path / "more"
    )
    assert [(utterance.id, utterance.language, utterance.text) for utterance in prepared.sets["phones"]] == [
        ("good", "en", "a word")
    ]
    assert [utterance.id for utterance in prepared.sets["unlabelled"]] == ["good", "mute", "speaker"]
    assert {utterance.utterance: utterance.reason.split()[1] for utterance in prepared.dropped} == {
        "speaker": "speaker",
        "copy": "audio",
        "same": "audio",
        "mute": "has",
    }
    with pytest.raises(LidrecError, match="also in data/phones"):
        validate_sets(prepared.sets | {"phones": prepared.sets["test"]}, ())


def test_stated_durations_are_replaced_by_measured_ones(corpus_directory, tmp_path):
    paths = dict(enumerate(sorted(corpus_directory.rglob("*.wav"))))
    tables = {
        "wav.scp": [f"u{index:02} {path}" for index, path in paths.items()],
        "utt2lang": [f"u{index:02} {path.parts[-3]}" for index, path in paths.items()],
        "utt2dur": [f"u{index:02} 0.4" for index in paths],
    }
    paths[7].unlink()
    prepared = prepare_corpus("kaldi", write_lines(tmp_path / "kaldi", tables))
    assert [utterance.duration for utterance in list_main_utterances(prepared)] == [0.5] * 23


def test_phone_corpus_loses_a_training_speaker_who_has_another_name(presplit_directory, tmp_path):
    paths = {name: write_noise_clip(tmp_path / "more" / f"{name}.wav") for name in ("kept", "sibling")}
    paths["copy"] = shutil.copy(next((presplit_directory / "train").rglob("*.wav")), tmp_path / "copy.wav")
    files = {
        "wav.scp": [f"{name} {path}" for name, path in paths.items()],
        "utt2spk": ["kept other", "sibling alias", "copy alias"],
        "text": [f"{name} word" for name in paths],
    }
    write_lines(tmp_path / "phones" / "en", files)
    prepared = prepare_corpus("folders", presplit_directory, phone_corpus_dir=tmp_path / "phones")
    assert [utterance.speaker for utterance in prepared.sets["phones"]] == ["other"]
    assert sorted(utterance.utterance for utterance in prepared.dropped) == ["copy", "sibling"]
