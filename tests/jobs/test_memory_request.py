"""Memory requests that grow with the corpus."""

import pytest

from lidrec.config.recipe import RecipeConfig
from lidrec.config.segmentation import AugmentConfig, SegmentsConfig
from lidrec.errors import LidrecError
from lidrec.jobs.memory_request import CorpusSize, compute_memory_request

LARGE_CORPUS = CorpusSize(segment_count=2_500_000, trial_count=40_000_000)


@pytest.mark.parametrize(
    ("options", "size", "expected"),
    [
        ({}, CorpusSize(), "2G"),
        ({"mem": "100M", "mem-per-trial": "400"}, CorpusSize(100_000, 1_000_000), "100M"),
        ({}, LARGE_CORPUS, "7G"),
        ({"mem": "512M"}, LARGE_CORPUS, "6G"),
        ({"mem": "4G", "mem-per-trial": "100"}, LARGE_CORPUS, "13G"),
    ],
)
def test_request_grows_only_for_large_corpora(options, size, expected):
    assert compute_memory_request(options, size) == expected


@pytest.mark.parametrize(("name", "value"), [("mem", "much"), ("mem-per-trial", "1k")])
def test_malformed_amount_is_rejected(name, value):
    with pytest.raises(LidrecError, match=f"--{name} {value}: give"):
        compute_memory_request({name: value}, LARGE_CORPUS)


def test_corpus_size_counts_chunks_copies_and_the_telephone_set(tmp_path):
    config = RecipeConfig(
        augment=AugmentConfig(copies=2), segments=SegmentsConfig(chunk_seconds=(10,)), telephone_test=True
    )
    assert CorpusSize.read(config, tmp_path) == (0, 0)
    for set_name, count in (("train", 6), ("dev", 2), ("test", 4)):
        (tmp_path / set_name).mkdir()
        (tmp_path / set_name / "utt2dur").write_text("".join(f"u{index} 50\n" for index in range(count)))
        (tmp_path / set_name / "utt2lang").write_text("".join(f"u{n} l{n % 3}\n" for n in range(count)))
    assert CorpusSize.read(config, tmp_path) == (3 * 5 * 6 + 2 + 2 * 4, 2 * 4 * 3)
