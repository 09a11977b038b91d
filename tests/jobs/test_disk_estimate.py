"""The disk estimate against the measured sizes of exp/."""

import pytest

from lidrec.config.acoustic import SupervectorConfig
from lidrec.config.recipe import RecipeConfig
from lidrec.config.segmentation import AugmentConfig
from lidrec.jobs.disk_estimate import SetSize, estimate_required_bytes, read_set_size


def create_sizes(language_count, **sets):
    """Each of `sets` is (utterance count, hours, speaker count)."""
    return {
        name: SetSize([3600 * hours / utterance_count] * utterance_count, speaker_count, language_count)
        for name, (utterance_count, hours, speaker_count) in sets.items()
    }


STORE_ALL = SupervectorConfig(min_seconds=0)
# Clips of 1.5 s, cut from Common Voice.
SHORT_CLIPS = create_sizes(10, train=(1294, 0.539, 383), dev=(307, 0.128, 98), test=(390, 0.163, 117))


@pytest.mark.parametrize(("stop_stage", "measured_megabytes"), [(1, 48.6), (3, 364)])
def test_estimate_for_short_clips_is_within_factor_of_measurement(stop_stage, measured_megabytes):
    config = RecipeConfig(corpus="folders", systems=("gmm_svm", "ivector"), supervector=STORE_ALL)
    ratio = estimate_required_bytes(config, stop_stage, SHORT_CLIPS) / 1e6 / measured_megabytes
    assert 1 / 1.3 < ratio < 1.3


@pytest.mark.parametrize(("supervector", "added_count"), [(STORE_ALL, 2970), (SupervectorConfig(), -30)])
def test_estimate_counts_the_stored_supervectors(supervector, added_count):
    config = RecipeConfig(systems=("gmm_svm",), supervector=supervector)
    short_clips = create_sizes(3, train=(100, 1, 30), test=(3000, 1.25, 30))
    long_clips = create_sizes(3, train=(100, 1, 30), test=(30, 1.25, 30))
    added_bytes = estimate_required_bytes(config, 3, short_clips) - estimate_required_bytes(
        config, 3, long_clips
    )
    supervector_bytes = 256 * 2 * 72 * 4  # Gaussians, moments, feature dimensions, float32
    segment_list_bytes = 2970 * 800
    assert added_bytes == pytest.approx(added_count * supervector_bytes + segment_list_bytes, rel=0.05)


def test_phone_corpus_adds_features_and_bottleneck_system():
    def estimate_stage(stage, phone_corpus_dir):
        config = RecipeConfig(phone_corpus_dir=phone_corpus_dir)
        sizes = SHORT_CLIPS | (create_sizes(2, phones=(100, 4, 10)) if phone_corpus_dir else {})
        return estimate_required_bytes(config, stage, sizes) - estimate_required_bytes(
            config, stage - 1, sizes
        )

    grown_stages = [
        stage for stage in range(1, 12) if estimate_stage(stage, "p") > estimate_stage(stage, "") + 1
    ]
    assert grown_stages == [1, 8]


def test_estimate_counts_only_the_encoded_copies():
    def estimate_stage_9(copy_count):
        config = RecipeConfig(systems=("encoder",), augment=AugmentConfig(copies=copy_count))
        return estimate_required_bytes(config, 9, SHORT_CLIPS) - estimate_required_bytes(
            config, 8, SHORT_CLIPS
        )

    assert estimate_stage_9(0) < estimate_stage_9(1) == pytest.approx(estimate_stage_9(3))


def test_set_size_skips_malformed_durations(tmp_path):
    (tmp_path / "utt2dur").write_text("a 1.5\n\nb nan\nc 2\n")
    (tmp_path / "utt2spk").write_text("a x\nb x\nc y\n")
    assert read_set_size(tmp_path) == SetSize([1.5, 2], speaker_count=2, language_count=0)
