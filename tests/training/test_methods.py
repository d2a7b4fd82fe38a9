"""He et al.'s baselines, against values worked out by hand.

The classes have 16, 1, 1 and 1 images. Unless a test says otherwise, the batch is one image of the
first class and one of the second, and both get the probabilities 1/2, 1/4, 1/8 and 1/8.
"""

import math
from math import log
from statistics import NormalDist

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from method_factory import DEFAULT_PARAMS, create_batch, create_test_method

from foodtail.config.methods import get_method_spec, list_built_in_methods
from foodtail.config.training_params import Phase2Params
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.heads import ClassifierOutput
from foodtail.training.loop import train_without_logging
from foodtail.training.method_loader import import_method
from foodtail.training.methods import hfr
from foodtail.training.rebalancing.factory import create_phase2_method
from foodtail.training.rebalancing.mixing import sample_standard_cutmix_masks

CLASS_COUNTS = (16, 1, 1, 1)
LOGITS = torch.tensor([[4.0, 2, 1, 1]] * 2).log()
FEATURES = torch.tensor([[1.0, -3], [2, 0]])
CROSS_ENTROPY = (log(2) + log(4)) / 2
BALANCED_SOFTMAX_LOSS = (log(68 / 64) + log(68 / 2)) / 2  # n · e^z is 64, 2, 1, 1
VS_EXPONENTIAL = 2 ** (16**-0.3)  # the small classes' logits are scaled by (1/16)^0.3
VS_TOTAL = 66 + VS_EXPONENTIAL


def create_method(name, **overrides):
    return create_test_method(name, CLASS_COUNTS, **overrides)


def compute_loss(method, progress=0.0):
    batch = create_batch(FEATURES, [0, 1], [0, 0], progress)
    return method.compute_loss(ClassifierOutput(FEATURES, None, FEATURES, LOGITS), batch).item()


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("erm", None, CROSS_ENTROPY),
        ("focal", None, (log(2) / 4 + log(4) * 9 / 16) / 2),
        ("focal", {"gamma": 0}, CROSS_ENTROPY),
        ("balanced_softmax", None, BALANCED_SOFTMAX_LOSS),
        ("vs", {"gamma": 0}, BALANCED_SOFTMAX_LOSS),
        ("vs", {"gamma": 0.3}, (log(VS_TOTAL / 64) + log(VS_TOTAL / VS_EXPONENTIAL)) / 2),
    ],
)
def test_compute_loss_matches_formula(name, options, expected):
    assert compute_loss(create_method(name, options=options)) == pytest.approx(expected)


def test_ldam_scales_margins_by_class_size_and_defers_reweighting():
    method = create_method("ldam")
    # The margins are 0.25 and 0.5, times 30.
    first, second = log(1 + math.exp(7.5)), log(1 + 3 * math.exp(15))
    weight = (1 - 0.9999) / (1 - 0.9999**16)
    assert compute_loss(method, 0.79) == pytest.approx((first + second) / 2)
    expected = (weight * first + second) / (weight + 1)
    assert compute_loss(method, 0.8) == pytest.approx(expected, rel=1e-4)
    head = method.classifier.head
    assert head(7 * head.linear.weight[:1], None).logits[0, 0].item() == pytest.approx(30)


def test_ib_divides_loss_by_influence_in_second_half():
    method = create_method("ib")
    assert compute_loss(method, 0.49) == pytest.approx(CROSS_ENTROPY)
    # The class weights are 4/49 and 64/49, the errors 1 and 1.5, and the features' norms 4 and 2.
    expected = 4 / 49 * log(2) * 1000 / 4.001 + 64 / 49 * log(4) * 1000 / 3.001
    assert compute_loss(method, 0.5) == pytest.approx(expected / 2)


def test_ros_samples_classes_uniformly():
    method = create_method("ros")
    assert len(method.sample_epoch_indices()) == 19
    indices = torch.cat([method.sample_epoch_indices() for _ in range(200)])
    frequencies = method.dataset.labels[indices].bincount() / 3800
    assert frequencies.tolist() == pytest.approx([0.25] * 4, abs=0.03)


def test_rus_undersamples_head_classes_to_mean_once():
    method = create_method("rus")
    indices = method.sample_epoch_indices()
    assert method.dataset.labels[indices.unique()].bincount().tolist() == [5, 1, 1, 1]  # 19/4
    assert torch.equal(method.sample_epoch_indices(), indices)


