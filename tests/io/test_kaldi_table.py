"""Kaldi archives and scp files, checked against Kaldi's own programs."""

import gzip
import io
import struct
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from lidrec.errors import LidrecError
from lidrec.io.kaldi_table import ArkWriter, ScpReader, read_matrices, read_vectors

KEYS = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=8)


def write_archive(path, table):
    path.parent.mkdir(exist_ok=True)
    with ArkWriter(path) as writer:
        for key, array in table.items():
            writer.write(key, array)
    return path


def assert_tables_close(actual, expected, **tolerance):
    actual = dict(actual)
    assert list(actual) == list(expected)
    for key, array in expected.items():
        assert actual[key].shape == array.shape
        np.testing.assert_allclose(actual[key], array, **{"rtol": 0, **tolerance})


def parse_text_archive(text):
    """Parse Kaldi's text format without the code under test."""
    blocks = (block.split("[") for block in text.decode().split("]")[:-1])
    return {key.strip(): np.loadtxt(io.StringIO(body), ndmin=2) for key, body in blocks}


@pytest.fixture
def features():
    rng = np.random.default_rng(0)
    return {f"üñí_{rows}": rng.normal(3, 10, (rows, 5)).astype(np.float32) for rows in (1, 3, 8, 9, 200)}


@pytest.mark.parametrize("dimension_count", [1, 2])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_round_trip(tmp_path_factory, dimension_count, data):
    shapes = arrays.array_shapes(min_dims=dimension_count, max_dims=dimension_count, min_side=0, max_side=4)
    table = data.draw(st.dictionaries(KEYS, arrays.arrays(st.sampled_from(["f4", "f8"]), shapes), max_size=4))
    ark = write_archive(
        tmp_path_factory.getbasetemp() / "a 'b':1" / "t.1.ark", {k: v.T.copy().T for k, v in table.items()}
    )
    read_table, scp = read_vectors if dimension_count == 1 else read_matrices, ark.with_suffix(".scp")
    for rspecifier in (ark, scp, f"ark:{ark}", f"scp,s,cs:{scp}"):
        actual = [(key, array.dtype, array.shape, array.tobytes()) for key, array in read_table(rspecifier)]
        assert actual == [(key, array.dtype, array.shape, array.tobytes()) for key, array in table.items()]


def test_random_access_from_threads(tmp_path, features):
    table = ScpReader(write_archive(tmp_path / "f.ark", features).with_suffix(".scp"))
    keys = list(table) * 50
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(table.read_matrix, keys))
    assert all(np.array_equal(array, features[key]) for key, array in zip(keys, actual, strict=True))
    assert actual[0].flags.writeable and actual[0].flags.aligned
    with pytest.raises(LidrecError, match=r"f\.scp, key absent: no such key"):
        table.read_matrix("absent")


def test_raw_objects_and_invalid_keys(tmp_path):
    with ArkWriter(tmp_path / "a.ark") as writer:
        writer.write_raw("a", b"\0Bone")
        writer.write_raw("b", b"\0Btwo")
        for key in ("", "two words", "a"):
            with pytest.raises(LidrecError, match="cannot use the key"):
                writer.write_raw(key, b"\0B")
    with ScpReader(tmp_path / "a.scp").open_entry("b") as file:
        assert file.read() == b"\0Btwo"


def test_kaldi_reads_written_archives(kaldi, tmp_path, features):
    for dtype in (np.float32, np.float64):
        ark = write_archive(
            tmp_path / "a b" / "f.ark", {key: array.astype(dtype) for key, array in features.items()}
        )
        for rspecifier in (f"ark:{ark}", f"scp:{ark.with_suffix('.scp')}"):
            assert_tables_close(
                parse_text_archive(kaldi("copy-feats", rspecifier, "ark,t:-")), features, rtol=1e-6
            )
        ark = write_archive(
            tmp_path / "v.ark", {key: array[0].astype(dtype) for key, array in features.items()}
        )
        expected = {key: array[:1] for key, array in features.items()}
        assert_tables_close(
            parse_text_archive(kaldi("copy-vector", f"ark:{ark}", "ark,t:-")), expected, rtol=1e-6
        )


