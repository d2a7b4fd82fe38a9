"""Images listed in a CSV file, groups of related images, and classes.csv."""

import shutil
import unicodedata
from pathlib import Path

import polars as pl
import pytest
from helpers import edit_params, read_json, run_split, write_random_images
from hypothesis import given
from hypothesis import strategies as st

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.class_list import ClassDetails, read_class_list
from foodtail.data.readers.entries import LayoutOptions
from foodtail.data.readers.registry import read_dataset
from foodtail.data.readers.workspace import Workspace
from foodtail.data.splits.hold_out import assign_hold_out_split


def read_csv(content, group="auto"):
    write_random_images(Path(), "img/phở", "img/b")
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(Path("labels.csv"), LayoutOptions(group=group), Workspace()).entries


@pytest.mark.parametrize(
    "content",
    [
        'path,label\nimg/phở/0.jpg,"Phở, beef"\nimg/b/0.jpg,007\n',
        "\ufeffFile Name;Class;Note\r\n"
        "img\\phở\\0.jpg;Phở, beef;\r\nimg\\b\\0.jpg ; 007;a,b\r\n;;\r\n",
        "sep=;\nlabel;image\nPhở, beef;./img/phở/0.jpg\n007;b/0.jpg",
        "Our photos, May\n\n\tphoto\tdish\n1\timg/phở/0.jpg\tPhở, beef\n2\timg/b/0.jpg\t007\n",
        '"Phở, beef",img/phở/0.jpg\r007,img/b/0.jpg\r',
        'bild,gericht\nimg/phở/0.jpg, "Phở, beef"\nimg/b/0.jpg,007\nimg/b/0.jpg,007\n',
        f'path,label\n{unicodedata.normalize("NFD", "img/phở")}/0.jpg,"Phở, beef"\npath,label\n'
        "img/b/0.jpg,007\nimg/b/.DS_Store,007",
    ],
)
def test_read_dataset_accepts_csv_dialects(content):
    assert [
        (Path(entry.file).relative_to(Path.cwd()), entry.label) for entry in read_csv(content)
    ] == [
        (Path("img/phở/0.jpg"), "Phở, beef"),
        (Path("img/b/0.jpg"), "007"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\nimg/b/0.jpg,cr\xeape", "Save it as .CSV UTF-8"),
        ("path,label\nimg/b/0.jpg,a".encode("utf-16"), "Save it as .CSV UTF-8"),
        ("path,label\nimg/b/0.jpg,rice, fried", "line 2: there are 3 cells under 2 titles"),
        ('path,label\nimg/b/0.jpg,"a\nimg/b/1.jpg,b', "line 2: a quotation mark"),
        ("path,label,split\nimg/b/0.jpg,a,holdout", "line 2: the split is holdout"),
        ("path,label,Label\nimg/b/0.jpg,a,b", "two columns named label"),
        ("a,b,c\nimg/b/0.jpg,a,b\nimg/phở/0.jpg,a,c", "columns b, c. Set data.label_column"),
        ("path,label\nC:\\photos\\0.jpg,a", "could be .*b/0.jpg or .*phở/0.jpg"),
        ("path,label\nC:\\photos\\9.jpg,a", "None of the files in .*labels.csv exists"),
        ("path,user\nimg/b/0.jpg,ann", "needs columns named path and label"),
        ("", "needs columns"),
    ],
)
def test_read_dataset_rejects_invalid_csv(content, message):
    with pytest.raises(FoodtailError, match=message):
        read_csv(content)


def test_read_dataset_rejects_file_name_in_two_directories():
    write_random_images(Path(), "one", "two")
    with pytest.raises(FoodtailError, match=r"line 2: 0\.jpg could be .*one.* or .*two"):
        read_csv("path,label\n0.jpg,a")


def write_table(directory, rows, titles="path,label,user"):
    files = write_random_images(directory, "images", count=len(rows))
    lines = [",".join([file.name, *row]) for file, row in zip(files, rows, strict=True)]
    (directory / "labels.csv").write_text("\n".join([titles, *lines]))


@pytest.mark.parametrize("form", ["file", "directory", "zip"])
def test_split_keeps_each_group_in_one_split(image_directory, form):
    write_table(
        image_directory,
        [(label, f"{u}{user}") for label, u in ("au", "bU") for user in [*range(6)] * 2],
    )
    source = {"file": image_directory / "labels.csv", "directory": image_directory}.get(form)
    edit_params(
        {"data": {"photos": str(source or shutil.make_archive("all", "zip", image_directory))}}
    )
    splits = (
        run_split()
        .group_by(pl.col("group").str.to_lowercase())
        .agg(pl.col("split").unique())["split"]
        .to_list()
    )
    assert {tuple(split) for split in splits} == {("train",), ("test",)}


