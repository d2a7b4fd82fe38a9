"""Smoke tests of the benchmark scripts, on generated images and tiny models."""

import sys
from itertools import batched

import ablation
import accuracy
import common
import food101_lt
import overlap
import paper_datasets
import papers
import precision
import pytest
import speed
import validation_split
from helpers import REAL_IMAGES, needs_real_images, write_default_params, write_dish_images

from foodtail.cli.compare.grid import Grid
from foodtail.config.params_file import update_params_file


@pytest.fixture(scope="module")
def grocery_root(tmp_path_factory):
    """Return a data directory that has only the grocery set."""
    root = tmp_path_factory.mktemp("datasets")
    write_dish_images(root / "grocery/store/train", 14)
    write_dish_images(root / "grocery/store/test", 2)
    write_dish_images(root / "grocery/web", 1)
    return root


@pytest.fixture
def run_script(monkeypatch, capsys, tmp_path, tiny_siglip):
    """Return a function that runs a script's `main`, and returns its stdout and stderr."""
    create_project = common.create_project

    def create_tiny_project(directory, *arguments):
        create_project(directory, *arguments)
        update_params_file(directory / "params.yaml", {"model": {"encoder": str(tiny_siglip)}})

    def run_main(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, arguments)])
        module.main()
        return capsys.readouterr()

    monkeypatch.setattr(common, "create_project", create_tiny_project)
    monkeypatch.setattr(common, "retain_freed_memory", lambda: None)
    # A random encoder maps all images to nearly the same feature.
    monkeypatch.setattr(validation_split, "DUPLICATE_COSINE", 2)
    monkeypatch.setattr(precision, "FOLD_SEEDS", [0])
    monkeypatch.setenv("FOODTAIL_STORE", str(tmp_path / "cache"))
    return run_main


@pytest.mark.parametrize(
    ("module", "options", "expected_row"),
    [
        (accuracy, "--seeds 0 --sets food-101 grocery", "| grocery | `fast` |"),
        (ablation, "--seeds 0 --parts missing unlabelled", "| with unlabeled images |"),
        (precision, "encoder", "| trained in int8, predicting in int8 |"),
        (overlap, "--copies 1", "| rows in the index | 56 |"),
    ],
    ids=["accuracy", "ablation", "precision", "overlap"],
)
def test_script_skips_absent_sets_and_prints_the_rest(
    module, options, expected_row, run_script, grocery_root
):
    stdout, stderr = run_script(module, grocery_root, *options.split())
    assert expected_row in stdout
    assert "Skipping food-101: no directory" in stderr


def test_script_fails_if_every_set_is_absent(run_script, tmp_path):
    with pytest.raises(SystemExit, match="none of the data sets food-101, indian40"):
        run_script(accuracy, tmp_path)


@pytest.mark.parametrize("part", papers.PARTS)
def test_papers_skips_a_part_without_its_sets(part, run_script, grocery_root):
    assert f"Skipping {part}: no directory" in run_script(papers, grocery_root, part).err


@pytest.mark.parametrize("name", papers.PARTS)
def test_papers_part_is_a_valid_grid(name, run_script, monkeypatch, tmp_path):
    commands = []
    monkeypatch.setattr(papers, "check_directories", lambda *_, **__: True)
    data = {"photos": "target", "web": "source"}
    monkeypatch.setattr(papers, "enter_project", lambda *_: write_default_params({"data": data}))
    monkeypatch.setattr(papers.subprocess, "run", lambda command, check: commands.append(command))
    run_script(papers, tmp_path, name)
    _, _, table, *options = commands[0]
    pairs = list(batched(options, 2, strict=True))
    assignments, rows = ([value for key, value in pairs if key == flag] for flag in ("-S", "--row"))
    runs = Grid.parse(table, [], assignments, rows, "0", 1).build_runs()
    assert len({run.params.model_dump_json() for run in runs}) == len(runs) >= 3


@needs_real_images
@pytest.mark.parametrize("build", ["build_he_dataset", "build_wang_dataset"])
def test_paper_validation_images_are_neither_training_nor_test_images(build, tmp_path):
    def list_names(variant, split):
        return {file.name for file in (tmp_path / variant / "target" / split).glob("*/*")}

    for variant in ("val", "test"):
        getattr(paper_datasets, build)(REAL_IMAGES, variant, tmp_path / variant)
    assert list_names("val", "train") == list_names("test", "train")
    assert list_names("val", "val")
    assert list_names("val", "val").isdisjoint(
        list_names("val", "train") | list_names("test", "test")
    )


def test_food101_lt_prints_fast_beside_zero_shot(run_script, grocery_root):
    rows = run_script(food101_lt, grocery_root / "grocery/store").out.splitlines()
    assert [row.split(" | ")[0] for row in rows[2:]] == ["| zero-shot", "| `fast`"]


def test_speed_configures_the_hub_client_and_skips_absent_sets(run_script, monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(speed, "configure_hub_client", lambda: calls.append("configure"))
    assert run_script(speed, tmp_path).err.count("Skipping") == 7
    assert run_script(speed, tmp_path, "--parts", "training").err.count("Skipping") == 3
    assert len(calls) == 2
