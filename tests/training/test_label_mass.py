"""Priors and step counts, compared with the batches that training really receives."""

import pytest
import torch
from method_factory import create_test_method, create_test_phase2

from foodtail.training.checkpoints import CheckpointFile
from foodtail.training.loop import train_classifier
from foodtail.training.method import StepOutput

COUNTS = (60, 12, 5, 3)


def train_and_observe(method):
    """Train with a constant loss. Return the curve, and the label mass [2, C] per epoch."""
    mass = torch.zeros(2, len(COUNTS))

    def observe_batch(batch):
        domains = batch.is_source.long()[:, None].expand_as(batch.labels)
        mass.index_put_((domains, batch.labels), batch.label_weights, accumulate=True)
        yield StepOutput(0 * method.linear.weight.sum(), torch.zeros(()))

    method.training_steps, method.is_resumable = observe_batch, False
    curve = train_classifier(method, [], CheckpointFile([], []), "Test")
    return curve, mass / len(curve)


def get_saved_prior(method):
    return torch.tensor(method.classifier.config.learned_log_prior).softmax(0)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("erm", {}), ("erm", {"web_batch_size": 8, "batch_size": 8}), ("rus", {}), ("cmo", {})],
)
def test_saved_prior_equals_label_mass_of_phase1(name, overrides, tiny_resnet):
    method = create_test_method(name, COUNTS, (0, 0, 1, 7), tiny_resnet, epochs=4, **overrides)
    mass = train_and_observe(method)[1].sum(0)
    assert torch.allclose(get_saved_prior(method), mass / mass.sum(), atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        {"mixed_labels": "tail"},
        {"mixed_labels": "area"},
        {"mixed_labels": "area", "k": 3, "background": "tail", "mix_probability": 0.5},
        {"mixed_labels": "area", "undersampling": "none", "partner": "random"},
    ],
)
def test_phase2_priors_equal_label_mass(overrides, tiny_resnet):
    phase1_method = create_test_method("erm", COUNTS, encoder=tiny_resnet)
    method = create_test_phase2(phase1_method, epochs=20, **overrides)
    mass = train_and_observe(method)[1][0]
    expected, loss_counts = mass / mass.sum(), method.domain_class_counts[0]
    assert torch.allclose(get_saved_prior(method), expected, atol=1e-5)
    assert torch.allclose(loss_counts / loss_counts.sum(), expected, atol=0.02)


@pytest.mark.parametrize(
    "overrides", [{}, {"undersampling": "none"}, {"undersampling": "random", "oversampling": False}]
)
def test_rebalancing_keeps_step_count_of_erm(overrides):
    settings = {"epochs": 3, "batch_size": 16}
    methods = [create_test_method(name, COUNTS, **settings) for name in ("erm", "rus")]
    methods.append(create_test_phase2(methods[0], k=0, **settings, **overrides))
    for method in methods:
        assert [row["step"] for row in train_and_observe(method)[0]] == [5, 10, 15]


@pytest.mark.parametrize("pool", ["removed", "kept"])
def test_partner_pool_restricts_partners(pool):
    method = create_test_phase2(create_test_method("erm", COUNTS), partner_pool=pool)
    partners = method.select_partners(method.balanced_set.added_indices, 3)
    is_kept = torch.isin(partners, method.balanced_set.kept_head_indices)
    assert (method.dataset.labels[partners] == 0).all()
    assert (is_kept == (pool == "kept")).all()


def test_pretrained_initialization_discards_phase1_weights(tiny_resnet):
    phase1_method = create_test_method("erm", COUNTS, encoder=tiny_resnet)
    weight = next(phase1_method.classifier.backbone.parameters())
    expected = weight.detach().clone()
    weight.data += 1
    method = create_test_phase2(phase1_method, initialization="pretrained")
    assert next(method.classifier.backbone.parameters()).equal(expected)
    assert next(method.teacher.backbone.parameters()).equal(expected + 1)
    assert not method.linear.weight.equal(phase1_method.linear.weight)