@pytest.mark.parametrize(
    ("method", "token"), [(1, b"CM2"), (2, b"CM "), (3, b"CM2"), (5, b"CM3"), (7, b"CM3")]
)
def test_compressed_matrices_have_the_values_that_kaldi_prints(kaldi, tmp_path, features, method, token):
    ark, scp = tmp_path / "c.ark", tmp_path / "c.scp"
    source = write_archive(tmp_path / "f.ark", features | {"flat": np.ones((20, 2), np.float32)})
    kaldi(
        "copy-feats",
        "--compress=true",
        f"--compression-method={method}",
        f"ark:{source}",
        f"ark,scp:{ark},{scp}",
    )
    assert b"\0B" + token in ark.read_bytes()
    for rspecifier in (ark, scp):
        assert_tables_close(
            read_matrices(rspecifier),
            parse_text_archive(kaldi("copy-feats", f"ark:{ark}", "ark,t:-")),
            atol=2e-5,
        )


def test_kaldi_reads_compressed_matrices_within_one_code(kaldi, tmp_path, features):
    features["constant"] = np.ones((20, 2), np.float32)
    ark = tmp_path / "c.ark"
    with ArkWriter(ark) as writer:
        for key, matrix in features.items():
            writer.write(key, matrix, compress=True)
    tolerance = max(np.ptp(matrix) for matrix in features.values()) / 2**16
    assert_tables_close(read_matrices(ark), features, atol=tolerance)
    printed = parse_text_archive(kaldi("copy-feats", f"ark:{ark}", "ark,t:-"))
    assert_tables_close(read_matrices(ark), printed, atol=tolerance)
    assert ark.read_bytes().count(b"\0BCM2 ") == len(features)


def test_text_tables_as_kaldi_writes_them(kaldi, tmp_path, features):
    ark, scp = tmp_path / "t.ark", tmp_path / "t.scp"
    features["empty"] = np.empty((0, 0), np.float32)
    kaldi("copy-feats", f"ark:{write_archive(tmp_path / 'f.ark', features)}", f"ark,t,scp:{ark},{scp}")
    assert_tables_close(read_matrices(f"ark,t:{ark}"), features, rtol=1e-6)
    assert_tables_close(read_matrices(scp), features, rtol=1e-6)
    vectors = {"a": np.array([1.5, -np.inf, 2e-30], np.float32), "b": np.empty(0, np.float32)}
    kaldi("copy-vector", f"ark:{write_archive(tmp_path / 'v.ark', vectors)}", f"ark,t:{ark}")
    assert_tables_close(read_vectors(ark), vectors, rtol=1e-6)


def test_hand_edited_text_tables(tmp_path):
    (path := tmp_path / "t.ark").write_bytes(
        b"\xef\xbb\xbfa [\r\n1 2 ]\r\n\r\nb\t[1 2\r\n 3 4] \r\nc [\n5 6\n]"
    )
    assert_tables_close(
        read_matrices(path),
        {"a": np.array([[1, 2]]), "b": np.array([[1, 2], [3, 4]]), "c": np.array([[5, 6]])},
    )


@pytest.mark.parametrize("compress", ["false", "true"])
def test_ranges_include_both_ends_as_in_kaldi(kaldi, tmp_path, features, compress):
    ark, scp = tmp_path / "c.ark", tmp_path / "c.scp"
    kaldi(
        "copy-feats",
        f"--compress={compress}",
        f"ark:{write_archive(tmp_path / 'f.ark', features)}",
        f"ark,scp:{ark},{scp}",
    )
    location = ScpReader(scp)["üñí_200"]
    ranges = ["0:0", "10:19", "10:19,1:3", ":,4:4", "190:201", "0:199,:"]
    scp.write_text("".join(f"k{i} {location}[{text}]\n" for i, text in enumerate(ranges)))
    assert_tables_close(
        read_matrices(scp), parse_text_archive(kaldi("copy-feats", f"scp:{scp}", "ark,t:-")), atol=2e-5
    )
    for text in ("5:4", "0:203", "200:201", "0:1,0:5", "0:1,0:1,0:1", "3"):
        scp.write_text(f"k {location}[{text}]\n")
        with pytest.raises(LidrecError, match="key k: .*range"):
            list(read_matrices(scp))


