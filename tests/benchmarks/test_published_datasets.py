"""The published benchmarks: their splits, and their readers on archives in the real layouts."""

import csv
import json
import shutil
from collections import Counter
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import polars as pl
import pytest
from helpers import (
    create_texture,
    edit_params,
    read_json,
    run_command,
    run_loopback_server,
    run_stages,
    save_image,
)
from PIL import Image

from foodtail.config.params_file import load_params
from foodtail.config.recipes import BENCHMARKS
from foodtail.core.errors import FoodtailError
from foodtail.data.readers import vfn
from foodtail.data.readers.frequencies import read_frequencies
from foodtail.data.readers.remote import RemoteFile
from foodtail.data.splits import profiles
from foodtail.data.splits.class_groups import assign_groups
from foodtail.data.splits.subsample import subsample_classes
from foodtail.stages import paths

pytestmark = pytest.mark.usefixtures("image_directory")


def select_benchmark(name, **data):
    settings = BENCHMARKS.read(name)
    return edit_params(settings | {"data": settings["data"] | data})


def create_image_table(get_class_size):
    labels = [f"class {index}" for index in range(101) for _ in range(get_class_size(index))]
    return pl.DataFrame({"label": labels}).with_columns(
        digest=pl.row_index().cast(pl.String), path=pl.row_index()
    )


def test_subsample_classes_matches_the_papers_totals():
    eth, upmc = create_image_table(lambda _: 750), create_image_table(lambda index: 710 + index)
    split = select_benchmark("food101_lt").split
    sizes = Counter(subsample_classes(eth, split, 0, "target")["label"])
    assert (sizes.total(), max(sizes.values()), min(sizes.values())) == (11650, 750, 5)
    split = select_benchmark("upmc_eth_lt", web="upmc.zip").split
    target = Counter(subsample_classes(eth, split, 0, "target")["label"])
    source = Counter(subsample_classes(upmc, split.web, 0, "source")["label"])
    assert (target.total(), source.total()) == (16454, 15571)
    orders = [[label for label, _ in sizes.most_common(5)] for sizes in (target, source)]
    assert orders[0] != orders[1] != [f"class {100 - rank}" for rank in range(5)]


def test_nhanes_frequencies_give_the_vfn_lt_counts():
    table = read_frequencies("nhanes")
    counts = profiles.compute_consumption_counts(list(table.values()), 288)
    assert (len(counts), sum(counts), counts[-1]) == (74, 2446, 1)
    assert assign_groups(counts, "mean").count("head") == 22
    foods = list(csv.DictReader(vfn.FOODS_PATH.read_text().splitlines()))
    classes = [name for food in foods for name in food["vfn_classes"].split()]
    assert len(classes) == len(set(classes)) == 75
    unmatched = [food["food_type"] for food in foods if not food["vfn_classes"]]
    assert unmatched == ["Whole chicken", "Guacamole", "Nachos"]


def test_benchmark_name_requires_the_split_that_the_dataset_command_writes():
    edit_params({"data": {"dataset": "food101_lt"}})
    with pytest.raises(
        FoodtailError, match=r'split\.profile: "pareto".*foodtail dataset food101_lt'
    ):
        run_stages("download")
    select_benchmark("food101_lt")
    edit_params({"data": {"web": "more"}})
    with pytest.raises(FoodtailError, match=r"data\.web: null"):
        run_stages("download")
    select_benchmark("food101_lt")
    assert run_command("foodtail dataset").startswith("food101_lt")
    assert "kaggle" in run_command("foodtail dataset upmc_eth_lt", check=False)
    run_command("foodtail dataset upmc_eth_lt --web upmc.zip")
    params = load_params(paths.PARAMS)
    assert (params.data.web, params.split.web.max_per_class, params.evaluate.groups) == (
        "upmc.zip",
        710,
        "thirds",
    )


