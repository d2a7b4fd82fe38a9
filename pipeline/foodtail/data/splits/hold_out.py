"""Select a test split for a dataset that has none.

A component is an image with its duplicates and its group, and is never divided. Its random priority
is a hash of the seed and its name, so renaming or adding images does not reshuffle the others.
Components with lower priority values are held out first.
"""

from collections.abc import Collection

import polars as pl

from foodtail.data.splits.components import GROUP_PREFIX, find_components
from foodtail.data.splits.seeding import hash_to_uniform
from foodtail.data.splits.subset_sum import select_closest_subset

MIN_TESTED_CLASS_SIZE = 3
# A group with more classes is a user and not a meal. If each such group were held out to cover its
# rarest class, few would remain for training.
MAX_CLASSES_PER_MEAL = 5
MAX_ITERATIONS = 5

PRIORITY, IS_TEST = pl.col("priority"), pl.col("is_test")
IS_GROUP = pl.col("component").str.starts_with(GROUP_PREFIX)
HAS_DUPLICATES = ~IS_GROUP & (pl.col("digest").n_unique().over("component") > 1)
type DigestPairs = Collection[tuple[str, str]]


def assign_hold_out_split(
    images: pl.DataFrame,
    fraction: float,
    seed: int,
    *,
    duplicates: DigestPairs = (),
    leaked_duplicates: DigestPairs = (),
    previous: pl.Series | None = None,
) -> pl.DataFrame:
    """Assign about `fraction` of each class to test: at least one image, but never all.

    `duplicates` were found among all images, and `leaked_duplicates` across an earlier split.
    `previous` is each row's recorded split, or null.
    """
    components = find_components(images, duplicates)
    table = images.select("label", "digest", "group").with_columns(
        previous=pl.lit(None, pl.String) if previous is None else previous, component=components
    )
    priorities = _sample_priorities(table, seed)
    pairs = [*duplicates, *leaked_duplicates]
    partitions = [find_components(images, pairs, merge_groups=flag) for flag in (True, False)]
    if partitions[0].equals(partitions[1]):
        partitions.pop()
    candidates = [
        table.with_columns(component=partition, priority=partition.replace_strict(priorities))
        for partition in partitions
    ]
    splits = table["previous"]
    # Iterate to a fixed point, so that a rerun with this result as `previous` reproduces it.
    for _ in range(MAX_ITERATIONS):
        results = [
            _assign_test_rows(candidate.with_columns(previous=splits), fraction)
            for candidate in candidates
        ]
        is_test = _choose_result(results, images["label"], fraction)
        previous_splits = splits
        splits = is_test.replace_strict({True: "test", False: "train"}, return_dtype=pl.String)
        if splits.equals(previous_splits):
            break
    return images.with_columns(split=splits)


def _sample_priorities(images: pl.DataFrame, seed: int) -> dict[str, float]:
    """Return the priority of each possible component name.

    New sets of duplicates get evenly spaced priorities in each class (systematic sampling). That is
    unbiased only for sets that were found independently of any split.
    """
    names = images.select(pl.coalesce(GROUP_PREFIX + pl.col("group"), "digest")).to_series()
    priorities = {name: hash_to_uniform(seed, "test", name) for name in names.unique()}
    new_sets = (
        images.filter(HAS_DUPLICATES, pl.col("previous").is_null().all().over("component"))
        .group_by("component")
        .agg(pl.col("label").min())
    )
    for (components,) in new_sets.group_by("label").agg("component").select("component").rows():
        offset = hash_to_uniform(seed, "offset", min(components))
        for rank, component in enumerate(sorted(components, key=priorities.__getitem__)):
            priorities[component] = (rank + offset) / len(components)
    return priorities


def _choose_result(results: list[pl.Series], labels: pl.Series, fraction: float) -> pl.Series:
    """Prefer merging groups that share a duplicate, unless the test size error is much larger.

    Merging is also rejected if it takes a class's last training image into the test split.
    """
    merged, separate = results[0], results[-1]
    if labels.filter(~merged).n_unique() < labels.filter(~separate).n_unique():
        return separate
    target = fraction * len(labels)
    merged_error, separate_error = (
        abs(int(result.sum()) - target) for result in (merged, separate)
    )
    is_far_worse = merged_error > separate_error + target / 2
    return separate if is_far_worse or not merged.any() else merged


def _assign_test_rows(images: pl.DataFrame, fraction: float) -> pl.Series:
    """Return whether each row is in the test split."""
    was_tested, was_trained = (
        _check_any_in_component(pl.col("previous").eq_missing(split)) for split in ("test", "train")
    )
    if images.select(was_tested.all()).item():  # nothing would be left to train on
        was_tested = pl.lit(False)
    # A priority outside [0, 1) keeps a component in its recorded split.
    shift = (
        pl.when(was_tested & (IS_GROUP | HAS_DUPLICATES))
        .then(-1)
        .when(was_trained & HAS_DUPLICATES)
        .then(1)
        .otherwise(0)
    )
    is_testable, is_needed, is_first = map(pl.col, ("is_testable", "is_needed", "is_first"))
    images = (
        images.with_columns(
            priority=PRIORITY + shift,
            is_testable=pl.col("component").n_unique().over("label") >= MIN_TESTED_CLASS_SIZE,
            is_meal=pl.col("label").n_unique().over("component") <= MAX_CLASSES_PER_MEAL,
        )
        .with_columns(
            is_needed=(PRIORITY.max().over("label") == PRIORITY) | (~IS_GROUP & ~is_testable)
        )
        .with_columns(is_needed=_check_any_in_component(is_needed))
        .with_columns(
            is_first=(PRIORITY.filter(~is_needed).min().over("label") == PRIORITY) & is_testable
        )
        .with_columns(is_first=_check_any_in_component(is_first.fill_null(False)))
        .with_columns(
            is_test=pl.when(IS_GROUP)
            .then(PRIORITY < 0)
            .otherwise(~is_needed & (is_first | (fraction > PRIORITY)))
        )
    )
    selected = _select_groups(images, fraction)
    return images.select(IS_TEST | pl.col("component").is_in(selected)).to_series()


def _select_groups(images: pl.DataFrame, fraction: float) -> list[str]:
    """Return the additional groups that bring the test split closest to `fraction` of `images`."""
    train_rows = images.filter(~IS_TEST)
    groups = (
        train_rows.filter(IS_GROUP)
        .group_by("component")
        .agg(
            pl.col("label").unique(),
            pl.col("priority", "is_needed", "is_first", "is_meal").first(),
            size=pl.len(),
        )
        .sort("is_needed", ~(pl.col("is_first") & pl.col("is_meal")), "priority")
    )
    capacity = train_rows.group_by("label").agg(pl.col("component").n_unique() - 1)
    test_count = len(images) - len(train_rows)
    indices = select_closest_subset(
        groups["size"].to_list(),
        groups["label"].to_list(),
        dict(capacity.iter_rows()),
        fraction * len(images) - test_count,
        allow_empty=test_count > 0,
    )
    return groups["component"].gather(indices).to_list()


def _check_any_in_component(condition: pl.Expr) -> pl.Expr:
    """Return whether `condition` holds for any row of the row's component."""
    return condition.any().over("component")
