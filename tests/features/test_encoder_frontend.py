import tracemalloc

import numpy as np
import pytest

from lidrec.features.encoder_frontend import EncoderFrontend
from lidrec.features.frame_transforms import FrameTokenizer, FrameWhitening, LayerMixture
from lidrec.features.pretrained import load_pretrained_network
from lidrec.systems.embedding.frame_pairs import CovarianceExtractor
from lidrec.systems.embedding.pooling import PooledStatesExtractor
from lidrec.systems.serialization import load_component, save_component
from random_whisper import write_random_whisper
from speech_like import make_syllables


@pytest.fixture(scope="module")
def frontend(tmp_path_factory):
    network = load_pretrained_network(str(write_random_whisper(tmp_path_factory.mktemp("whisper"))))
    identity = FrameWhitening(np.eye(32, dtype=np.float32))
    tokenizer = FrameTokenizer(np.eye(4, 32, dtype=np.float32), 0.3, 3)
    return EncoderFrontend(network, 2, identity, LayerMixture((2,), identity, tokenizer))


def test_long_chunk_is_split_into_windows_whose_statistics_add_up(frontend):
    (tables,) = frontend.compute_tables([make_syllables(64.5, 16000)])
    assert set(tables) == set(frontend.table_names)
    assert len(tables["feats"]) == 3225
    assert tables["bigrams"].sum() == pytest.approx(3225 - 3 * 3)
    extractor = PooledStatesExtractor.from_network(frontend.network)
    vector = extractor.extract_vector(extractor.accumulate_statistics(tables["moments"]))
    expected = np.concatenate([tables["feats"].mean(axis=0), tables["feats"].std(axis=0)])
    np.testing.assert_allclose(vector[extractor.get_layer_columns(2)], expected, atol=1e-3)
    assert extractor.decoder_columns[-1] == len(vector) - 1


@pytest.mark.parametrize(
    "samples", [make_syllables(0.01, 16000), np.zeros(8000, np.float32)], ids=["10 ms", "zeros"]
)
def test_degenerate_chunk_has_finite_statistics(frontend, samples):
    (tables,) = frontend.compute_tables([samples])
    assert tables["bigrams"].sum() > 1
    assert all(len(table) and np.isfinite(table).all() for table in tables.values())


def test_tables_do_not_depend_on_level_or_dc_offset(frontend):
    samples = make_syllables(1, 16000)
    expected, actual = frontend.compute_tables([samples, 5 * samples + 0.1])
    np.testing.assert_allclose(actual["feats"], expected["feats"], atol=5e-3)


def test_bigram_counts_are_ordered_pairs_at_lag():
    tokens = np.tile(np.repeat([0, 1, 2], 2), 10)
    frames = np.eye(3, dtype=np.float32)[tokens]
    tokenizer = FrameTokenizer(np.eye(3), posterior_scale=20, bigram_lag=2)
    counts = tokenizer.count_bigrams(frames).reshape(3, 3)
    np.testing.assert_allclose(counts, [[0, 20, 0], [0, 0, 20], [18, 0, 0]], atol=1e-6)


def test_covariance_vector_holds_correlations_of_frames(frontend):
    (tables,) = frontend.compute_tables([make_syllables(2, 16000)])
    extractor = CovarianceExtractor()
    vector = extractor.extract_vector(extractor.accumulate_statistics(tables["covariance"]))
    correlations = np.corrcoef(tables["feats"].T)[np.triu_indices(32, 1)]
    np.testing.assert_allclose(vector, correlations / np.linalg.norm(correlations), atol=1e-3)


def test_reading_stored_frames_does_not_load_weights(tmp_path):
    """Most steps load the front end only for `compute_frames`, in jobs of 2 GB."""
    network = load_pretrained_network(str(write_random_whisper(tmp_path / "whisper", 384, layer_count=1)))
    save_component(EncoderFrontend(network, 1, FrameWhitening(np.eye(384, 8))), tmp_path / "frontend")
    tracemalloc.start()
    try:
        load_component(tmp_path / "frontend").compute_frames(np.ones((10, 8)), np.ones(10, bool))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.1 * sum(array.nbytes for array in network.weights.values())
