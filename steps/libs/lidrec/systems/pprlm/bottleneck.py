"""The phone DNN's bottleneck features as a front end."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lidrec.phone_recognition.dnn import PhoneDnn
from lidrec.systems.parts import Frontend, implements_frontend
from lidrec.utils.arrays import Mask, Matrix, Vector, component


@implements_frontend
@component
class BottleneckFrontend:
    """Implements `Frontend`. Its `feats` table omits non-speech frames, which `input_frontend` must keep."""

    input_frontend: Frontend
    dnn: PhoneDnn
    frame_step: int = 1  # one in this many speech frames is kept

    table_names: ClassVar[tuple[str, ...]] = ("feats", "vad")
    base_gaussian_count: ClassVar[int] = 256

    @property
    def sample_rate(self) -> int:
        return self.input_frontend.sample_rate

    @property
    def frame_shift_seconds(self) -> float:
        return self.frame_step * self.input_frontend.frame_shift_seconds

    @property
    def short_context_dim(self) -> int:
        return int(self.dnn.bottleneck_layer.shape[1])

    def convert_tables(self, input_features: Matrix, is_speech: Mask) -> dict[str, Matrix]:
        """Return a chunk's table entries, given its `feats` and `vad` entries from `input_frontend`."""
        input_frames = self.input_frontend.compute_frames(input_features, is_speech)
        frame_indices = np.flatnonzero(is_speech)[:: self.frame_step]
        features = self.dnn.compute_bottleneck_features(input_frames, frame_indices)
        return {"feats": features, "vad": np.ones(len(features), np.bool_)}

    def compute_tables(self, chunks: Sequence[Vector]) -> list[dict[str, Matrix]]:
        return [
            self.convert_tables(tables["feats"], tables["vad"] > 0)
            for tables in self.input_frontend.compute_tables(chunks)
        ]

    def compute_frames(self, static_features: Matrix, is_speech: Mask) -> Matrix:
        return static_features[is_speech]
