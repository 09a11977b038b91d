"""Options of segmentation and augmentation."""

from dataclasses import dataclass

from lidrec.config.options import option


@dataclass(frozen=True)
class SegmentsConfig:
    layers: tuple[int, ...] = option(
        (180, 30, 10, 3), "seconds of speech per duration level", low=1, high=3600
    )
    min_per_language: int = option(3, "a duration level needs this many segments of every language", low=1)
    max_level_hours: float = option(
        400.0, "maximum hours of train, and of dev, in each duration level", low=0.001, high=1e6
    )
    chunk_seconds: tuple[int, ...] = option(
        (30, 10, 10, 3, 3, 3), "long training utterances are cut to these lengths in turn", low=1, high=30
    )
    max_per_speaker: int = option(10, "maximum dev or test segments per speaker at 30, 10 and 3 s", low=0)


@dataclass(frozen=True)
class AugmentConfig:
    copies: int = option(
        -1,
        "perturbed copies of train; -1: up to 3, fewer as the data grows; 0 also keeps dev clean",
        low=-1,
        high=32,
    )
