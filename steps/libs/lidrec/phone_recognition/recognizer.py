"""A trained phone recognizer, which decodes frame log-likelihoods into a lattice."""

from functools import cached_property

import numpy as np

from lidrec.io.kaldi_lattice import Lattice
from lidrec.phone_recognition.acoustic_model import GmmAcousticModel
from lidrec.phone_recognition.alignment import align_frames, compute_edit_distance, get_pdf_sequence
from lidrec.phone_recognition.decoder import (
    SILENCE_INDEX,
    PhoneLoopGraph,
    SearchOptions,
    build_phone_loop,
    decode_lattice,
)
from lidrec.phone_recognition.lattice import find_best_path
from lidrec.utils.arrays import Indices, Matrix, Vector, component

ACOUSTIC_SCALE = 0.1  # Kaldi's convention; beams and phone costs are relative to it

_BEST_PATH_PRIOR_WEIGHT = 0.25


@component
class PhoneRecognizer:
    phones: tuple[str, ...]  # silence is first
    pdf_table: Indices  # pdf ids by [left phone, phone, right phone, state]; [1, n, 1, 3] for monophones
    self_loop_probabilities: Vector  # [pdf_count]
    unigram_costs: Vector  # [phone_count]: negative log frequencies
    acoustic_model: GmmAcousticModel

    @property
    def is_triphone(self) -> bool:
        return len(self.pdf_table) > 1

    @cached_property
    def _graph(self) -> PhoneLoopGraph:
        return build_phone_loop(self.pdf_table, self.self_loop_probabilities)

    def decode_lattice(self, log_likelihoods: Matrix, prior_weight: float, options: SearchOptions) -> Lattice:
        """Decode `log_likelihoods` [frame_count / options.frame_step, pdf_count].

        `prior_weight` scales the unigram costs.
        """
        phone_costs = prior_weight * self.unigram_costs
        return decode_lattice(self._graph, log_likelihoods, phone_costs, ACOUSTIC_SCALE, options)

    def decode_best_path(self, log_likelihoods: Matrix) -> Indices:
        """Return the phone indices of the best path through `log_likelihoods` [frame_count, pdf_count]."""
        lattice = self.decode_lattice(log_likelihoods, _BEST_PATH_PRIOR_WEIGHT, SearchOptions())
        return find_best_path(lattice, ACOUSTIC_SCALE).labels - 1

    def count_phone_errors(self, log_likelihoods: Matrix, transcript: Indices) -> tuple[int, int]:
        """Return the best path's edit distance to `transcript`, and that one's length, without silences."""
        hypothesis = self.decode_best_path(log_likelihoods)
        reference = transcript[transcript != SILENCE_INDEX]
        return compute_edit_distance(reference, hypothesis[hypothesis != SILENCE_INDEX]), len(reference)

    def align_transcript(self, expanded_frames: Matrix, transcript: Indices) -> Indices:
        """Return each frame's index among the states of `transcript`; empty if there are too few frames."""
        pdf_ids = get_pdf_sequence(self.pdf_table, transcript, skip_silences=True)
        used_pdf_ids, columns = np.unique(pdf_ids, return_inverse=True)
        log_likelihoods = self.acoustic_model.compute_log_likelihoods(expanded_frames, used_pdf_ids)
        return align_frames(log_likelihoods, columns, self.self_loop_probabilities[pdf_ids], transcript)

    def align_best_path(self, expanded_frames: Matrix) -> tuple[Indices, Indices]:
        """Decode untranscribed frames. Returns the best path's phones, and the alignment with them."""
        log_likelihoods = self.acoustic_model.compute_log_likelihoods(expanded_frames)
        phones = self.decode_best_path(log_likelihoods)
        if not len(phones):
            return phones, phones
        pdf_ids = get_pdf_sequence(self.pdf_table, phones)
        return phones, align_frames(log_likelihoods, pdf_ids, self.self_loop_probabilities[pdf_ids], phones)
