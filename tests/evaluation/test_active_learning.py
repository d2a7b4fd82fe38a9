import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_dishes import SyntheticDishes

from foodtail.evaluation.active_learning import suggestions
from foodtail.evaluation.active_learning.selection import Candidates, select_batch
from foodtail.evaluation.active_learning.suggestions import SCHEMA, rank_unlabeled_images

CLASS_SIZES = [30, 20, 12, 8, 6, 2, 1, 1]


def rank_images(dishes, labeled, pool, count):
    return rank_unlabeled_images(
        labeled, pool.drop("label"), dishes.classes, dishes.class_embeddings, count=count
    )


def list_dishes(table):
    return [int(path[:2]) for path in table["path"]]


@pytest.mark.parametrize(
    ("probabilities", "class_sizes", "embedding_indices", "expected"),
    [
        pytest.param([[1, 0, 0], [0, 1, 0]], [9, 1], [0, 1], [1, 0], id="rare class"),
        pytest.param([[1, 0, 0], [0.5, 0.5, 0]], [5, 5], [0, 1], [1, 0], id="uncertain"),
        pytest.param([[1, 0, 0]] * 3, [5, 5], [0, 0, 1], [0, 2, 1], id="duplicate"),
        pytest.param([[1, 0, 0], [1, 0, 0], [0, 1, 0]], [0, 0], [0, 1, 2], [0, 2, 1], id="spread"),
    ],
)
def test_select_batch_orders_candidates(probabilities, class_sizes, embedding_indices, expected):
    ones, embeddings = torch.ones(len(expected)), torch.eye(3)[embedding_indices]
    candidates = Candidates(torch.tensor(probabilities).float(), embeddings, 0 * ones, ones)
    assert select_batch(candidates, torch.tensor(class_sizes).float(), 10) == expected


@pytest.mark.parametrize("shortlist_size", [1000, 30])
def test_unknown_dishes_are_clustered_and_rare_classes_follow(monkeypatch, shortlist_size):
    monkeypatch.setattr(suggestions, "SHORTLIST_SIZE", shortlist_size)
    dishes = SyntheticDishes(len(CLASS_SIZES))
    labeled, known = dishes.sample_classes(CLASS_SIZES), dishes.sample_classes([60, 40, *[2] * 6])
    pool = pl.concat([known, dishes.sample_images(20, 18), dishes.sample_images(21, 5)])
    table = rank_images(dishes, labeled, pool, 5)
    assert list_dishes(table.filter(rank=1, cluster=1, reason="unknown_dish")) == [20] * 18
    assert list_dishes(table.filter(rank=2, cluster=2, reason="unknown_dish")) == [21] * 5
    singles = table.filter(pl.col("cluster").is_null(), reason="rare_class")
    assert singles["rank"].to_list() == [3, 4, 5]
    assert {6, 7} <= set(list_dishes(singles))
    assert list(map(int, singles["predicted"])) == list_dishes(singles)


@settings(max_examples=15)
@given(
    sizes=st.lists(st.integers(0, 3), min_size=1, max_size=3).filter(any),
    pool_sizes=st.lists(st.integers(0, 4), min_size=5, max_size=5).filter(any),
    count=st.integers(1, 25),
)
def test_tiny_project_ranks_each_image_at_most_once(sizes, pool_sizes, count):
    dishes = SyntheticDishes(len(sizes))
    pool = dishes.sample_classes(pool_sizes)
    table = rank_images(dishes, dishes.sample_classes(sizes), pool, count)
    ranks = table["rank"].unique(maintain_order=True).to_list()
    assert table.schema == SCHEMA
    assert table["digest"].is_unique().all()
    assert table["rank"].is_sorted()
    assert table["probability"].is_finite().all()
    assert ranks == list(range(1, len(ranks) + 1))
    assert len(ranks) == count or (len(ranks) < count and len(table) == len(pool))


def test_empty_pool_gives_empty_table():
    dishes = SyntheticDishes(2)
    labeled = dishes.sample_classes([2, 2])
    assert rank_images(dishes, labeled, labeled.clear(), 5).equals(SCHEMA.to_frame())
