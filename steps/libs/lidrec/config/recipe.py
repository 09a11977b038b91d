"""The options of an experiment: the top-level ones, and a dataclass for each group."""

import pkgutil
import re
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import PurePath
from typing import cast

from lidrec.config.acoustic import SupervectorConfig, UbmConfig
from lidrec.config.cluster import ClusterConfig
from lidrec.config.corpus import DataConfig, DemoConfig
from lidrec.config.external import ExternalConfig
from lidrec.config.features import MfccConfig, PlpConfig, VadConfig
from lidrec.config.options import option
from lidrec.config.scoring import ScoringConfig
from lidrec.config.segmentation import AugmentConfig, SegmentsConfig
from lidrec.config.validation import ValidationConfig
from lidrec.errors import LidrecError
from lidrec.systems.registry import SYSTEM_NAMES, SYSTEM_SPECS, select_system_specs

_DEFAULT_SYSTEMS = tuple(spec.name for spec in SYSTEM_SPECS if spec.is_default)
_TARGET_AUGMENTED_HOURS = 8  # perturbed copies fill the training set up to this much speech
_MAX_AUTOMATIC_COPY_COUNT = 3
_RESERVED_SET_NAMES = ("train", "dev", "test", "phones", "unlabelled", "telephone")


def _declare_group[Group](group_class: type[Group], title: str) -> Group:
    """Declare a field as a group of options. `title` heads its section of `--help`."""
    return field(default_factory=group_class, metadata={"title": title})


def _add_system_groups[Config](config_class: type[Config]) -> type[Config]:
    """Declare a field of `config_class` for each option group in the registry, before `dataclass` runs."""
    annotations = dict(config_class.__annotations__)
    for spec in SYSTEM_SPECS:
        for name, reference in spec.config_classes.items():
            if name in annotations:
                raise ValueError(f"The system {spec.name} redefines the option or group {name!r}.")
            annotations[name] = pkgutil.resolve_name(reference)
            setattr(config_class, name, _declare_group(annotations[name], f"the {spec.name} system"))
    config_class.__annotations__ = annotations
    return config_class


