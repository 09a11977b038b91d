"""Training the encoder's front end on a sample of the training set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lidrec.classifiers.selection import select_balanced_rows
from lidrec.errors import LidrecError
from lidrec.features.encoder_frontend import EncoderFrontend, encode_windows
from lidrec.features.encoder_network import SAMPLE_RATE, EncoderNetwork
from lidrec.features.frame_transforms import FrameWhitening, LayerMixture, compute_layer_mean
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.chunk_audio import read_chunk_samples
from lidrec.segmentation.segments import SegmentDir
from lidrec.systems.embedding.config import PretrainedConfig
from lidrec.systems.embedding.layer_selection import select_frame_layer
from lidrec.systems.embedding.pooling import list_candidate_layers
from lidrec.systems.embedding.transform_training import fit_tokenizer, fit_whitening, normalize_windows
from lidrec.utils.arrays import Matrix, Vector
from lidrec.utils.threads import map_in_threads

_SAMPLE_SECONDS = 1800  # of speech
_SILENCE_SECONDS = 0.25  # trained back ends gain nothing from more, and 1 s costs a fifth more time
_MIXTURE_DIM = 128  # a covariance vector has half its square

type LayerGroup = tuple[int, ...]  # layers whose states are averaged, counted from 1


class _EncodedSegment(NamedTuple):
    """The first window of a segment."""

    states: dict[LayerGroup, Matrix]  # float16, to halve the memory
    decoder_state: Vector | None


def _draw_sample(segment_lists: SegmentDir, seed: int) -> TrainingSet:
    """Return about _SAMPLE_SECONDS of unperturbed segments, balanced by language."""
    languages = segment_lists.modeled_languages
    splitter = SpeakerSplitter(is_cross_validated=True, refit=False, seed=seed)
    positions, labels, durations = [], [], []
    for position, segment in enumerate(segment_lists.iterate_segments()):
        if not segment.copy_index and segment.language in languages:
            positions.append(position)
            labels.append(languages.index(segment.language))
            durations.append(segment.speech_duration)
    row_count = max(round(_SAMPLE_SECONDS / np.mean(durations)), 2 * len(languages))
    rows = select_balanced_rows(np.random.default_rng(seed).random(len(labels)), np.array(labels), row_count)
    is_sampled = np.bincount(np.array(positions)[rows]) > 0
    segments = list(segment_lists.iterate_segments(is_selected=is_sampled))
    return TrainingSet.from_segments(segments, [], languages, splitter)


def _encode_sample(
    network: EncoderNetwork,
    segment_lists: SegmentDir,
    sample: TrainingSet,
    layer_groups: Sequence[LayerGroup],
) -> list[_EncodedSegment]:
    chunk_ids = [segment.chunk_ids[0] for segment in sample.segments]
    sampled_ids = set(chunk_ids)

    def encode_shard(shard: str) -> dict[str, _EncodedSegment]:
        chunks = [chunk for chunk in segment_lists.read_chunks(shard) if chunk.id in sampled_ids]
        encoded = {}
        for chunk, samples in read_chunk_samples(chunks, segment_lists.read_utterances(shard), SAMPLE_RATE):
            layer_states, decoder_state = next(encode_windows(network, samples, _SILENCE_SECONDS))
            states = {
                group: compute_layer_mean(layer_states, group).astype(np.float16) for group in layer_groups
            }
            encoded[chunk.id] = _EncodedSegment(states, decoder_state)
        return encoded

    encoded_by_id = {**encoded for encoded in map_in_threads(encode_shard, segment_lists.shard_durations)}
    return [encoded_by_id[chunk_id] for chunk_id in chunk_ids]


def train_frontend(
    network: EncoderNetwork, segment_lists: SegmentDir, config: PretrainedConfig, seed: int
) -> EncoderFrontend:
    """Select the frames' layer, and fit the whitening and the tokenizer, on the training `segment_lists`."""
    if config.layer > network.layer_count:
        raise LidrecError(
            f"--pretrained.layer is {config.layer}, but the encoder has {network.layer_count} layers."
        )
    candidate_layers = [config.layer] if config.layer else list_candidate_layers(network.layer_count)
    layer_groups: list[LayerGroup] = [(layer,) for layer in candidate_layers]
    uses_decoder = config.decoder and network.decoder_layer_count > 0
    upper_layers = tuple(range(network.layer_count // 2 + 1, network.layer_count + 1))
    if uses_decoder:
        layer_groups.append(upper_layers)
        # The default comes first. The middle layer adds the most to the systems on the upper layers.
        candidate_layers.sort(key=lambda layer: abs(layer - network.layer_count / 2))
    else:
        network = network.truncate_layers(max(candidate_layers))

    sample = _draw_sample(segment_lists, seed)
    encoded = _encode_sample(network, segment_lists, sample, layer_groups)

    def get_windows(group: LayerGroup) -> list[Matrix]:
        return [segment.states[group] for segment in encoded]

    def fit_layer_whitening(layer: int) -> FrameWhitening:
        return fit_whitening(get_windows((layer,)), network.position_embeddings, config.dim)

    whitenings = dict(
        zip(candidate_layers, map_in_threads(fit_layer_whitening, candidate_layers), strict=True)
    )
    frame_layer = select_frame_layer(
        windows_by_layer={layer: get_windows((layer,)) for layer in candidate_layers},
        whitenings=whitenings,
        decoder_states=np.array([segment.decoder_state for segment in encoded]) if uses_decoder else None,
        sample=sample,
        posterior_scale=config.posterior_scale,
        seed=seed,
    )
    mixed_layers = upper_layers if uses_decoder else (frame_layer,)
    mixture_whitening = fit_whitening(get_windows(mixed_layers), network.position_embeddings, _MIXTURE_DIM)
    tokenizer = fit_tokenizer(normalize_windows(get_windows(mixed_layers), mixture_whitening), seed)
    return EncoderFrontend(
        network=network if uses_decoder else network.truncate_layers(frame_layer),
        frame_layer=frame_layer,
        whitening=whitenings[frame_layer],
        mixture=LayerMixture(mixed_layers, mixture_whitening, tokenizer),
        silence_seconds=_SILENCE_SECONDS,
    )
