"""The defining mechanism of each of Wang et al.'s baselines, by hand or by an invariant."""

import math
from math import log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from method_factory import FEATURE_WIDTH, create_batch, create_test_method
from scipy.special import ive
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from foodtail.models.fine_grained import attention
from foodtail.models.heads import ClassifierOutput
from foodtail.training.methods import boda, ltds, prenet, proco, sdat, vlp_uda
from foodtail.training.shared.discriminator import Discriminator, compute_ramp_weight
from foodtail.training.shared.look_ahead import compute_gradient, forward_with_perturbation
from foodtail.training.shared.running_means import RunningMeans

LOGITS = torch.tensor([[4.0, 2, 1, 1]] * 2).log()  # probabilities 1/2, 1/4, 1/8 and 1/8
TARGET_COUNTS, SOURCE_COUNTS = (8, 4, 2, 1), (1, 1, 1, 1)


def create_feature_method(name, **options):
    """Return a method on frozen features, and one batch of all its images."""
    method = create_test_method(name, TARGET_COUNTS, SOURCE_COUNTS, options=options or None)
    return method, next(method.iterate_batches(0))._replace(progress=0.5)


def create_pixel_method(name, encoder):
    """Return a method that trains `encoder`, and its first batch."""
    method = create_test_method(name, TARGET_COUNTS, SOURCE_COUNTS, encoder, batch_size=4)
    return method, next(method.iterate_batches(0))


def compute_first_loss(method, batch):
    return next(method.training_steps(batch)).loss


