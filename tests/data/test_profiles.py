from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foodtail.data.splits import profiles
from foodtail.data.splits.class_groups import assign_groups

# He et al., Table 1: the consumption frequency of each of VFN-LT's 74 foods.
VFN_FREQUENCIES = """
8275 3591 3468 3297 3111 3002 2737 2504 2325 1923 1912 1909 1812 1794 1730 1694 1693 1326 1173
1082 1030 1026 962 854 802 771 742 718 681 634 589 575 562 555 487 470 470 465 454 429 413 409 408
405 393 342 317 316 315 313 308 302 284 251 230 223 219 213 205 199 183 182 178 175 157 143 135 133
113 95 93 82 54 39
"""


def test_pareto_counts_match_food101_lt():
    counts = profiles.compute_pareto_counts(101, 750, 150, alpha=6)
    assert (sum(counts), counts[0], counts[-1]) == (11_650, 750, 5)
    assert Counter(assign_groups(counts, "mean")) == {"head": 28, "tail": 73}


@pytest.mark.parametrize(("max_count", "expected"), [(750, 16_454), (710, 15_571)])
def test_exponential_counts_match_upmc_eth(max_count, expected):
    assert sum(profiles.compute_exponential_counts(101, max_count, 100)) == expected


def test_consumption_counts_match_vfn_lt():
    counts = profiles.compute_consumption_counts(
        [int(word) for word in VFN_FREQUENCIES.split()], 288
    )
    assert (sum(counts), counts[0], counts[-1]) == (2_446, 288, 1)
    assert Counter(assign_groups(counts, "mean")) == {"head": 22, "tail": 52}


def test_assign_groups_by_counts_and_by_thirds():
    counts = profiles.compute_exponential_counts(101, 750, 100)
    assert Counter(assign_groups(counts, "counts")) == {"head": 52, "medium": 33, "tail": 16}
    assert assign_groups(counts, "thirds") == ["head"] * 33 + ["medium"] * 34 + ["tail"] * 34
    assert assign_groups([71, 70, 15, 14], "counts") == ["head", "medium", "medium", "tail"]
    assert assign_groups([1, 9, 5], "thirds") == ["tail", "head", "medium"]


@given(st.lists(st.integers(1, 50), min_size=2, max_size=9))
def test_thirds_assigns_largest_class_to_head_and_smallest_to_tail(counts):
    groups = assign_groups(counts, "thirds")
    assert (max(counts), "head") in zip(counts, groups, strict=True)
    assert (min(counts), "tail") in zip(counts, groups, strict=True)


@given(st.integers(2, 200), st.integers(1, 2000), st.floats(1, 1000), st.floats(1, 10))
def test_counts_decrease_with_rank_and_ratio(class_count, max_count, ratio, factor):
    for profile in (
        profiles.compute_exponential_counts,
        lambda *args: profiles.compute_pareto_counts(*args, alpha=6),
    ):
        counts, steeper = (profile(class_count, max_count, r) for r in (ratio, ratio * factor))
        assert counts == sorted(counts, reverse=True)
        assert counts[0] == max_count
        assert all(
            1 <= steeper_count <= count
            for steeper_count, count in zip(steeper, counts, strict=True)
        )
