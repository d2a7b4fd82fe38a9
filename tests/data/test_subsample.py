from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foodtail.config.data_params import ProfileParams
from foodtail.core.errors import FoodtailError
from foodtail.data.splits.hold_out import assign_hold_out_split
from foodtail.data.splits.subsample import subsample_classes

CLASS_SIZES = st.lists(st.integers(1, 30), min_size=2, max_size=6)
SEEDS = st.integers(0, 1000)


def create_table(counts):
    names = [(f"c{label}", f"c{label}/{i}") for label, n in enumerate(counts) for i in range(n)]
    return pl.DataFrame(names, ["label", "path"], orient="row").with_columns(
        digest="path", group=pl.lit(None, pl.String)
    )


def subsample_table(images, seed=0, domain="target", **settings):
    base = {"profile": "pareto", "pareto_alpha": 6, "order": "size"} | dict.fromkeys(
        ["imbalance_ratio", "max_per_class", "frequencies"]
    )
    return subsample_classes(images, ProfileParams(**base | settings), seed, domain)


def select_test_paths(images, seed):
    return set(assign_hold_out_split(images, 0.2, seed).filter(split="test")["path"])


@given(CLASS_SIZES, SEEDS, st.floats(1, 30))
def test_higher_ratio_selects_a_subset(counts, seed, ratio):
    low_ratio, high_ratio = (
        subsample_table(create_table(counts), seed, imbalance_ratio=r) for r in (ratio, 2 * ratio)
    )
    assert set(high_ratio["path"]) <= set(low_ratio["path"])
    assert high_ratio["label"].n_unique() == len(counts)


@given(CLASS_SIZES, SEEDS)
def test_subsample_is_independent_of_row_order(counts, seed):
    images = create_table(counts)
    assert subsample_table(images, seed, imbalance_ratio=5).equals(
        subsample_table(images.reverse(), seed, imbalance_ratio=5)
    )


def test_classes_are_ranked_by_size_and_small_class_keeps_all_images():
    actual = subsample_table(
        create_table([2, 40, 3]), profile="exponential", imbalance_ratio=16, max_per_class=16
    )
    assert Counter(actual["label"]) == {"c1": 16, "c2": 3, "c0": 1}


def test_ties_are_broken_by_seed_and_domain():
    def count_labels(seed, domain):
        return Counter(
            subsample_table(create_table([20] * 8), seed, domain, imbalance_ratio=20)["label"]
        )

    assert count_labels(0, "target") != count_labels(1, "target")
    assert count_labels(0, "target") != count_labels(0, "source")


def test_natural_profile_applies_only_max_per_class():
    assert len(subsample_table(create_table([9, 2]), profile="natural")) == 11
    assert len(subsample_table(create_table([9, 2]), profile="natural", max_per_class=4)) == 6


def test_consumption_profile_looks_up_frequencies_by_class_name():
    actual = subsample_table(
        create_table([20, 10]), profile="consumption", frequencies={"C 1": 8, "c0": 2}
    )
    assert Counter(actual["label"]) == {"c0": 5, "c1": 10}
    with pytest.raises(FoodtailError, match="no entry for c1"):
        subsample_table(create_table([20, 10]), profile="consumption", frequencies={"c0": 2})


@given(CLASS_SIZES, SEEDS)
def test_hold_out_tests_each_eligible_class_and_empties_none(counts, seed):
    images = assign_hold_out_split(create_table(counts), 0.2, seed)
    assert images.filter(split="train")["label"].n_unique() == len(counts)
    assert set(images.filter(split="test")["label"]) == {
        f"c{label}" for label, count in enumerate(counts) if count >= 3
    }


def test_hold_out_is_stable_when_images_are_added():
    before, after = create_table([200, 100]), create_table([300, 150, 40])
    assert select_test_paths(before, 0) == select_test_paths(after, 0) & set(before["path"])
    assert 45 <= len(select_test_paths(before, 0)) <= 75
