"""Random training crops, balanced by language, and their augmentation."""

from typing import NamedTuple

import numpy as np

from lidrec.systems.xvector.frontend import FilterbankFrontend
from lidrec.systems.xvector.training_data import LabeledChunks
from lidrec.utils.arrays import Indices, Matrix

_MAX_LOG_TEMPO = 0.15
_MAX_FREQUENCY_WARP = 0.1
_MASK_COUNT = 2  # on each axis
_MAX_TIME_MASK_FRACTION = 0.1
_MAX_FEATURE_MASK_FRACTION = 0.18


class CropBatch(NamedTuple):
    frames: Matrix  # [crop_count, frame_count, feature_dim]
    labels: Indices


def warp_frequencies(energies: Matrix, rng: np.random.Generator) -> Matrix:
    """Simulate another vocal tract length. `energies` is [crop_count, frame_count, bin_count]."""
    crop_count, _, bin_count = energies.shape
    bins = np.arange(bin_count)
    scale_changes, shifts = rng.uniform(-_MAX_FREQUENCY_WARP, _MAX_FREQUENCY_WARP, (2, crop_count, 1))
    # A constant frequency ratio is a constant shift in mel, except at low frequencies, where it is smaller.
    shift_profile = 0.4 * bin_count * np.minimum(4 * bins / bin_count + 0.3, 1)
    source_bins = np.clip(bins * (1 + scale_changes / 2) + shifts * shift_profile, 0, bin_count - 1)
    interpolation = np.maximum(1 - np.abs(source_bins[:, None] - bins[:, None]), 0)
    return np.asarray(energies @ interpolation.astype(np.float32))


def _sample_mask(crop_count: int, length: int, max_fraction: float, rng: np.random.Generator) -> Matrix:
    """Return [crop_count, length]: false within _MASK_COUNT random ranges per crop."""
    widths = rng.uniform(0, max_fraction * length, (_MASK_COUNT, crop_count, 1))
    offsets = np.arange(length) - rng.uniform(0, length - widths)
    return np.asarray(((offsets < 0) | (offsets >= widths)).all(axis=0))


def apply_spec_augment(frames: Matrix, rng: np.random.Generator) -> None:
    """Set ranges of frames and of features in `frames` [crop_count, frame_count, dim] to their mean, 0."""
    crop_count, frame_count, feature_dim = frames.shape
    frames *= _sample_mask(crop_count, frame_count, _MAX_TIME_MASK_FRACTION, rng)[:, :, None]
    frames *= _sample_mask(crop_count, feature_dim, _MAX_FEATURE_MASK_FRACTION, rng)[:, None]


class CropSampler:
    """Reads one chunk per crop, so its memory holds no frames between calls. It is thread-safe."""

    def __init__(self, chunks: LabeledChunks, crop_frame_count: int) -> None:
        self._chunks = chunks
        self._crop_frame_count = crop_frame_count
        frontend = chunks.features.frontend
        self._mel_bin_count = frontend.num_mel_bins if isinstance(frontend, FilterbankFrontend) else 0
        self._indices_by_label = {
            label: np.flatnonzero(chunks.labels == label) for label in np.unique(chunks.labels).tolist()
        }
        self._end_times_by_label = {
            label: np.cumsum(chunks.speech_durations[indices])
            for label, indices in self._indices_by_label.items()
        }

    def _read_crop(self, label: int, tempo: float, rng: np.random.Generator) -> Matrix:
        """Crop a chunk of `label`, chosen in proportion to its duration. The crop wraps around its end."""
        end_times = self._end_times_by_label[label]
        index = self._indices_by_label[label][np.searchsorted(end_times, rng.uniform(0, end_times[-1]))]
        frames = self._chunks.read_frames(index)
        positions = rng.uniform(0, len(frames)) + tempo * np.arange(self._crop_frame_count)
        return frames[positions.astype(np.intp) % len(frames)]

    def sample_crops(self, crop_count: int, rng: np.random.Generator, max_log_tempo: float = 0) -> CropBatch:
        """Return crops in which the counts of any two languages differ by at most 1."""
        labels = np.resize(rng.permutation(list(self._indices_by_label)), crop_count)
        tempos = np.exp(rng.uniform(-max_log_tempo, max_log_tempo, crop_count))
        crops = [self._read_crop(label, tempo, rng) for label, tempo in zip(labels, tempos, strict=True)]
        return CropBatch(np.stack(crops), labels)

    def sample_augmented_crops(self, crop_count: int, rng: np.random.Generator) -> CropBatch:
        """Like `sample_crops`, with a random tempo, frequency warping of filterbanks, and SpecAugment."""
        frames, labels = self.sample_crops(crop_count, rng, _MAX_LOG_TEMPO)
        if bin_count := self._mel_bin_count:
            frames[..., :bin_count] = warp_frequencies(frames[..., :bin_count], rng)
        apply_spec_augment(frames, rng)
        return CropBatch(frames, labels)