@pytest.fixture
def vfn_archive(tmp_path):
    """Return a VFN archive of 120 × 80 images, each with one or two bounding boxes."""
    root = tmp_path / "vfn_1_0"
    classes = {10: "beer", 17: "brown_rice", 60: "pizza", 78: "white_rice"}
    boxes = {
        "a.jpg": ["0 0 80 50.4 60", "9.6 60 80 999 17"],
        "b.jpg": ["0 0 80 60 78", "0 70 80 71 60"],
        "c.jpg": ["0 0 80 60 60", "0 60 80 120 10"],
        "d.jpg": ["0 0 80 60 60", "0 60 80 120 78"],
        "e.jpg": ["0 0 80 60 60"],
        "gone.jpg": ["0 0 80 60 60"],
    }
    for seed, (name, lines) in enumerate(list(boxes.items())[:-1]):
        for line in lines:
            save_image(
                create_texture(seed, (120, 80)),
                root / "Images" / line.split()[-1] / name,
                quality=98,
            )
    meta = {
        "category_ids": [f"{index} {name}" for index, name in classes.items()],
        "annotations": [f"{name} {line}" for name, lines in boxes.items() for line in lines],
        "training": ["a.jpg", "b.jpg", "d.jpg", "gone.jpg"],
        "validation": ["c.jpg"],
        "testing": ["d.jpg", "e.jpg"],
    }
    (root / "Meta").mkdir()
    for name, lines in meta.items():
        (root / f"Meta/{name}.txt").write_text("\r\n".join([*lines, ""]))
    return Path(shutil.make_archive(root, "zip", tmp_path, "vfn_1_0"))


def test_vfn_reader_crops_boxes_merges_classes_and_splits_by_image(vfn_archive):
    select_benchmark("vfn_lt", photos=str(vfn_archive))
    run_stages("download", "split")
    rows = pl.read_parquet(paths.SPLITS).select("path", "label", "split").rows()
    rice = "White and Brown Rice"
    assert {Path(path).name: (label, split) for path, label, split in rows} == {
        "a.jpg@0-0-50-80.jpg": ("Pizza", "train"),
        "a.jpg@60-10-999-80.jpg": (rice, "train"),
        "b.jpg@0-0-60-80.jpg": (rice, "train"),
        "c.jpg@0-0-60-80.jpg": ("Pizza", "val"),
        "d.jpg@0-0-60-80.jpg": ("Pizza", "test"),
        "d.jpg@60-0-120-80.jpg": (rice, "test"),
        "e.jpg@0-0-60-80.jpg": ("Pizza", "test"),
    }
    crop = Image.open(next(path for path, *_ in rows if "999" in path))
    assert crop.size == (60, 70)
    assert crop.getpixel((0, 0)) == pytest.approx(
        create_texture(0, (120, 80)).getpixel((60, 10)), abs=15
    )
    assert [Path(path).name[:6] for path in read_json(paths.LEFT_OUT)] == ["b.jpg@", "gone.j"]

    edit_params({"data": {"dataset": "vfn"}, "split": {"test_per_class": 1, "max_per_class": 2}})
    run_stages("download", "split")
    summary = read_json(paths.SPLIT_SUMMARY)
    assert (summary["train"], summary["test"]) == (2, 2)  # rice: ⌊2 · 1812 / 2325⌋


def test_vfn_download_needs_no_checksum_and_explains_failures(vfn_archive):
    with run_loopback_server(SimpleHTTPRequestHandler) as url:
        archive = RemoteFile(f"{url}/vfn_1_0.zip")
        with pytest.raises(FoodtailError, match=r"vfn_1_0\.zip.*404.*set data\.photos to it"):
            vfn.download_archive(archive)
        Path("vfn_1_0.zip").write_text("a page that asks for a login")
        with pytest.raises(FoodtailError, match="Cannot unpack"):
            vfn.download_archive(archive)
        shutil.copy(vfn_archive, ".")
        assert len(vfn.read_entries(vfn.download_archive(archive))) == 9
    with pytest.raises(FoodtailError, match=r"not laid out as VFN.*Get https"):
        vfn.read_entries(Path())


