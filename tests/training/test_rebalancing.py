"""Phase II's herding, CutMix masks, balanced set and losses."""

import math

import pytest
import torch
from helpers import write_params
from hypothesis import given
from hypothesis import strategies as st

from foodtail.training.batches import Batch, compute_area_fractions
from foodtail.training.losses import compute_balanced_softmax_loss, compute_distillation_loss
from foodtail.training.rebalancing import mixing
from foodtail.training.rebalancing.balanced_set import build_balanced_set
from foodtail.training.rebalancing.herding import undersample_class


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def test_undersample_class_selects_expected_indices():
    features = torch.tensor([[1.0], [1.5], [-2], [6], [-6.5]])  # their mean is 0
    assert undersample_class(features, 2, "nearest", create_generator()).tolist() == [0, 1]
    assert undersample_class(features, 3, "icarl", create_generator()).tolist() == [
        0,
        2,
        1,
    ]  # sums 1, -1, 0.5


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from(["nearest", "icarl", "random"]))
def test_undersample_class_returns_distinct_indices(count, keep_count, strategy):
    indices = undersample_class(
        torch.randn(count, 3, generator=create_generator()),
        keep_count,
        strategy,
        create_generator(),
    )
    assert len(set(indices.tolist())) == len(indices) == min(keep_count, count)


def test_find_most_similar_ranks_by_cosine():
    candidates = torch.tensor([[0.1, 0], [9, 9], [0, 1]])
    actual = mixing.find_most_similar(torch.tensor([[1.0, 0]]), candidates, 4)
    assert actual.tolist() == [[0, 1, 2, 0]]


@pytest.mark.parametrize("image_size", [4, 32])
def test_cutmix_mask_keeps_square_of_tail_image(image_size):
    for source_masks in mixing.sample_cutmix_masks(100, 1, image_size, create_generator()):
        rows, columns = (source_masks == 0).nonzero().T
        height, width = (
            int(positions.max() - positions.min()) + 1 for positions in (rows, columns)
        )
        assert 0 < height == width < image_size
        assert len(rows) == height * width


def sample_area_fractions(k, background):
    masks = mixing.sample_cutmix_masks(2000, k, 32, create_generator(), 0, background)
    return compute_area_fractions(masks, k)


def test_tail_background_area_decreases_with_k():
    actual = [sample_area_fractions(k, "tail")[:, 0].mean().item() for k in (0, 1, 3, 10)]
    assert actual == pytest.approx([1, 0.67, 0.35, 0.1], abs=0.03)


@pytest.mark.parametrize("k", [1, 3, 10])
def test_head_background_shares_constant_area_among_partners(k):
    actual = sample_area_fractions(k, "head").mean(0)
    assert actual[0].item() == pytest.approx(1 / 3, abs=0.02)
    assert actual.min() > 0


@given(
    st.integers(0, 100),
    st.integers(2, 40),
    st.floats(0, 0.99),
    st.sampled_from(["head", "tail"]),
    st.integers(0, 99),
)
def test_every_mix_shows_its_tail_image(k, image_size, min_box, background, seed):
    masks = mixing.sample_cutmix_masks(
        50, k, image_size, create_generator(seed), min_box, background
    )
    min_length = max(1, int(min_box * image_size))
    assert (masks == 0).sum((1, 2)).min() >= min_length**2


@given(st.integers(0, 6), st.integers(2, 9), st.integers(0, 99))
def test_area_fractions_match_applied_masks(k, image_size, seed):
    source_masks = mixing.sample_cutmix_masks(3, k, image_size, create_generator(seed))
    images = torch.eye(1 + k)[None, :, :, None, None].expand(3, -1, -1, image_size, image_size)
    actual = mixing.apply_masks(images, source_masks).mean((2, 3))
    assert torch.allclose(actual, compute_area_fractions(source_masks, k))


def rebalance_classes(counts, web_count=0, **settings):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    labels = torch.cat([labels, torch.zeros(web_count, dtype=torch.long)])
    is_source = torch.arange(len(labels)) >= sum(counts)
    params = write_params({"phase2": settings}).phase2
    features = torch.randn(len(labels), 4, generator=create_generator())
    balanced_set = build_balanced_set(
        features,
        labels,
        is_source,
        create_generator(),
        undersampling=params.undersampling,
        oversampling=params.oversampling,
    )
    indices = torch.cat(
        [balanced_set.kept_head_indices, balanced_set.unchanged_indices, balanced_set.added_indices]
    )
    return balanced_set, labels[indices[~is_source[indices]]].bincount().tolist()


def test_balanced_set_resamples_classes_to_mean_and_keeps_web_images():
    balanced_set, counts = rebalance_classes([12, 0, 2, 1], web_count=3)
    assert counts == [5, 0, 5, 5]
    assert sorted(
        [*balanced_set.kept_head_indices.tolist(), *balanced_set.removed_head_indices.tolist()]
    ) == list(range(12))
    assert balanced_set.unchanged_indices.tolist() == list(range(12, 18))


def test_balanced_set_can_disable_undersampling_or_oversampling():
    balanced_set, counts = rebalance_classes([12, 2, 1], undersampling="none")
    assert (counts, len(balanced_set.get_partner_indices("removed"))) == ([12, 5, 5], 12)
    assert rebalance_classes([12, 2, 1], oversampling=False)[1] == [5, 2, 1]


def test_balanced_set_preserves_balanced_input():
    balanced_set, counts = rebalance_classes([4, 4])
    assert (counts, len(balanced_set.added_indices)) == ([4, 4], 0)


def test_balanced_softmax_loss_uses_counts_of_image_domain():
    counts = torch.tensor([[3, 1], [0, 2]])

    def compute_loss(is_source, label_weights):
        labels = torch.tensor([[0, 1]])
        batch = Batch(
            labels, None, torch.tensor([is_source]), labels, torch.tensor([label_weights])
        )
        return compute_balanced_softmax_loss(torch.zeros(1, 2), batch, counts).item()

    assert compute_loss(False, [1, 0]) == pytest.approx(-math.log(3 / 4))
    assert compute_loss(False, [0.5, 0.5]) == pytest.approx(
        -(math.log(3 / 4) + math.log(1 / 4)) / 2
    )
    assert compute_loss(True, [0, 1]) == pytest.approx(0, abs=1e-3)  # a count of zero gives no NaN


def test_distillation_loss_matches_formula():
    student, teacher = torch.tensor([[3.0, 1]]).log(), torch.tensor([[2.0, 1]]).log()
    expected = -(0.8 * math.log(0.9) + 0.2 * math.log(0.1))  # at T = 0.5 the odds are squared
    assert compute_distillation_loss(student, teacher, 0.5).item() == pytest.approx(expected)


def test_cutmix_min_box_bounds_box_size():
    box_sizes = (
        (mixing.sample_cutmix_masks(300, 1, 20, create_generator(), min_box=0.7) == 0).any(2).sum(1)
    )
    assert set(box_sizes.tolist()) == set(range(14, 20))
