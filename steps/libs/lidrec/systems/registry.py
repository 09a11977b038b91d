"""The systems that `--systems` selects, and the names under which models store their components.

A system is one package and one entry of SYSTEM_SPECS; run.sh calls its steps. The entry supplies the choice
of `--systems`, the system's options, the packages that run.sh installs and the disk estimate.

run.sh reads this module before any dependency is installed, so it refers to classes as `module:Class`. Only
the config modules are imported then: they and their packages' `__init__.py` use the standard library alone.
A component's name never changes; its reference follows the class when that moves.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

lazy from lidrec.config.acoustic import compute_default_gaussian_count
lazy from lidrec.systems.embedding.config import PretrainedConfig, needs_pytorch
lazy from lidrec.systems.pprlm.config import PhonesConfig, PprlmConfig

if TYPE_CHECKING:
    from lidrec.config.recipe import RecipeConfig


@dataclass(frozen=True)
class DiskUsage:
    """The size of one output with the default options. Systems that share an output share this object.

    Attributes:
        name: what is written.
        stage: the stage of run.sh that writes it.
        megabytes_per_hour: per hour of audio, augmented copies included.
        kilobytes_per_segment: per training chunk, augmented copy, and dev or test segment.
        kilobytes_per_supervector: per segment of the longest duration level, and long dev or test segment.
        fixed_megabytes: independent of the amount of data.
        extra_set: a set whose hours count besides those of train, dev and the test sets.
        get_scale: a factor for the whole size, given the config and the hours of training speech.
        get_max_copy_count: how many of train's perturbed copies it covers; None: all.
    """

    name: str
    stage: int
    megabytes_per_hour: float = 0
    kilobytes_per_segment: float = 0
    kilobytes_per_supervector: float = 0
    fixed_megabytes: float = 0
    extra_set: str = ""
    get_scale: Callable[[RecipeConfig, float], float] | None = None
    get_max_copy_count: Callable[[RecipeConfig], int] | None = None


@dataclass(frozen=True)
class SystemSpec:
    """A system's entry in the registry.

    Attributes:
        name: its name in `--systems`.
        description: one line for `./run.sh --help`.
        is_default: whether it runs when `--systems` is not given.
        config_classes: frozen dataclasses of `option` fields, by the prefix of their flags. A step lists the
            prefix in its SETTINGS, and reads the values with `job.settings.get_group(ConfigClass)`.
        required_systems: the systems whose output it reads, which `--systems` must include too.
        extras: the optional dependency groups of pyproject.toml that it needs.
        extras_condition: whether the options make `extras` necessary; None: always.
        disk_usage: its large outputs.
        components: the classes that its models store, by their registered names.
    """

    name: str
    description: str
    is_default: bool = False
    config_classes: Mapping[str, str] = field(default_factory=dict)
    required_systems: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    extras_condition: Callable[[RecipeConfig], bool] | None = None
    disk_usage: tuple[DiskUsage, ...] = ()
    components: Mapping[str, str] = field(default_factory=dict)


def _get_ubm_scale(config: RecipeConfig, speech_hours: float) -> float:
    """Return the size of the UBM, relative to 256 Gaussians."""
    return (config.ubm.num_gauss or compute_default_gaussian_count(256, max(speech_hours, 0.01))) / 256


def _get_recognizer_count(config: RecipeConfig, speech_hours: float) -> float:
    phones_config = config.get_group(PhonesConfig)
    return phones_config.num_recognisers + phones_config.triphones


def _get_bottleneck_scale(config: RecipeConfig, speech_hours: float) -> float:
    has_phone_dnn = bool(config.phone_corpus_dir) and config.get_group(PhonesConfig).net
    return 1 if has_phone_dnn and config.get_group(PprlmConfig).bottleneck_svm else 0


def _get_encoded_copy_count(config: RecipeConfig) -> int:
    return config.get_group(PretrainedConfig).copies


_create_encoder_usage = partial(DiskUsage, stage=9, get_max_copy_count=_get_encoded_copy_count)
_MFCC_FEATURES = DiskUsage("MFCC features", stage=1, megabytes_per_hour=14, extra_set="unlabelled")
_FRAME_POSTERIORS = DiskUsage("frame posteriors", stage=3, megabytes_per_hour=46)

SYSTEM_SPECS = (
    SystemSpec(
        name="gmm_svm",
        description="SVMs on GMM supervectors, with sample and feature selection",
        is_default=True,
        config_classes={"svm": "lidrec.systems.gmm_svm.config:SvmConfig"},
        disk_usage=(
            _MFCC_FEATURES,
            _FRAME_POSTERIORS,
            DiskUsage("supervectors", stage=3, kilobytes_per_supervector=148, get_scale=_get_ubm_scale),
        ),
    ),
    SystemSpec(
        name="ivector",
        description="a classifier on i-vectors",
        is_default=True,
        config_classes={"ivector": "lidrec.systems.ivector.config:IvectorConfig"},
        disk_usage=(
            _MFCC_FEATURES,
            _FRAME_POSTERIORS,
            DiskUsage("i-vectors", stage=5, kilobytes_per_segment=1.8),
            DiskUsage(
                "i-vector extractor and its exported copy",
                stage=5,
                fixed_megabytes=60,
                get_scale=_get_ubm_scale,
            ),
        ),
        components={
            "ivector_extractor": "lidrec.systems.ivector.total_variability:IvectorExtractor",
        },
    ),
    SystemSpec(
        name="pprlm",
        description="parallel phone recognition followed by language modeling",
        is_default=True,
        config_classes={
            "phones": "lidrec.systems.pprlm.config:PhonesConfig",
            "pprlm": "lidrec.systems.pprlm.config:PprlmConfig",
        },
        disk_usage=(
            DiskUsage("PLP features", stage=1, megabytes_per_hour=18, extra_set="phones"),
            DiskUsage("lattices", stage=7, megabytes_per_hour=6, get_scale=_get_recognizer_count),
            DiskUsage(
                "n-gram counts and models",
                stage=8,
                megabytes_per_hour=3.5,
                fixed_megabytes=5,
                get_scale=_get_recognizer_count,
            ),
            DiskUsage(
                "bottleneck system",
                stage=8,
                megabytes_per_hour=24,
                kilobytes_per_supervector=82,
                extra_set="unlabelled",
                get_scale=_get_bottleneck_scale,
            ),
        ),
        components={
            "gmm_acoustic_model": "lidrec.phone_recognition.acoustic_model:GmmAcousticModel",
            "phone_dnn": "lidrec.phone_recognition.dnn:PhoneDnn",
            "ngram_set": "lidrec.phone_recognition.ngram:NgramSet",
            "phone_recognizer": "lidrec.phone_recognition.recognizer:PhoneRecognizer",
            "ngram_counter": "lidrec.systems.pprlm.extractor:NgramCounter",
            "pprlm_extractor": "lidrec.systems.pprlm.extractor:PprlmExtractor",
            "parallel_recognizers": "lidrec.systems.pprlm.extractor:ParallelRecognizers",
            "score_sum_backend": "lidrec.systems.pprlm.extractor:ScoreSumBackend",
            "ngram_vectorizer": "lidrec.systems.pprlm.extractor:NgramVectorizer",
            "bottleneck_frontend": "lidrec.systems.pprlm.bottleneck:BottleneckFrontend",
        },
    ),
    SystemSpec(
        name="encoder",
        description="systems on a pretrained speech encoder (--encoder), which is downloaded",
        config_classes={"pretrained": "lidrec.systems.embedding.config:PretrainedConfig"},
        extras=("encoder",),
        extras_condition=lambda config: needs_pytorch(config.encoder, config.cluster.gpu),
        disk_usage=(
            _create_encoder_usage("encoder frames and posteriors", megabytes_per_hour=100),
            _create_encoder_usage("pooled states", kilobytes_per_segment=170),
            _create_encoder_usage("bigrams and covariances", kilobytes_per_segment=98),
            _create_encoder_usage(
                "encoder supervectors", kilobytes_per_supervector=66, get_scale=_get_ubm_scale
            ),
            DiskUsage("encoder weights", stage=9, fixed_megabytes=400),
        ),
        components={
            "emulated_padding": "lidrec.features.encoder_network:EmulatedPadding",
            "encoder_frontend": "lidrec.features.encoder_frontend:EncoderFrontend",
            "frame_whitening": "lidrec.features.frame_transforms:FrameWhitening",
            "frame_tokenizer": "lidrec.features.frame_transforms:FrameTokenizer",
            "layer_mixture": "lidrec.features.frame_transforms:LayerMixture",
            "bigram_extractor": "lidrec.systems.embedding.frame_pairs:BigramExtractor",
            "covariance_extractor": "lidrec.systems.embedding.frame_pairs:CovarianceExtractor",
            "wav2vec2": "lidrec.features.wav2vec2:Wav2Vec2Network",
            "whisper": "lidrec.features.whisper:WhisperNetwork",
            "whisper_language_classifier": (
                "lidrec.systems.embedding.whisper_languages:WhisperLanguageClassifier"
            ),
            "pooled_states_extractor": "lidrec.systems.embedding.pooling:PooledStatesExtractor",
        },
    ),
    SystemSpec(
        name="xvector",
        description="a TDNN that is trained on filterbanks, with PyTorch",
        config_classes={"xvector": "lidrec.systems.xvector.config:XvectorConfig"},
        extras=("xvector",),
        disk_usage=(
            DiskUsage("filterbanks and x-vectors", stage=9, megabytes_per_hour=46, fixed_megabytes=10),
        ),
        components={
            "filterbank_frontend": "lidrec.systems.xvector.frontend:FilterbankFrontend",
            "affine_layer": "lidrec.systems.xvector.extractor:AffineLayer",
            "tdnn_layer": "lidrec.systems.xvector.extractor:TdnnLayer",
            "residual_block": "lidrec.systems.xvector.extractor:ResidualBlock",
            "xvector_extractor": "lidrec.systems.xvector.extractor:XvectorExtractor",
        },
    ),
    SystemSpec(
        name="encoder_xvector",
        description="the same TDNN on the frames of the encoder system",
        required_systems=("encoder",),
        extras=("xvector",),
    ),
)

_SHARED_COMPONENTS = {
    "posterior_estimator": "lidrec.gmm.posteriors:PosteriorEstimator",
    "diag_gmm": "lidrec.gmm.diag_gmm:DiagGmm",
    "ubm": "lidrec.gmm.ubm:Ubm",
    "supervector_extractor": "lidrec.gmm.supervector:SupervectorExtractor",
    "ubm_extractor": "lidrec.gmm.ubm:UbmExtractor",
    "language_hmm": "lidrec.calibration.language_hmm:LanguageHmm",
    "linear_fusion": "lidrec.classifiers.linear_fusion:LinearFusion",
    "gaussian_backend": "lidrec.classifiers.gaussian:GaussianBackend",
    "linear_svm": "lidrec.classifiers.linear_svm:LinearSvm",
    "mlp": "lidrec.classifiers.mlp:Mlp",
    "out_of_set_detector": "lidrec.calibration.out_of_set:OutOfSetDetector",
    "pairwise_svm": "lidrec.classifiers.pairwise_svm:PairwiseSvm",
    "input_scaler": "lidrec.classifiers.preprocessing:InputScaler",
    "energy_vad": "lidrec.features.energy_vad:EnergyVad",
    "neural_vad": "lidrec.features.neural_vad:NeuralVad",
    "silero_network": "lidrec.features.silero_network:SileroNetwork",
    "cepstral_frontend": "lidrec.features.cepstral_frontend:CepstralFrontend",
    "external_frontend": "lidrec.systems.external.frontend:ExternalFrontend",
    "calibrated_system": "lidrec.calibration.calibrated_system:CalibratedSystem",
    "column_subset_backend": "lidrec.classifiers.scorer:ColumnSubsetBackend",
    "duration_scorer": "lidrec.classifiers.scorer:DurationScorer",
}

SYSTEM_NAMES = tuple(spec.name for spec in SYSTEM_SPECS)
COMPONENT_CLASSES = _SHARED_COMPONENTS | {**spec.components for spec in SYSTEM_SPECS}


def select_system_specs(names: Iterable[str]) -> list[SystemSpec]:
    """Return the entries of the systems `names`, in the registry's order."""
    selected_names = set(names)
    return [spec for spec in SYSTEM_SPECS if spec.name in selected_names]


def list_required_extras(config: RecipeConfig) -> list[str]:
    """Return the optional dependency groups that the systems in `config` need."""
    specs = [
        spec
        for spec in select_system_specs(config.systems)
        if spec.extras_condition is None or spec.extras_condition(config)
    ]
    return sorted({*spec.extras for spec in specs})
