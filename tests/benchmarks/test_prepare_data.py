"""benchmarks/prepare_data.py, on small replicas of the public sources' layouts."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import prepare_data
import pytest
from common import DATASETS, select_datasets
from helpers import create_texture, read_json, run_split, save_image, write_default_params
from PIL import Image

OUTPUT = Path("prepared")
GROCERY_CLASSES = {"Anjou": "Fruit/Pear/Anjou", "Leek": "Vegetables/Leek"}


def run_script(**sources):
    options = [f"--{option}={path}" for option, path in sources.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["prepare_data.py", str(OUTPUT), *options])
        prepare_data.main()


def write_images(directory, count, size=(40, 30), suffix=".jpg"):
    return [
        save_image(create_texture(seed, size), directory / f"{index}{suffix}")
        for index in range(count)
        for seed in [int.from_bytes(f"{directory.parts[-3:]}{index}".encode())]
    ]


def count_files(directory):
    return Counter(file.parent.name for file in (OUTPUT / directory).glob("*/*"))


def read_formats(directory):
    formats = set()
    for file in (OUTPUT / directory).glob("*/*"):
        with Image.open(file) as image:
            formats.add((image.format, image.size))
    return formats


@pytest.fixture(scope="module")
def food101(tmp_path_factory):
    """Return a replica with 50 training and 42 test images per class. Image 0 is the largest."""
    root = tmp_path_factory.mktemp("eth") / "food-101"
    classes = ("apple_pie", "pho", "pizza")
    for label in classes:
        write_images(root / "images" / label, 92)
        save_image(create_texture(0, (512, 384)), root / "images" / label / "0.jpg")
    (root / "meta").mkdir()
    for split, indices in (("train", range(50)), ("test", range(50, 92))):
        names = {label: [f"{label}/{index}" for index in indices] for label in classes}
        (root / f"meta/{split}.json").write_text(json.dumps(names))
    return root


@pytest.fixture
def grocery(tmp_path):
    root = tmp_path / "GroceryStoreDataset/dataset"
    lines = ["Class Name (str),Class ID (int),Iconic Image Path (str)"]
    for index, (label, path) in enumerate(GROCERY_CLASSES.items()):
        catalog_path = f"iconic-images-and-descriptions/{path}/{label}_Iconic.jpg"
        save_image(create_texture(index, (198, 198)), root / catalog_path)
        lines.append(f"{label},{index},/{catalog_path}")
        for split, count in (("train", 22 if index else 3), ("val", 2), ("test", 11)):
            write_images(root / split / path, count, (348, 464))
    (root / "classes.csv").write_text("\n".join(lines))
    return root.parent


def test_food101_keeps_the_smallest_files_of_each_official_split(food101, tiny_siglip):
    run_script(food101=food101.parent)
    train, test = (read_json(OUTPUT / f"food-101/meta/{name}.json") for name in ("train", "test"))
    sizes = {f"pho/{i}": (food101 / f"images/pho/{i}.jpg").stat().st_size for i in range(50)}
    dropped = sizes.keys() - train["pho"]
    assert max(map(sizes.get, train["pho"])) <= min(map(sizes.get, dropped))
    assert not sizes.keys() & test["pho"]
    expected_lines = [name for names in test.values() for name in names]
    assert (OUTPUT / "food-101/meta/test.txt").read_text().split() == expected_lines
    assert count_files("food-101/images") == dict.fromkeys(train, 45 + 13)
    settings = DATASETS["food-101"].create_params(OUTPUT.resolve())
    write_default_params(settings | {"model": {"encoder": str(tiny_siglip)}})
    assert len(run_split().filter(split="test")) == 3 * 13


def test_food101_lt_follows_the_pareto_profile(food101):
    run_script(food101=food101)
    # The quotas are 750, 36 and 5, and the replica has 50 training images per class.
    assert sorted(count_files("food101-lt-64px/train").values()) == [5, 36, 50]
    assert set(count_files("food101-lt-64px/test").values()) == {40}
    assert read_formats("food101-lt-64px/train") == {("JPEG", (64, 64))}
    assert all(int(file.stem) >= 50 for file in OUTPUT.glob("food101-lt-64px/test/*/*"))


def test_crop_small_square_keeps_the_center(tmp_path):
    image = Image.new("RGB", (300, 100), "red")
    image.paste("blue", (90, 0, 210, 100))
    actual = prepare_data.crop_small_square(save_image(image, tmp_path / "a.png").read_bytes())
    assert actual.getcolors() == [(64 * 64, (0, 0, 255))]


def test_archive_gives_the_same_files_as_its_directory(food101, tmp_path):
    def read_output():
        return {file: file.read_bytes() for file in OUTPUT.rglob("*") if file.is_file()}

    run_script(food101=food101)
    expected = read_output()
    shutil.rmtree(OUTPUT)
    run_script(food101=shutil.make_archive(tmp_path / "eth", "gztar", food101.parent, "food-101"))
    assert read_output() == expected


def test_grocery_flattens_classes_and_caps_each_split(grocery, capsys):
    run_script(grocery=grocery)
    assert count_files("grocery/web") == {"Anjou": 1, "Leek": 1}
    assert count_files("grocery/store/train") == {"Anjou": 3, "Leek": 20}
    assert count_files("grocery/store/test") == {"Anjou": 10, "Leek": 10}
    assert read_formats("grocery/store/train") == {("JPEG", (224, 299))}
    assert read_formats("grocery/web") == {("JPEG", (198, 198))}
    assert list(select_datasets(OUTPUT, DATASETS)) == ["grocery", "web + grocery"]
    assert "Skipping indian40: no directory" in capsys.readouterr().err


def test_indian40_caps_each_split_and_skips_unreadable_files(tmp_path, capsys):
    root = tmp_path / "indian-food-ml/dataset"
    write_images(root / "train/dosa", 152)
    write_images(root / "train/kheer", 2, suffix=".png")
    write_images(root / "train/unlisted", 1)
    write_images(root / "val/dosa", 16, suffix=".webp")
    (root / "train/kheer/broken.jpg").write_text("not an image")
    run_script(indian=root.parent)
    assert count_files("indian40/train") == {"dosa": 150, "kheer": 2}
    assert count_files("indian40/val") == {"dosa": 15}
    assert read_formats("indian40/train") == {("JPEG", (40, 30))}
    output = capsys.readouterr().err
    assert "broken.jpg" in output
    assert "has no images of aloo_paratha" in output


@pytest.mark.parametrize("prefix", ["upmc/images/train", "images/train", "train", "."])
def test_web28_matches_class_names_and_ignores_test_images(prefix, tmp_path):
    for name, count in (("Apple Pie", 31), ("cupcakes", 2), ("ramen", 1)):
        write_images(tmp_path / "web" / prefix / name, count)
    if prefix != ".":
        write_images(tmp_path / "web" / prefix.replace("train", "test") / "pho", 1)
    run_script(web=shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "web"))
    assert count_files("web28") == {"apple_pie": 30, "cup_cakes": 2}


def test_existing_directory_is_never_replaced(food101, capsys):
    shutil.copytree(food101, OUTPUT / "food-101")
    run_script(food101=OUTPUT / "food-101")
    assert set(count_files("food-101/images").values()) == {92}
    assert count_files("food101-lt-64px/test")
    assert "food-101, which exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("food101", r"Expected meta/train\.json"),
        ("grocery", r"Expected classes\.csv"),
        ("indian", "Expected train"),
        ("web", "has no images of apple_pie"),
    ],
)
def test_wrong_layout_is_an_error_and_writes_nothing(option, message, tmp_path):
    write_images(tmp_path / "other/ramen", 1)
    with pytest.raises(SystemExit, match=f"--{option}: .*{message}"):
        run_script(**{option: tmp_path / "other"})
    assert not any(OUTPUT.iterdir())


@pytest.mark.parametrize(
    ("sources", "message"), [({}, "at least one of"), ({"web": "absent"}, "does not exist")]
)
def test_missing_source_is_a_usage_error(sources, message, capsys):
    with pytest.raises(SystemExit):
        run_script(**sources)
    assert message in capsys.readouterr().err