def test_download_lists_rows_without_image_or_label(image_directory):
    write_table(
        image_directory, [("a", "train"), ("b", ""), ("a", "Test"), ("", "")], "path,label,set"
    )
    with (image_directory / "labels.csv").open("a") as table:
        table.write("\ngone.jpg,a,train")
    assert sorted(run_split()["split"]) == ["test", "train", "train"]
    assert sorted(Path(path).name for path in read_json("data/left_out.json")) == [
        "3.jpg",
        "gone.jpg",
    ]


def test_split_rejects_split_column_that_divides_group(image_directory):
    rows = [("a", "ann", "train"), ("b", "bo", "train"), ("a", "ann", "test")]
    write_table(image_directory, rows, "path,label,user,split")
    with pytest.raises(
        FoodtailError, match="puts group ann in both training and evaluation splits"
    ):
        run_split()
    edit_params({"data": {"group": None}})
    assert len(run_split()) == 3


def create_grouped_table(rows):
    cells = [
        (f"c{label}", group and f"g{group}", str(index))
        for index, (label, group) in enumerate(rows)
    ]
    return pl.DataFrame(cells, dict.fromkeys(["label", "group", "digest"], pl.String), orient="row")


@given(
    st.lists(st.tuples(st.integers(0, 8), st.none() | st.integers(1, 9)), min_size=1), st.integers()
)
def test_hold_out_keeps_groups_whole_and_classes_in_train(rows, seed):
    images = assign_hold_out_split(create_grouped_table(rows), 0.3, seed)
    assert set(images.filter(split="train")["label"]) == set(images["label"])
    train, test = (set(images.filter(split=split)["group"]) for split in ("train", "test"))
    assert train & test <= {None}


def test_hold_out_reaches_fraction_and_keeps_groups_after_additions():
    rows = [
        (label, 1 + (label * 7 + index * 31) % 100) for label in range(400) for index in range(4)
    ]
    before = assign_hold_out_split(create_grouped_table(rows), 0.2, 0)
    assert len(before.filter(split="test")) == 0.2 * len(rows)
    previous = before["split"].extend_constant(None, 500)
    after = assign_hold_out_split(
        create_grouped_table(rows + rows[:500]), 0.2, 0, previous=previous
    )
    assert set(after.filter(split="test")["group"]) >= set(before.filter(split="test")["group"])


@pytest.mark.parametrize(
    "content",
    [
        'class,display_name,other_names,description,code\npad_thai,Pad Thaï,"a, b",Noodles,007\n',
        "\ufeffMenu\r\nFolder;Name;Aliases;Description;code\r\nPad Thai;Pad Thaï;a|b;Noodles;007",
        "code,description,other names,name,label\n007,Noodles,a; b,Pad Thaï,012_PadThai\n,,,,\n",
    ],
)
def test_read_class_list_accepts_csv_dialects(content):
    Path("classes.csv").write_text(content)
    assert read_class_list(Path("classes.csv"), ["pad_thai", "soup"]) == {
        "pad_thai": ClassDetails(
            display_name="Pad Thaï",
            other_names=["a", "b"],
            description="Noodles",
            columns={"code": "007"},
        )
    }


def test_read_class_list_names_numeric_labels_by_id_column():
    Path("classes.csv").write_text("id,name\n1,Soup\n2,Salad")
    classes = read_class_list(Path("classes.csv"), ["1", "2"])
    assert {label: details.display_name for label, details in classes.items()} == {
        "1": "Soup",
        "2": "Salad",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("code,kcal\n1,2", "needs a column named class"),
        ("class,code\na,1\nA,2", "line 3: A is described twice"),
        ("class,code\na,1\n,2", "line 3: the class is empty"),
        ("class\nx\ny", "No row of classes.csv names a class of the images"),
    ],
)
def test_read_class_list_rejects_invalid_file(content, message):
    Path("classes.csv").write_text(content)
    with pytest.raises(FoodtailError, match=message):
        read_class_list(Path("classes.csv"), ["a", "b"])


def test_download_finds_class_list_with_images_or_in_project(image_directory):
    write_random_images(image_directory, "a", "b", count=3)
    (image_directory / "Classes.csv").write_text("class\na\nramen")
    run_split()
    assert read_json("data/split_summary.json")["untrained"] == ["ramen"]
    Path("classes.csv").write_text("class\nudon")
    with pytest.raises(FoodtailError, match=r"differ\. Set data\.classes"):
        run_split()
    edit_params({"data": {"classes": "classes.csv"}})
    run_split()
    assert read_json("data/split_summary.json")["untrained"] == ["udon"]
