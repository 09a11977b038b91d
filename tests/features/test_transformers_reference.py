"""The networks against transformers' own models."""

import pickle

import numpy as np
import pytest

from lidrec.features.encoder_network import EmulatedPadding
from lidrec.features.operators import CpuOperators
from lidrec.features.pretrained import load_pretrained_network
from lidrec.features.pytorch import TorchOperators
from lidrec.features.whisper import compute_log_mel, compute_mel_filters
from lidrec.systems.serialization import load_component, save_component
from random_whisper import FIRST_LANGUAGE_TOKEN, LANGUAGES, START_TOKEN, write_random_whisper
from speech_like import make_syllables

pytestmark = pytest.mark.xdist_group("pytorch")

SAMPLES = make_syllables(2, 16000)
SIZES = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48, "num_hidden_layers": 3}
CONVOLUTIONS = {"conv_dim": [16] * 7}
STABLE_NORM = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}


@pytest.fixture(scope="module", autouse=True)
def import_encoder_extra():
    """Every worker would import these during collection, which also resolves lazy imports."""
    global torch, transformers
    torch = pytest.importorskip("torch", reason="the encoder extra is not installed")
    transformers = pytest.importorskip("transformers", reason="the encoder extra is not installed")


def standardize_states(batch):
    return torch.nn.functional.layer_norm(batch[0], batch.shape[-1:]).numpy()


@pytest.fixture(scope="module")
def whisper_dir(tmp_path_factory):
    return write_random_whisper(tmp_path_factory.mktemp("whisper"), dtype=np.float32)


@pytest.mark.parametrize("bin_count", [80, 128])
def test_log_mel_matches_transformers(bin_count):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bin_count)
    expected = extractor(SAMPLES, sampling_rate=16000, padding=False).input_features[0].T
    np.testing.assert_allclose(compute_log_mel(SAMPLES, compute_mel_filters(bin_count)), expected, atol=2e-4)


def test_emulated_padding_is_equal_in_pytorch_and_numpy(whisper_dir):
    network = load_pretrained_network(str(whisper_dir))
    log_mel = compute_log_mel(make_syllables(3, 16000), network.weights["mel_filters"])
    expected, actual = (
        network.create_forward_pass(operators)(log_mel, EmulatedPadding(25, 100)).decoder_state
        for operators in (CpuOperators(allow_int16=False), TorchOperators("cpu"))
    )
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("runtime", ["float32", "int16", "torch cpu", "torch cuda"])
def test_whisper_matches_transformers(whisper_dir, runtime):
    if runtime == "torch cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    network = load_pretrained_network(str(whisper_dir))
    log_mel = compute_log_mel(make_syllables(30, 16000), network.weights["mel_filters"])
    if runtime.startswith("torch"):
        operators = TorchOperators(runtime.removeprefix("torch "))
    else:
        operators = CpuOperators(allow_int16=runtime == "int16")
    states = network.create_forward_pass(operators)(log_mel)

    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_dir)
    with torch.no_grad():
        inputs = {"input_features": torch.from_numpy(log_mel.T[None]), "output_hidden_states": True}
        expected = model(decoder_input_ids=torch.tensor([[START_TOKEN]]), **inputs)
    tolerance = 5e-3 if runtime == "int16" else 2e-4
    expected_logits = expected.logits[0, 0, FIRST_LANGUAGE_TOKEN:][: len(LANGUAGES)]
    np.testing.assert_allclose(
        states.layers[1], standardize_states(expected.encoder_hidden_states[2]), atol=tolerance
    )
    np.testing.assert_allclose(
        network.language_embeddings @ states.decoder_state, expected_logits, atol=tolerance
    )


@pytest.mark.parametrize("weight_format", ["bfloat16", "pickle"])
def test_whisper_in_other_weight_formats(whisper_dir, tmp_path, weight_format):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_dir)
    if weight_format == "bfloat16":
        model.bfloat16().save_pretrained(tmp_path)
    else:
        model.config.save_pretrained(tmp_path)
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    actual, expected = (
        load_pretrained_network(str(path)).compute_states(SAMPLES) for path in (tmp_path, whisper_dir)
    )
    np.testing.assert_allclose(actual.decoder_state, expected.decoder_state, atol=0.03)


@pytest.mark.parametrize(
    ("model_type", "settings", "normalize_input"),
    [
        ("wav2vec2", CONVOLUTIONS, True),
        ("wav2vec2", CONVOLUTIONS | STABLE_NORM, True),
        ("hubert", CONVOLUTIONS, False),
        ("hubert", CONVOLUTIONS | STABLE_NORM, True),
        ("wavlm", CONVOLUTIONS, False),
        ("wavlm", CONVOLUTIONS | STABLE_NORM, True),
        ("wav2vec2-bert", {"position_embeddings_type": "relative_key"}, True),
        ("wav2vec2-bert", {"position_embeddings_type": "relative"}, True),
        ("wav2vec2-bert", {"position_embeddings_type": "rotary"}, True),
    ],
)
def test_truncated_wav2vec2_family_matches_transformers(tmp_path, model_type, settings, normalize_input):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **settings, vocab_size=32)
    model = transformers.AutoModelForCTC.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("encoder.layer_norm.weight"):
            torch.nn.init.normal_(parameter)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize_input)
    if model_type == "wav2vec2-bert":
        extractor = transformers.SeamlessM4TFeatureExtractor()
    model.save_pretrained(tmp_path / "checkpoint")
    extractor.save_pretrained(tmp_path / "checkpoint")
    with torch.no_grad():
        inputs = extractor(SAMPLES, sampling_rate=16000, return_tensors="pt")
        expected = model(**inputs, output_hidden_states=True).hidden_states[2]

    save_component(
        load_pretrained_network(str(tmp_path / "checkpoint")).truncate_layers(2), tmp_path / "component"
    )
    assert str(tmp_path) not in (tmp_path / "component" / "part.json").read_text()
    network = load_component(tmp_path / "component")
    states = network.compute_states(SAMPLES)
    assert len(states.layers) == 2
    np.testing.assert_allclose(states.layers[1], standardize_states(expected), atol=2e-3)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(network)).compute_states(SAMPLES).layers, states.layers
    )


def test_encoder_leaves_pytorch_global_state_unchanged(tmp_path):
    config = transformers.Wav2Vec2Config(**SIZES, **CONVOLUTIONS)
    transformers.Wav2Vec2Model(config).save_pretrained(tmp_path)

    def get_global_state():
        return (
            torch.get_num_threads(),
            torch.backends.cudnn.allow_tf32,
            torch.is_grad_enabled(),
            transformers.logging.get_verbosity(),
            transformers.logging.is_progress_bar_enabled(),
        )

    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        expected = get_global_state()
        load_pretrained_network(str(tmp_path)).compute_states(SAMPLES)
        assert get_global_state() == expected
    finally:
        torch.set_num_threads(original_thread_count)