@dataclass(frozen=True)
@_add_system_groups
class RecipeConfig:
    """The options of an experiment. `get_group` returns those of a system in the registry."""

    corpus: tuple[str, ...] = option(
        ("demo",), "the corpus layout: NAME of a local/prepare_NAME.py; may be repeated", repeat=True
    )
    corpus_dir: tuple[str, ...] = option(
        (), "the corpus's directory or table; repeat it to train on several corpora", path=True, repeat=True
    )
    languages: tuple[str, ...] = option((), "the languages to use; empty: all")
    target_languages: tuple[str, ...] = option((), "the languages to detect; empty: all in the training set")
    systems: tuple[str, ...] = option(_DEFAULT_SYSTEMS, "the systems to train", choices=SYSTEM_NAMES)
    encoder: str = option("openai/whisper-small", "pretrained encoder: a Hugging Face name or a directory")
    phone_corpus_dir: str = option("", "transcribed speech, in Common Voice or Kaldi layout", path=True)
    unlabelled_dir: str = option("", "a directory of unlabeled audio for the UBM", path=True)
    test_corpus: tuple[str, ...] = option((), "layout of a further test set; may be repeated", repeat=True)
    test_corpus_dir: tuple[str, ...] = option(
        (), "the directory or table of that test set", path=True, repeat=True
    )
    feats: tuple[str, ...] = option(
        (),
        "a feats.scp, keyed by utterance, for the systems NAME_gmm_svm and NAME_ivector; may be repeated",
        path=True,
        named=True,
        repeat=True,
    )
    embeddings: tuple[str, ...] = option(
        (),
        "an scp file of utterance vectors, for the system NAME; may be repeated",
        path=True,
        named=True,
        repeat=True,
    )
    telephone_test: bool = option(False, "also score the test set through a simulated telephone channel")
    seed: int = option(0, "the random seed", low=0, high=2**31)
    nj: int = option(
        0, "parallel jobs; 0: the available cores or, on a cluster, by the amount of audio", low=0, high=10000
    )
    cmd: str = option("", "job launcher; empty: the one in cmd.sh")

    data: DataConfig = _declare_group(DataConfig, "data preparation")
    demo: DemoConfig = _declare_group(DemoConfig, "the synthetic demo corpus")
    vad: VadConfig = _declare_group(VadConfig, "voice activity detection")
    segments: SegmentsConfig = _declare_group(SegmentsConfig, "segmentation")
    augment: AugmentConfig = _declare_group(AugmentConfig, "augmentation")
    mfcc: MfccConfig = _declare_group(MfccConfig, "MFCC features")
    plp: PlpConfig = _declare_group(PlpConfig, "PLP features")
    external: ExternalConfig = _declare_group(ExternalConfig, "external features and embeddings")
    ubm: UbmConfig = _declare_group(UbmConfig, "universal background model")
    supervector: SupervectorConfig = _declare_group(SupervectorConfig, "supervectors")
    validation: ValidationConfig = _declare_group(ValidationConfig, "model selection")
    scoring: ScoringConfig = _declare_group(ScoringConfig, "scoring and the report")
    cluster: ClusterConfig = _declare_group(ClusterConfig, "clusters and disk space")

    def __post_init__(self) -> None:
        for name, values in (
            ("corpus", self.corpus),
            ("segments.layers", self.segments.layers),
            ("segments.chunk-seconds", self.segments.chunk_seconds),
        ):
            if not values:
                raise LidrecError(f"--{name} is empty. Give at least one value.")
        if len(self.mfcc.sdc) != 3:
            raise LidrecError("--mfcc.sdc takes three numbers, such as 1,3,7.")
        for spec in select_system_specs(self.systems):
            for name in spec.required_systems:
                if name not in self.systems:
                    raise LidrecError(f"{spec.name} reads the output of {name}. Add {name} to --systems.")

    def get_group[Group](self, group_class: type[Group]) -> Group:
        """Return the option group whose class is `group_class`, such as a system's config."""
        for group_field in fields(self):
            if group_field.type is group_class:
                return cast(Group, getattr(self, group_field.name))
        raise KeyError(f"{group_class.__name__} is not in the config_classes of any system in the registry.")

    def get_augmented_copy_count(self, speech_hours: float) -> int:
        """Return the number of perturbed copies of a training set with `speech_hours` of speech."""
        if self.augment.copies >= 0:
            return self.augment.copies
        if self.corpus == ("demo",):  # its channels are varied already
            return 0
        copy_count = int(_TARGET_AUGMENTED_HOURS / max(speech_hours, 0.01)) - 1
        return min(max(copy_count, 0), _MAX_AUTOMATIC_COPY_COUNT)

    def get_training_corpora(self) -> list[tuple[str, str]]:
        """Return (layout, path) for each --corpus-dir. A single --corpus applies to all of them."""
        layouts = self.corpus * len(self.corpus_dir) if len(self.corpus) == 1 else self.corpus
        if len(layouts) != len(self.corpus_dir):
            raise LidrecError(
                f"Each --corpus ({', '.join(self.corpus)}) needs its own --corpus-dir "
                f"({', '.join(self.corpus_dir) or 'none is given'}). Give them all, in pairs."
            )
        return list(dict.fromkeys(zip(layouts, self.corpus_dir, strict=True)))

    def get_extra_test_sets(self) -> list[tuple[str, str, str]]:
        """Return (set name, layout, path) for each --test-corpus. A set is named after its path."""
        if len(self.test_corpus) != len(self.test_corpus_dir):
            raise LidrecError("Each --test-corpus needs its own --test-corpus-dir. Give them in pairs.")
        sets: dict[str, tuple[str, str, str]] = {}
        for layout, path in zip(self.test_corpus, self.test_corpus_dir, strict=True):
            stem = re.sub(r"[^a-z0-9]+", "_", PurePath(path).stem.lower()).strip("_") or "extra"
            name, suffix = stem, 1
            while name in _RESERVED_SET_NAMES or name in sets:
                suffix += 1
                name = f"{stem}{suffix}"
            sets[name] = (name, layout, path)
        return list(sets.values())

    def get_test_set_names(self) -> list[str]:
        """Return the names of the sets that are scored."""
        names = ["test", "telephone"] if self.telephone_test else ["test"]
        return names + [name for name, _, _ in self.get_extra_test_sets()]


def get_group_titles() -> dict[str, str]:
    """Return the heading in `--help` of each option group, by the prefix of its flags."""
    titles = {}
    for group_field in fields(RecipeConfig):
        if is_dataclass(group_field.type):
            prefix = group_field.name.replace("_", "-")
            titles[prefix] = f"{group_field.metadata.get('title', prefix)} (--{prefix}.*)"
    return titles
