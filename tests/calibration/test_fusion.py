import numpy as np
import pytest

from lidrec import metrics
from lidrec.calibration.fusion import FusionTrainer
from lidrec.classifiers.linear_fusion import compute_duration_weights
from lidrec.io.scores import ScoreMatrix
from lidrec.model_selection.splitter import SpeakerSplitter
from lidrec.model_selection.training_set import TrainingSet
from lidrec.segmentation.segments import Segment
from simulated_scores import simulate_scores


def make_training_set(segment_count):
    segments = [
        Segment(f"s{index}", "chunk", (("c", 0, 1),), 3, f"v{index % 20}", "abcd"[index % 4], fold=index % 5)
        for index in range(segment_count)
    ]
    splitter = SpeakerSplitter(is_cross_validated=True, refit=True, seed=0)
    train_count = segment_count * 3 // 4
    return TrainingSet.from_segments(segments[:train_count], segments[train_count:], "abcd", splitter)


@pytest.mark.parametrize("segment_count", [60, 2000])
def test_uninformative_members_do_not_degrade_the_fusion(segment_count):
    rng = np.random.default_rng(2)
    training_set = make_training_set(segment_count)
    separations = {"informative": 2.5} | {f"noise{index}": 0 for index in range(5)}
    held_out_scores = {
        name: ScoreMatrix(
            training_set.segment_ids, list("abcd"), simulate_scores(training_set.labels, value, rng)
        )
        for name, value in separations.items()
    }
    system = FusionTrainer(training_set, held_out_scores).fit_system(list(separations))

    labels = np.arange(4000) % 4
    test_scores = {name: simulate_scores(labels, value, rng) for name, value in separations.items()}
    fused_llrs = system.compute_closed_set_llrs(test_scores, np.full(4000, 3.0), np.ones(4, bool))
    ideal_llrs = metrics.compute_detection_llrs(2.5 * test_scores["informative"])
    assert metrics.eer(fused_llrs, labels) < metrics.eer(ideal_llrs, labels) + 0.02


@pytest.fixture(scope="module")
def dev_only_trainer():
    """Two base members, and the member `network`, which has scores of dev alone."""
    rng = np.random.default_rng(0)
    training_set = make_training_set(1200)
    dev_set = training_set.select_rows(np.flatnonzero(training_set.hold_out_dev().held_out))
    held_out_scores = {
        name: ScoreMatrix(rows.segment_ids, list("abcd"), simulate_scores(rows.labels, separation, rng))
        for name, rows, separation in [
            ("network", dev_set, 1.5),
            ("weak", training_set, 0.5),
            ("strong", training_set, 1.5),
        ]
    }
    return FusionTrainer(training_set, held_out_scores, ["network"])


def test_dev_only_member_keeps_the_weights_that_all_rows_give_the_others(dev_only_trainer):
    base = dev_only_trainer.fit_system(["weak", "strong"])
    system = dev_only_trainer.fit_system(["network", "weak", "strong"])
    assert system.members == ("weak", "strong", "network")
    ratios = system.fusion.scales[:2] / base.fusion.scales
    np.testing.assert_allclose(ratios, ratios[0, 0])

    rng = np.random.default_rng(1)
    scores, fused, durations = rng.normal(size=(3, 50, 4)), rng.normal(size=(50, 4)), rng.uniform(1, 30, 50)
    llrs = system.out_of_set_detector.compute_llrs(scores, fused, durations)
    base_llrs = base.out_of_set_detector.compute_llrs(scores[:2], fused, durations)
    assert np.corrcoef(llrs, base_llrs)[0, 1] == pytest.approx(1)


def test_dev_only_member_gets_its_true_weight(dev_only_trainer):
    fusion = dev_only_trainer.fit_calibration(["weak", "strong", "network"]).fusion
    scales = fusion.scales @ compute_duration_weights(np.array([3.0]))[0]
    np.testing.assert_allclose(scales, [0.5, 1.5, 1.5], rtol=0.25)


def test_dev_only_member_is_measured_on_dev_and_drops_no_held_out_llrs(dev_only_trainer):
    members = ["network", "weak", "strong"]
    network_row, fusion_row = dev_only_trainer.compute_dev_contributions(members)
    assert fusion_row["Cllr"] < 0.8 * min(network_row["Cllr"], network_row["Cllr without it"])
    assert len(dev_only_trainer.compute_held_out_llrs(members).segments) == 1200


def test_language_without_dev_rows_keeps_its_calibration():
    rng = np.random.default_rng(0)
    training_set = make_training_set(800)
    dev_set = training_set.select_rows(np.flatnonzero(training_set.is_dev & (training_set.labels < 3)))
    bias = np.array([0, 0, 0, 3])
    held_out_scores = {
        name: ScoreMatrix(rows.segment_ids, list("abcd"), simulate_scores(rows.labels, 1.5, rng) + offsets)
        for name, rows, offsets in [("base", training_set, bias), ("network", dev_set, 0)]
    }
    trainer = FusionTrainer(training_set, held_out_scores, ["network"])
    system = trainer.fit_system(["base", "network"])
    equal_evidence = {"base": bias[None], "network": np.zeros((1, 4))}
    assert np.ptp(system.compute_log_likelihoods(equal_evidence, np.array([3.0]))) < 1
    assert np.isfinite(trainer.compute_dev_contributions(["base", "network"])[-1]["Cllr"])