def test_pipes_gzip_and_standard_input(tmp_path, features, monkeypatch):
    ark = write_archive(tmp_path / "f.ark", features)
    (tmp_path / "f.ark.gz").write_bytes(gzip.compress(ark.read_bytes()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ark.read_bytes())))
    for rspecifier in (f"ark:cat {ark} |", f"scp:cat {tmp_path}/f.scp|", tmp_path / "f.ark.gz", "ark:-"):
        assert_tables_close(read_matrices(rspecifier), features)


@pytest.mark.parametrize("command", ["cat {}; exit 2", "head -c 100 {}; exit 2", "(cat {}; exit 2) | cat"])
def test_a_failed_pipe_is_an_error(tmp_path, features, command):
    with pytest.raises(LidrecError, match="failed with exit status 2"):
        list(read_matrices(f"ark:{command.format(write_archive(tmp_path / 'f.ark', features))} |"))


@pytest.mark.parametrize("array", [np.ones(3, np.float32), np.ones((2, 2))])
def test_a_truncated_archive_names_file_and_key(tmp_path, array):
    ark = write_archive(tmp_path / "cut.ark", {"first": array, "k": array})
    data, read_table = ark.read_bytes(), read_vectors if array.ndim == 1 else read_matrices
    for size in range(data.index(b"k \0B") + 1, len(data)):
        ark.write_bytes(data[:size])
        for rspecifier in (ark, ark.with_suffix(".scp")):
            with pytest.raises(LidrecError, match=r"cut\.ark.*, key k: "):
                list(read_table(rspecifier))


def test_vectors_given_as_features_name_file_and_key(tmp_path, features):
    write_archive(tmp_path / "vad.ark", {"utt": np.ones(9, np.float32)})
    with pytest.raises(LidrecError, match=r"vad\.scp\), key utt: it is a vector, where a matrix is needed"):
        list(read_matrices(tmp_path / "vad.scp"))
    with pytest.raises(LidrecError, match="it is a matrix, where a vector is needed"):
        list(read_vectors(write_archive(tmp_path / "f.ark", features)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "limit is 2 GiB"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, 5), "claims -1 x 5"),
        (b"\0BFM " + struct.pack("<bibi", 4, 20000, 4, 20000), "truncated"),
        (b"\0BFM " + struct.pack("<bibi", 8, 1, 4, 1), "corrupt"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, 2**30, 2**30), "limit is 2 GiB"),
        (b"\0B\4\1\0\0\0", "not a matrix or vector"),
        (b"[\n1 2\n3 ]\n", "rows differ"),
        (b"[\n1 2\n", "truncated"),
        (b"hello world\n", "not a matrix or vector"),
    ],
)
def test_corrupt_headers_are_rejected_in_bounded_memory(tmp_path, body, message):
    (path := tmp_path / "bad.ark").write_bytes(b"k " + body)
    tracemalloc.start()
    with pytest.raises(LidrecError, match=f"key k: .*{message}"):
        list(read_matrices(path))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4e7


def test_missing_files_and_invalid_specifiers(tmp_path):
    (tmp_path / "f.scp").write_text("k gone.ark:5\n")
    cases = {
        tmp_path / "f.scp": "gone.ark: No such file",
        "ark,scp:a,b": "not a table",
        "ark:": "not a table",
    }
    for rspecifier, message in cases.items():
        with pytest.raises(LidrecError, match=message):
            list(read_matrices(rspecifier))