def compute_flat_gradient(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def list_has_gradient(loss, modules):
    """Return whether each module receives a gradient from `loss`."""
    weights = [next(module.parameters()) for module in modules]
    gradients = torch.autograd.grad(loss, weights, allow_unused=True)
    return [gradient is not None for gradient in gradients]


def add_to_parameters(module, offsets):
    vector_to_parameters(parameters_to_vector(module.parameters()) + offsets, module.parameters())


def test_discriminator_reverses_gradient_by_ramp_weight():
    assert [compute_ramp_weight(0), compute_ramp_weight(log(3) / 10)] == pytest.approx([0, 0.5])
    discriminator, features = Discriminator(3), torch.randn(4, 3, requires_grad=True)
    batch = create_batch(features, [0] * 4, [0, 0, 0, 1], log(3) / 10)
    logits = discriminator(features)[:, 0]
    expected = (F.softplus(logits[:3]).mean() + F.softplus(-logits[3])) / 2
    actual = discriminator.compute_loss(features, batch)
    assert actual.item() == pytest.approx(expected.item())
    (actual_gradient,) = torch.autograd.grad(actual, features)
    (unreversed_gradient,) = torch.autograd.grad(expected, features)
    assert torch.allclose(actual_gradient, -0.5 * unreversed_gradient, atol=1e-6)


def test_dann_adds_bottleneck():
    assert create_feature_method("dann")[0].linear.in_features == 256


def test_els_smooths_domain_targets():
    actual = [create_feature_method(name)[0].get_domain_smoothing() for name in ("sdat", "els")]
    assert actual == [0, 0.1]
    discriminator = Discriminator(1)
    discriminator.forward = lambda features: features
    logits = torch.tensor([[-log(9)], [log(9)]], requires_grad=True)
    loss = discriminator.compute_loss(logits, create_batch(logits, [0, 0], [0, 1]), 0.1)
    assert loss.item() == pytest.approx(-0.1 * log(0.1) - 0.9 * log(0.9))
    assert torch.autograd.grad(loss, logits)[0].abs().max() < 1e-6


def test_sdat_evaluates_gradient_after_ascent_step_of_rho():
    method, batch = create_feature_method("sdat", rho=0.5)
    model = method.classifier
    initial_weights = [weight.clone() for weight in model.parameters()]
    actual = compute_flat_gradient(compute_first_loss(method, batch), model)
    assert all(map(torch.equal, initial_weights, model.parameters(), strict=True))
    task_loss = method.compute_classification_loss(model(batch.inputs, None), batch)
    add_to_parameters(model, 0.5 * F.normalize(compute_flat_gradient(task_loss, model), dim=0))
    expected = compute_flat_gradient(method.compute_loss(model(batch.inputs, None), batch), model)
    assert torch.allclose(actual, expected, atol=1e-4)


def test_sdat_discriminator_input_is_outer_product():
    outputs = ClassifierOutput(None, None, torch.tensor([[1.0, -2]]), LOGITS[:1])
    actual = create_feature_method("sdat")[0].compute_discriminator_input(outputs)
    assert actual[0, :4].tolist() == pytest.approx([0.5, -1, 0.25, -0.5])


def test_class_confusion_of_confident_uniform_and_empty_batches():
    assert sdat.compute_class_confusion(99 * torch.eye(4)).item() == pytest.approx(0, abs=1e-6)
    assert sdat.compute_class_confusion(torch.zeros(5, 4)).item() == pytest.approx(0.75)
    assert sdat.compute_class_confusion(torch.zeros(0, 4)).item() == 0


def test_gini_impurity_is_zero_only_for_diverse_predictions():
    assert vlp_uda.compute_gini_impurity(torch.eye(2), torch.ones(2)) == 0
    probabilities = torch.tensor([[1.0, 0]] * 2)
    assert vlp_uda.compute_gini_impurity(probabilities, torch.tensor([1, 0.5])) == 0.75


def test_vlp_uda_adds_zero_shot_and_ramped_impurity_losses():
    # The zero-shot probabilities are 1/4, so KL(q‖p) is log(2)/4. Equal images have Gini ½ each.
    method, _ = create_feature_method("vlp_uda")
    outputs = ClassifierOutput(torch.zeros(2, FEATURE_WIDTH), None, None, LOGITS)
    for progress, impurity_loss in ((0, 0), (log(3) / 10, 0.5 * (0.25 + 0.025))):
        batch = create_batch(None, [0, 1], [0, 0], progress)
        expected = (log(2) + log(4)) / 2 + 0.1 * log(4) + impurity_loss
        assert method.compute_classification_loss(outputs, batch).item() == pytest.approx(expected)


@given(st.floats(0.3, 0.98), st.integers(0, 99))
def test_proco_logit_is_log_ratio_of_bessel_functions(mean_norm, seed):
    def compute_log_normalizer(vector):
        norm = vector.norm().item()
        return log(ive(511, norm)) + norm - 511 * log(norm)

    mean, noise = F.normalize(torch.randn(2, 1024, generator=torch.Generator().manual_seed(seed)))
    feature = F.normalize(mean + noise, dim=0) / 0.07
    scaled_mean = 1024 * mean_norm / (1 - mean_norm**2) * mean.double()
    expected = compute_log_normalizer(scaled_mean + feature) - compute_log_normalizer(scaled_mean)
    actual = proco.compute_contrastive_logits(feature[None], mean_norm * mean[None])
    assert actual.item() == pytest.approx(expected, abs=2e-3)


def test_proco_updates_class_means_from_two_extra_views():
    method, batch = create_feature_method("proco")
    assert batch.labels.view(3, -1).unique(dim=0).shape == (1, len(method.dataset))
    assert compute_first_loss(method, batch).isfinite()
    assert method.class_means.weights.equal(2 * method.class_sizes)


def test_boda_transfer_loss_uses_only_classes_in_both_domains():
    method, _ = create_feature_method("boda")
    method.domain_class_counts = torch.tensor([[4, 1], [1, 0]])
    method.centroids = RunningMeans(4, 1)
    method.centroids.add_features(torch.tensor([[0.0], [8], [16]]), torch.tensor([0, 1, 2]))
    # The first image's logits are −8/4 · ½ and −16/4 · ½. The second's class has no web image.
    features, groups = torch.tensor([[0.0], [5]]), torch.tensor([0, 1])
    assert method.compute_transfer_loss(features, groups).item() == pytest.approx(log(1 + math.e))
    assert method.compute_transfer_loss(features[1:], groups[1:]) == 0


def test_coral_loss_sums_mean_and_covariance_distances():
    features, is_source = torch.tensor([[0.0], [2], [0], [4]]), torch.arange(4) >= 2
    assert boda.compute_coral_loss(features, is_source) == 1 + (8 - 2) ** 2


def test_ltds_evaluates_virtual_step_on_other_domain():
    method, batch = create_feature_method("ltds", weight=0)
    actual = compute_flat_gradient(compute_first_loss(method, batch), method.classifier)
    candidates = []
    for is_meta_train in (batch.is_source, ~batch.is_source):
        method, _ = create_feature_method("balanced_softmax")
        ratio = is_meta_train.sum() / (~is_meta_train).sum()
        train_loss = compute_first_loss(method, batch.select(is_meta_train))
        train_gradient = min(1, ratio) * compute_flat_gradient(train_loss, method.classifier)
        add_to_parameters(method.classifier, -0.2 * train_gradient)
        test_loss = compute_first_loss(method, batch.select(~is_meta_train))
        test_gradient = compute_flat_gradient(test_loss, method.classifier)
        candidates.append(train_gradient + 0.3 * min(1, 1 / ratio) * test_gradient)
    assert any(torch.allclose(actual, expected, atol=1e-4) for expected in candidates)


def test_ltds_contrastive_loss_applies_margin():
    actual = ltds.compute_contrastive_loss(torch.ones(1, 2), torch.eye(2), torch.tensor([0]))
    assert actual.item() == pytest.approx(log(1 + math.exp(3)))


def test_ltds_augmentation_uses_variance_of_neighbor_classes():
    method, _ = create_feature_method("ltds")
    method.variances.add_features(torch.full((1, FEATURE_WIDTH), 2.0), torch.tensor([3]))
    actual, weight = method.compute_augmentation_offsets(torch.tensor([0]))[0], method.linear.weight
    assert torch.allclose(actual, (weight - weight[0]).square().sum(1), atol=1e-5)


def test_mhem_weights_loss_by_true_class_probability():
    outputs, batch = ClassifierOutput(None, None, None, LOGITS), create_batch(None, [0, 1], [0, 0])
    actual = create_feature_method("mhem")[0].compute_classification_loss(outputs, batch)
    assert actual.item() == pytest.approx((0.72**2 * log(2) + 0.77**2 * log(4)) / 2)


def test_attention_crops_and_erases_bounding_box():
    heatmaps, pixels = torch.zeros(1, 8, 8), torch.zeros(1, 3, 16, 16)
    heatmaps[0, 2:4, 4:], heatmaps[0, 7, 0], pixels[..., 4:8, 8:] = 1, 0.49, 200
    corners = [corner.tolist() for corner in attention.compute_bounding_box(heatmaps)]
    assert corners == [[[0.5, 0.25]], [[1, 0.5]]]
    assert (attention.crop_region(pixels, heatmaps)[..., 2:-2, 1:] == 200).all()
    assert attention.erase_region(pixels, heatmaps, torch.ones(3, 1, 1)).equal(pixels / 200)
    constant_map = attention.compute_activation_map(torch.ones(1, 2, 1, 1), torch.ones(1, 2))
    assert torch.allclose(attention.crop_region(pixels, constant_map), pixels, atol=1e-3)


def test_cmal_trains_deep_to_shallow_and_sums_image_and_crop_logits(tiny_resnet):
    method, batch = create_pixel_method("cmal", tiny_resnet)
    head = method.head
    modules = [*(expert.classifier for expert in head.experts), head.joint_classifier]
    actual = [list_has_gradient(step.loss, modules) for step in method.training_steps(batch)]
    assert actual == [[0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]]
    method.trainable_modules.eval()
    image_output = head.run_experts(method.backbone, batch.inputs)
    joint_crop = head.compute_attention_crops(batch.inputs, image_output)[3]
    expected = sum([*image_output.logits, *head.run_experts(method.backbone, joint_crop).logits])
    assert torch.allclose(method.classifier(batch.inputs, None).logits, expected, atol=1e-5)


def test_prenet_trains_stages_in_order_and_rewards_divergence(tiny_resnet):
    method, batch = create_pixel_method("prenet", tiny_resnet)
    head, losses = method.head, [step.loss for step in method.training_steps(batch)]
    modules = [*(expert.classifier for expert in head.experts), head.query_key_projections]
    assert [list_has_gradient(loss, modules) for loss in losses] == torch.eye(4).tolist()
    ensemble = head.run_experts(method.backbone, batch.inputs)
    features = [output.feature for output in ensemble.expert_outputs]
    joint_loss = F.cross_entropy(ensemble.joint_logits, batch.labels[:, 0])
    expected = 2 * joint_loss - prenet.compute_mean_divergence(features) / 2
    assert losses[3].item() == pytest.approx(expected.item(), rel=1e-4)


def test_prenet_mean_divergence_matches_formula():
    actual = prenet.compute_mean_divergence([LOGITS[:1, 1:3], LOGITS[:1, 1:3].flip(1)])
    assert actual.item() == pytest.approx(log(2) / 3, abs=1e-3)


def test_parnet_erases_cropped_regions_and_detaches_joint_classifier(tiny_resnet, monkeypatch):
    method, batch = create_pixel_method("parnet", tiny_resnet)
    head, backbone = method.head, method.backbone
    quadrants = iter(torch.eye(4).view(4, 1, 2, 2).expand(-1, len(batch.labels), -1, -1))
    monkeypatch.setattr(attention, "compute_activation_map", lambda *_: next(quadrants))
    erased_fractions, extract_feature_maps = [], head.auxiliary.extract_feature_maps

    def record_erased_fraction(pixels):
        erased_fractions.append((pixels == backbone.mean).float().mean())
        return extract_feature_maps(pixels)

    head.auxiliary.extract_feature_maps = record_erased_fraction
    actual = compute_flat_gradient(compute_first_loss(method, batch), backbone)
    assert erased_fractions == [0.25, 0.5]
    logits = head.primary_classifier(backbone.extract_feature_maps(batch.inputs)[-1].mean((2, 3)))
    expected = compute_flat_gradient(F.cross_entropy(logits, batch.labels[:, 0]), backbone)
    assert torch.allclose(actual, expected, atol=1e-5)


def test_forward_with_perturbation_preserves_batch_statistics(tiny_resnet):
    method, batch = create_pixel_method("erm", tiny_resnet)
    classifier = method.classifier.train()
    gradient = compute_gradient(compute_first_loss(method, batch), classifier)
    expected = [buffer.clone() for buffer in classifier.buffers()]
    forward_with_perturbation(classifier, 1, gradient, batch)
    assert all(map(torch.equal, classifier.buffers(), expected, strict=True))