def test_upmc_reader_uses_training_images_as_the_source_domain(tmp_path):
    seeds = iter(range(99))
    (tmp_path / "eth/meta").mkdir(parents=True)
    for split in ("train", "test"):
        names_by_class = {label: [f"{label}/{split}"] for label in ("pho", "ramen")}
        (tmp_path / f"eth/meta/{split}.json").write_text(json.dumps(names_by_class))
        for label in names_by_class:
            save_image(create_texture(next(seeds)), tmp_path / f"eth/images/{label}/{split}.jpg")
            file = save_image(
                create_texture(next(seeds)), tmp_path / f"upmc/images/{split}/{label}/{label}_1.jpg"
            )
            file.with_name(f"{label}_2.jpg").write_bytes(file.read_bytes()[:2000])
    (tmp_path / "upmc/texts").mkdir()
    (tmp_path / "upmc/texts/train_titles.csv").write_text("")
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "upmc")
    select_benchmark("upmc_eth_lt", photos=str(tmp_path / "eth"), web=archive)
    run_stages("download", "split")
    source = pl.read_parquet(paths.SPLITS).filter(domain="source")
    assert [path.partition("images/")[2] for path in source["path"]] == [
        "train/pho/pho_1.jpg",
        "train/ramen/ramen_1.jpg",
    ]
    assert len(read_json(paths.LEFT_OUT)) == 2
    edit_params({"data": {"web": str(tmp_path / "eth")}})
    with pytest.raises(FoodtailError, match="images/train"):
        run_stages("download")


@pytest.mark.parametrize(
    "content",
    [
        "label,frequency\nPhở,2.5\nPad Thai,10\n",
        "\ufeffDish;Code;Frequency\r\nPhở;1;2,5\r\nPad Thai ;2;10\r\n;;\r\n",
        "Survey of 2026\n\n,frequency,dish\n,2.500,Phở\n,10,Pad Thai",
        'Phở\t2.5\n"Pad Thai"\t1e1',
        "Phở,2.5,,\nPad Thai,10,,",
        'dish,"times, a day"\nPhở,"2,5"\nPad Thai,10',
    ],
)
def test_read_frequencies_accepts_csv_dialects(content):
    Path("frequencies.csv").write_bytes(content.encode())
    assert read_frequencies("frequencies.csv") == {"Phở": 2.5, "Pad Thai": 10}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Crêpe,1".encode("cp1252"), "CSV UTF-8"),
        (b"pho;2,325", "thousands or decimals"),
        (b"pho;2.325\nramen;0,5", "thousands or decimals"),
        (b"dish,frequency\npho,2,325", "line 2: there are 3 cells"),
        (b"pho,1\nramen,2,5", "line 2: there are 3 cells"),
        (b"pho,1\nramen", "ramen is ''"),
        (b"pho,1\nramen,0", "ramen is '0'"),
        (b"pho,1\npho,2", "pho twice"),
        (b"dish,code,count\npho,1,2", "column named frequency"),
        (b"", "column named frequency"),
    ],
)
def test_read_frequencies_rejects_ambiguous_tables(content, message):
    Path("frequencies.csv").write_bytes(content)
    with pytest.raises(FoodtailError, match=message):
        read_frequencies("frequencies.csv")


def test_consumption_profile_uses_a_custom_frequency_table(tiny_settings):
    edit_params({"data": tiny_settings["data"]})
    edit_params({"split": {"profile": "consumption", "frequencies": "frequencies.csv"}})
    Path("frequencies.csv").write_text("Pizza,40\nSalad,20\nSushi,10\nWaffle,1\nOther,999")
    run_stages("download", "split")
    train = pl.read_parquet(paths.SPLITS).filter(split="train", domain="target")
    assert Counter(train["label"]) == {"pizza": 8, "salad": 4, "sushi": 2, "waffle": 1}