def test_cmo_mixes_half_of_batches_between_start_and_end(tiny_resnet):
    method, indices = create_method("cmo", encoder=tiny_resnet), torch.arange(19)
    for progress in (0, 0.029, 0.97) * 10:
        assert method.create_batch_spec(indices, indices, progress).mix is None
    specs = [method.create_batch_spec(indices, indices, 0.5) for _ in range(300)]
    mixed_specs = [spec for spec in specs if spec.mix]
    assert 125 < len(mixed_specs) < 175
    batches = list(method.batch_loader.load_batches(mixed_specs, method.generator))
    labels = torch.cat([batch.labels for batch in batches])
    assert (labels == 0).float().mean(0).tolist() == pytest.approx([16 / 19, 1 / 4], abs=0.03)
    for spec, batch in zip(mixed_specs, batches, strict=True):
        area = spec.mix.source_masks[0].float().mean()
        assert batch.label_weights.unique(dim=0).tolist() == [[1 - area, area]]


def test_standard_cutmix_masks_are_clipped_rectangles_with_expected_mean_area():
    generator = torch.Generator().manual_seed(0)
    masks = torch.cat([sample_standard_cutmix_masks(1, 64, generator) for _ in range(2000)])
    assert torch.equal(masks.sum((1, 2)), masks.amax(1).sum(1) * masks.amax(2).sum(1))
    # A length s is clipped to s − s²/4 on average, and s² is uniform: 1/2 − 1/5 + 1/48.
    assert masks.float().mean().item() == pytest.approx(1 / 2 - 1 / 5 + 1 / 48, abs=0.015)


@given(*[st.integers(-30, 30), st.integers(1, 30)] * 2)
def test_gaussian_overlap_matches_standard_library(mean, std, other_mean, other_std):
    values = [value / 10 for value in (mean, std, other_mean, other_std)]
    expected = NormalDist(*values[:2]).overlap(NormalDist(*values[2:]))
    actual = hfr.compute_gaussian_overlap(*torch.tensor(values)).item()
    assert actual == pytest.approx(expected, abs=1e-4)


def test_hfr_clusters_overlapping_classes():
    labels = torch.arange(6).repeat(10)
    noise = torch.randn(60, 8, generator=torch.Generator().manual_seed(0))
    overlaps = hfr.compute_class_overlaps(noise + 9 * (labels[:, None] >= 3), labels, 6)
    assert hfr.cluster_classes(overlaps).tolist() == [0, 0, 0, 1, 1, 1]


def test_hfr_adds_cluster_loss_after_clustering():
    method = create_method("hfr")
    method.cluster_head = hfr.ClusterHead(2, 4)
    assert compute_loss(method) == pytest.approx(CROSS_ENTROPY)
    method.cluster_head.cluster_by_class.copy_(torch.tensor([0, 1, 1, 2]))
    for weight in method.cluster_head.parameters():
        weight.data.zero_()
    assert compute_loss(method) == pytest.approx(CROSS_ENTROPY + log(3))


def test_logit_adjustment_subtracts_log_prior_from_erm_logits():
    logits = []
    for name in ("erm", "logit_adjustment"):
        train_without_logging(method := create_method(name, epochs=30))
        logits.append(predict_dataset(method.classifier, method.dataset))
    actual = (logits[0] - logits[1])[0].exp().tolist()
    assert actual == pytest.approx([16 / 19, *[1 / 19] * 3], rel=1e-4)


@pytest.mark.parametrize(("name", "head_count"), [("erm", 1), ("balanced_softmax", 5)])
def test_phase2_uses_rebalanced_prior_only_if_phase1_corrects_prior(name, head_count):
    phase1 = create_method(name)
    params = Phase2Params.model_validate(DEFAULT_PARAMS["phase2"] | {"oversampling": False})
    method = create_phase2_method(phase1.classifier, phase1.dataset, phase1.params, params, 0)
    total = 4 * head_count + 4
    assert compute_loss(method) == pytest.approx((log(total / 4 / head_count) + log(total / 2)) / 2)


@pytest.mark.parametrize("name", list_built_in_methods())
def test_import_method_returns_class_with_registered_spec(name):
    assert import_method(name).spec == get_method_spec(name)
