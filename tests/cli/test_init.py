"""`foodtail init`, and the path from an installed package to a prediction."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import (
    REPO,
    read_json,
    run_command,
    write_dish_images,
    write_random_images,
)
from installation import copy_repository, install_package, install_wheel
from typer.testing import CliRunner

from foodtail.cli.commands import app
from foodtail.cli.init_project import create_project
from foodtail.config.params_file import load_params
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths


def test_git_url_installs_every_file(tmp_path):
    repository = copy_repository(tmp_path / "source")
    package = install_package(f"git+{repository.as_uri()}", tmp_path / "env")
    tracked = run_command("git ls-files", repository / "pipeline/foodtail").split()
    assert [name for name in tracked if not (package / name).exists()] == []
    run_command(f"{tmp_path}/env/bin/foodtail init made")
    assert run_command("git branch --show-current", "made") == "main\n"
    version = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]
    assert run_command(f"{tmp_path}/env/bin/foodtail --version") == f"foodtail {version}\n"
    assert load_params(Path("made/params.yaml")).data.dataset == "demo"


@pytest.mark.pretrained
def test_wheel_install_trains_and_predicts(tmp_path):
    package, path = install_wheel(tmp_path)
    write_dish_images(tmp_path / "photos", 4)

    def run_repro():
        return re.findall(r"Running stage '(\w+)'", run_command("dvc repro", "mine", PATH=path))

    run_command("foodtail init mine --photos ../photos", PATH=path)
    assert len(run_repro()) == 9
    assert read_json("mine/reports/metrics.json")["balanced"] >= 0.75
    assert '<section id="audit">' in Path("mine/reports/index.html").read_text()
    empty_cache = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = "foodtail predict ../../photos/pizza/0.jpg --format json"
    output = run_command(command, "mine", PATH=path, HF_HUB_OFFLINE="1", **empty_cache)
    assert json.loads(output)[0]["label"] == "pizza"

    with (package / "evaluation/report/page.css").open("a") as stream:
        stream.write("/* new */")
    assert run_repro() == ["download", "evaluate"]
    assert "/* new */" in Path("mine/reports/index.html").read_text()
    run_command("git add -A", "mine")
    assert run_command("git ls-files reports data", "mine").split() == [
        "reports/metrics.json",
        *(f"reports/plots/{name}.csv" for name in ("classes", "phase1", "phase2", "predictions")),
    ]


def test_git_ignores_images_in_any_directory():
    write_random_images(Path("my photos"), "a", "b")
    create_project(Path(), {"photos": Path("my photos")}, "fast")
    assert load_params(paths.PARAMS).data.photos == "./my photos"
    tracked = run_command("git ls-files")
    write_random_images(Path(), ".", "later/a", "reports/paper_figures")
    for name in ("no extension", "more.zip", "my photos/a/0.json", "reports/index.html"):
        Path(name).touch()
    run_command("git add -A")
    assert run_command("git ls-files") == tracked


@pytest.mark.parametrize("name", ["params.yaml", ".gitignore", "README.md", "reports"])
def test_create_project_overwrites_nothing(name):
    Path(name).write_text("mine")
    with pytest.raises(FoodtailError, match=f"already has {name}"):
        create_project(Path(), {}, "fast")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    ("directory", "sources", "recipe", "message"),
    [
        ("new", {"photos": "nope"}, "fast", "--photos names .*nope, which does not exist"),
        ("photos/new", {"photos": "photos"}, "fast", "Keep the project out of the image directory"),
        ("new", {"web": "photos"}, "fast", "--web needs --photos"),
        ("new", {"photos": "photos/a"}, "fast", "no images in class directories.*--label-pattern"),
        ("new", {"photos": "photos"}, "slow", "no recipe slow"),
        ("new", {"photos": "photos", "unlabelled": "photos"}, "he2023", "does nothing under erm"),
    ],
)
def test_create_project_writes_nothing_on_error(directory, sources, recipe, message):
    write_random_images(Path("photos"), "a", "b")
    with pytest.raises(FoodtailError, match=message):
        create_project(Path(directory), {key: Path(path) for key, path in sources.items()}, recipe)
    assert not Path(directory).exists()


@pytest.mark.parametrize("name", ["no", "1e3", "a: #b", "é ${x} 'q\""])
def test_create_project_preserves_any_path(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_random_images(tmp_path / name, "a")
    create_project(Path("new"), {"photos": Path("~", name)}, "he2023")
    params = load_params(Path("new/params.yaml"))
    assert (params.data.photos, params.split.profile) == (str(tmp_path / name), "natural")
    assert (params.caption.model, params.phase1.method) == (None, "erm")
    assert "phase2" in run_command("dvc stage list", "new")


def test_init_prints_summary_and_writes_layout_options(tmp_path):
    directories = ("train/hot/soup", "train/hot/stew", "test/hot/soup", "test/hot/stew", "old")
    write_random_images(tmp_path / "images", *directories, "train/cold/salad")
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    arguments = ["init", "new", "--photos", archive]
    message = str(CliRunner().invoke(app, arguments).exception)
    assert re.search(r"subdirectories of images.zip/.*--exclude or --class-level", message)
    assert not list(Path().iterdir())

    options = ["--class-level", "-1", "--exclude", "old", "--annotations", "null"]
    output = CliRunner().invoke(app, arguments + options).stderr
    assert "Classes (3): salad, soup, stew\nImages: 3 train, 2 test\nLeft out: 1" in output
    data = load_params(Path("new/params.yaml")).data
    assert (data.class_level, data.exclude, data.annotations) == (-1, ["old"], None)
    assert not Path("new/data").exists()


def test_create_project_detects_food101_archive(tmp_path):
    root = tmp_path / "download/food-101"
    write_random_images(root / "images", "pho", count=2)
    (root / "meta").mkdir()
    for index, split in enumerate(("train", "test")):
        (root / f"meta/{split}.json").write_text(json.dumps({"pho": [f"pho/{index}"]}))
    archive = shutil.make_archive(tmp_path / "food-101", "gztar", tmp_path, "download")
    create_project(Path("new"), {"photos": Path(archive)}, "fast")
    assert load_params(Path("new/params.yaml")).data.dataset == "food101"
