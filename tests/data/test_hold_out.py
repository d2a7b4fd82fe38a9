"""The hold-out with duplicates and groups, and its history in held_out.yaml."""

import itertools
import shutil
from pathlib import Path

import polars as pl
import pytest
from helpers import REPO, create_texture, edit_params, read_json, run_split, run_stages, save_image
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ImageOps

from foodtail.core.errors import FoodtailError
from foodtail.data.splits.hold_out import assign_hold_out_split
from foodtail.data.splits.seeding import hash_to_uniform
from foodtail.data.splits.split_history import (
    HISTORY_PATH,
    format_history_key,
    read_previous_splits,
)

SEEDS = st.integers(0, 1000)
FRACTIONS = st.sampled_from([0.1, 0.2, 0.5])
ROWS = st.lists(st.tuples(st.integers(0, 4), st.none() | st.integers(0, 8)), min_size=2)


def create_table(rows):
    """Each row is (class index, group index or None). Its digest is its row index."""
    cells = [
        (f"c{label}", None if group is None else f"g{group}", str(index))
        for index, (label, group) in enumerate(rows)
    ]
    return pl.DataFrame(cells, dict.fromkeys(["label", "group", "digest"], pl.String), orient="row")


def get_test_values(images, column):
    return set(images.filter(split="test")[column].drop_nulls())


def write_duplicate(directory, original, variant, *, mirror=False):
    """Write crop number `variant` of the image numbered `original`."""
    left, top = 3 * variant, 2 * variant
    image = create_texture(5000 + original).crop((left, top, left + 220, top + 165))
    file = directory / f"c{original % 2}/{original}-{variant}.jpg"
    save_image(ImageOps.mirror(image) if mirror else image, file, quality=90)


def get_original_splits(images):
    return {
        (int(Path(path).stem.split("-")[0]), name) for path, name in images["path", "split"].rows()
    }


def write_user_table(directory, users, first_seed=7000):
    lines = ["path,label,user"]
    for index, user in enumerate(users):
        file = save_image(create_texture(first_seed + index), directory / f"images/{index}.jpg")
        lines.append(f"images/{file.name},c{index % 2},{user}")
    (directory / "labels.csv").write_text("\n".join(lines))


USERS = [name for name in ("annabel", "boris", "carmen", "dmitri", "esther") for _ in range(4)]


@given(st.lists(st.integers(0, 4), min_size=1), FRACTIONS, SEEDS)
def test_independent_images_are_split_by_priority(labels, fraction, seed):
    images, expected = create_table([(label, None) for label in labels]), set()
    for class_rows in images.partition_by("label"):
        priorities = {
            digest: hash_to_uniform(seed, "test", digest) for digest in class_rows["digest"]
        }
        if len(priorities) >= 3:
            first, *middle, _ = sorted(priorities, key=priorities.get)
            expected |= {first, *(digest for digest in middle if priorities[digest] < fraction)}
    previous = assign_hold_out_split(images, 0.5, seed + 1)["split"]
    assert (
        get_test_values(assign_hold_out_split(images, fraction, seed, previous=previous), "digest")
        == expected
    )


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=9), min_size=2, max_size=7),
    FRACTIONS,
    SEEDS,
)
def test_group_selection_is_as_close_as_exhaustive_search(groups, fraction, seed):
    rows = [(label, group) for group, labels in enumerate(groups) for label in labels]
    errors = [
        abs(sum(group in subset for _, group in rows) - fraction * len(rows))
        for size in range(1, len(groups))
        for subset in itertools.combinations(range(len(groups)), size)
        if {label for label, group in rows if group not in subset} == {label for label, _ in rows}
    ]
    test_count = len(assign_hold_out_split(create_table(rows), fraction, seed).filter(split="test"))
    expected = min(errors, default=fraction * len(rows))
    assert abs(test_count - fraction * len(rows)) == pytest.approx(expected)


@given(ROWS, st.lists(ROWS, max_size=3), SEEDS)
def test_tested_groups_stay_tested_and_a_rerun_is_identical(rows, additions, seed):
    before = assign_hold_out_split(create_table(rows), 0.2, seed)
    for addition in additions:
        rows = [*rows, *addition]
        previous = before["split"].extend_constant(None, len(addition))
        after = assign_hold_out_split(create_table(rows), 0.2, seed, previous=previous)
        assert get_test_values(after, "group") >= get_test_values(before, "group")
        assert assign_hold_out_split(create_table(rows), 0.2, seed, previous=after["split"]).equals(
            after
        )
        before = after


