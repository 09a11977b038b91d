"""Extractors of second-order statistics of an encoder's frames: token bigrams, and the covariance matrix."""

import numpy as np

from lidrec.features.encoder_frontend import BIGRAMS_TABLE, COVARIANCE_TABLE
from lidrec.systems.parts import implements_extractor
from lidrec.utils.arrays import Vector, component


@implements_extractor
@component
class BigramExtractor:
    """A vector holds square roots of relative frequencies, so a dot product is the Hellinger kernel."""

    input_table = BIGRAMS_TABLE
    statistics_key = BIGRAMS_TABLE

    def accumulate_statistics(self, bigram_counts: Vector) -> Vector:
        return bigram_counts.astype(np.float64)

    def extract_vector(self, statistics: Vector) -> Vector:
        return np.sqrt(statistics / statistics.sum()).astype(np.float32)


@implements_extractor
@component
class CovarianceExtractor:
    """A vector holds the covariances between a frame's dimensions, scaled to unit length."""

    input_table = COVARIANCE_TABLE
    statistics_key = COVARIANCE_TABLE

    def accumulate_statistics(self, cross_products: Vector) -> Vector:
        return cross_products.astype(np.float64)

    def extract_vector(self, statistics: Vector) -> Vector:
        return (statistics / max(float(np.linalg.norm(statistics)), 1e-9)).astype(np.float32)