@given(ROWS, st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99))), SEEDS)
@example([(0, 0), (1, 1), (0, None), (2, None), (0, None), (0, None)], [(0, 1), (2, 3), (4, 5)], 1)
def test_duplicates_are_divided_only_between_groups(rows, indices, seed):
    pairs = [(a % len(rows), b % len(rows)) for a, b in indices]
    duplicates = [(str(a), str(b)) for a, b in pairs]
    images = assign_hold_out_split(create_table(rows), 0.2, seed, duplicates=duplicates)
    train = images.filter(split="train")
    assert set(train["label"]) == set(images["label"])
    assert not set(train["group"]) & get_test_values(images, "group")
    if images["group"].drop_nulls().n_unique() < 2:
        assert all(images["split"][a] == images["split"][b] for a, b in pairs)


@given(SEEDS, st.integers(0, 50), st.sampled_from([1, 4]))
def test_added_duplicate_changes_no_split(seed, original, set_size):
    rows = [(index // set_size % 3, None) for index in range(51 * set_size)]
    chains = [(str(index - 1), str(index)) for index in range(len(rows)) if index % set_size]
    before = assign_hold_out_split(create_table(rows), 0.2, seed, duplicates=chains)["split"]
    if set_size > 1:
        assert 9 <= (before == "test").sum() / set_size <= 12
    first_index = original * set_size
    after = assign_hold_out_split(
        create_table([*rows, rows[first_index]]),
        0.2,
        seed,
        duplicates=[*chains, (str(first_index), str(len(rows)))],
        previous=before.extend_constant(None, 1),
    )
    assert after["split"].to_list() == [*before, before[first_index]]


@pytest.mark.parametrize("link_count", [1, 9])
def test_groups_that_share_a_duplicate_still_meet_the_fraction(link_count):
    images = create_table([(index % 2, index // 4) for index in range(40)])
    duplicates = [(str(4 * group + 3), str(4 * group + 4)) for group in range(link_count)]
    for seed in range(8):
        splits = assign_hold_out_split(images, 0.2, seed, duplicates=duplicates)["split"]
        assert (splits == "test").sum() == 8
        assert link_count > 1 or splits[3] == splits[4]


@pytest.mark.parametrize("mirror", [False, True])
def test_split_keeps_all_duplicates_together(image_directory, mirror):
    for original, variant in itertools.product(range(14), range(2)):
        write_duplicate(image_directory, original, variant, mirror=mirror and variant == 1)
    before = run_split()
    assert (len(before), len(get_original_splits(before))) == (28, 14)
    assert 2 <= len(before.filter(split="test")) / 2 <= 6
    for original in range(14):
        write_duplicate(image_directory, original, 2)
    assert get_original_splits(run_split()) == get_original_splits(before)
    assert read_json("data/split_summary.json")["copies"] == []


@pytest.mark.parametrize("kept_path", [HISTORY_PATH, Path("data/splits.parquet")])
def test_history_survives_in_either_file(image_directory, kept_path):
    """A fresh clone has only the history, and a run cache hit restores only the splits."""
    write_user_table(image_directory, USERS)
    (test_user,) = get_test_values(run_split(), "group")
    assert test_user not in HISTORY_PATH.read_text()
    content = kept_path.read_bytes()
    shutil.rmtree("data")
    HISTORY_PATH.unlink()
    kept_path.parent.mkdir(exist_ok=True)
    kept_path.write_bytes(content)
    write_user_table(image_directory, [*USERS, *[test_user] * 6])
    run_stages("download")
    Path("data/splits.parquet").unlink(missing_ok=True)
    assert get_test_values(run_split(), "group") == {test_user}


def test_history_does_not_affect_other_settings_or_images(image_directory):
    write_user_table(image_directory, USERS)
    edit_params({"split": {"test_fraction": 0.6}})
    run_split()
    edit_params({"split": {"test_fraction": 0.2}})
    (test_user,) = get_test_values(run_split(), "group")
    write_user_table(image_directory, [*USERS, *[test_user] * 6], first_seed=8000)
    assert test_user not in get_test_values(run_split(), "group")


def test_history_format_1():
    shutil.copy(REPO / "tests/formats/held_out-1.yaml", HISTORY_PATH)
    images = create_table([(0, 1), (0, None), (0, None), (0, None)])
    actual = read_previous_splits(images, format_history_key(0, 0.2))
    assert actual.to_list() == ["test", "test", "train", None]


@pytest.mark.parametrize("content", ["<<<<<<< HEAD", '{"format": 2, "splits": {}}'])
def test_unreadable_history_names_the_remedy(content):
    HISTORY_PATH.write_text(content)
    with pytest.raises(FoodtailError, match="restore the file from git"):
        read_previous_splits(create_table([(0, 1)]), "")
