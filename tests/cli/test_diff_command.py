"""`foodtail diff`."""

import contextlib
import json
import shutil
from itertools import product
from pathlib import Path

import polars as pl
import pytest
from dvc.repo import Repo
from helpers import (
    DISHES,
    REPO,
    commit_all,
    create_texture,
    edit_params,
    make_dvc_project,
    read_json,
    run_command,
    run_stages,
    save_image,
)
from PIL import Image, ImageOps
from typer.testing import CliRunner

from foodtail.cli.commands import app
from foodtail.cli.diff_inputs import open_model, read_evaluation_data
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_json
from foodtail.encoders.encoder import Encoder
from foodtail.evaluation.comparison import leakage, predictions
from foodtail.evaluation.comparison.output import format_comparison
from foodtail.evaluation.comparison.result import Comparison
from foodtail.models import provenance, training_record
from foodtail.stages import paths

TRAINING_STAGES = ("download", "split", "caption", "features", "phase1", "phase2", "package")
# One stage with both outputs, which no release had: outputs are found by path.
DVC_YAML = f"stages:\n  train:\n    cmd: 'true'\n    outs: [{paths.SPLITS}, {paths.FINAL}]\n"


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, tiny_settings):
    """A project whose one commit has the workspace's model, and whose images are inside it."""
    with contextlib.chdir(directory := tmp_path_factory.mktemp("diff")):
        write_tinted_images(Path("data/images"))
        make_dvc_project(directory, tiny_settings)
        split = {"profile": "natural", "imbalance_ratio": None}
        data = {"photos": "data/images", "web": None}
        edit_params({"data": data, "split": split, "caption": {"model": None}})
        paths.DVC_YAML.write_text(DVC_YAML)
        run_stages(*TRAINING_STAGES)
        commit_outputs()
    return directory


@pytest.fixture
def project(trained_project):
    shutil.copytree(trained_project, ".", dirs_exist_ok=True)


def write_tinted_images(root):
    """Write classes that differ in color, which even a random encoder separates."""
    colors = dict(zip(DISHES, ("red", "lime", "blue", "white"), strict=True))
    for seed, (dish, index) in enumerate(product(DISHES, range(7))):
        texture = create_texture(seed)
        image = Image.blend(texture, Image.new("RGB", texture.size, colors[dish]), 0.5)
        save_image(image, root / ("train" if index < 4 else "test") / dish / f"{index}.jpg")


def commit_outputs():
    with Repo() as repository:
        repository.commit(force=True)
    commit_all(".")


def invoke_diff(*arguments):
    return CliRunner().invoke(app, ["diff", *map(str, arguments)], catch_exceptions=False)


def run_diff(*arguments, exit_code=0):
    result = invoke_diff(*arguments, "--format", "json")
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)  # NaN is not JSON


def copy_model(name, classes=None):
    """Copy the workspace's model. `classes` renames its classes, and so changes predictions."""
    directory = shutil.copytree(paths.FINAL, Path(name))
    (directory / provenance.FILE_NAME).unlink(missing_ok=True)
    config = read_json(directory / "model.json")
    config["inputs"]["classes"] = classes or config["inputs"]["classes"]
    write_json(directory / "model.json", config)
    return directory


def test_committed_model_is_identical_and_nothing_is_encoded(project, monkeypatch):
    shutil.rmtree("data/store")
    monkeypatch.delattr(Encoder, "encode_images")
    actual = run_diff()
    assert (actual["verdict"], actual["left_out"], actual["fixed"]) == ("identical", {}, [])
    assert actual["old"]["id"] == provenance.read_provenance(paths.FINAL).id
    assert actual["old"]["commit"] == run_command("git rev-parse HEAD").strip()
    assert actual["old_classes"]["image_count"] == 12
    assert run_command("git status --porcelain") == ""
    with open_model("HEAD") as model:
        (tower,) = model.directory.glob("pretrained/*/model.safetensors")
        assert tower.resolve().is_relative_to(Path(".dvc/cache").resolve())


def test_exit_status_gates_on_the_verdict_or_the_minimum_gain(project):
    wrong = copy_model("wrong", [*DISHES[1:], DISHES[0]])
    worse = run_diff("workspace", wrong, exit_code=3)
    better = run_diff(wrong, "workspace", "--min-gain", 0)
    assert (worse["verdict"], better["verdict"]) == ("worse", "better")
    assert [image["path"] for image in worse["fixed"]] == [i["path"] for i in better["regressed"]]
    net_count = len(better["fixed"]) - len(better["regressed"])
    assert better["old_classes"]["top1"]["difference"] == pytest.approx(net_count / 12, abs=1e-6)
    assert {row["label"] for row in worse["classes"]["lost"]} == {
        row["label"] for row in better["classes"]["gained"]
    }
    run_diff(wrong, "workspace", "--min-gain", 99, exit_code=3)
    run_diff("workspace", "workspace", "--min-gain", 0, exit_code=3)
    run_diff("workspace", "workspace", "--min-gain", -1)
    assert invoke_diff("--min-gain", "nan").exit_code == 2


def test_added_class_does_not_decide_the_verdict(project):
    old = copy_model("old", [*DISHES[:3], "gaufre"])
    actual = run_diff(old)
    assert [row["label"] for row in actual["classes"]["added"]] == ["waffle"]
    assert [row["label"] for row in actual["classes"]["removed"]] == ["gaufre"]
    assert (actual["verdict"], actual["fixed"]) == ("inconclusive", [])
    assert actual["old_classes"]["top1"]["difference"] == 0
    assert actual["all_classes"]["top1"]["difference"] > 0
    assert run_diff("workspace", old)["old_classes"]["top1"]["difference"] < 0

    write_json(paths.CLASSES, {"waffle": {"other_names": ["gaufre"]}})
    actual = run_diff(old)
    assert (actual["classes"]["added"], actual["classes"]["renamed"]) == ([], {"gaufre": "waffle"})
    assert actual["all_classes"]["top1"]["difference"] == 0
    with pytest.raises(FoodtailError, match="No test image is of a class that other has"):
        run_diff(copy_model("other", list("abcd")))


def test_both_models_are_scored_with_todays_labels(project):
    assert run_diff()["old_classes"]["top1"]["old"] == 1
    digests = pl.read_parquet(paths.SPLITS).filter(split="test", label="pizza")["digest"]
    rows = ["digest,action,label", *(f"{digest},relabel,Sushi" for digest in digests)]
    paths.CORRECTIONS.write_text("\n".join(rows))
    with pytest.raises(FoodtailError, match="predates that"):
        run_diff()
    run_stages("download", "split")
    actual = run_diff()["old_classes"]["top1"]
    assert actual["old"] == actual["new"] == 0.75


def test_images_that_one_model_was_trained_on_are_left_out(project):
    train, test = Path("data/images/train/pizza"), Path("data/images/test/pizza")
    (train / "0.jpg").rename(test / "moved.jpg")
    save_image(ImageOps.scale(Image.open(train / "1.jpg"), 0.9), test / "resized.png")
    (train / "1.jpg").unlink()
    run_stages(*TRAINING_STAGES)
    expected = {
        f"{test}/moved.jpg": leakage.TRAINING_IMAGE,
        f"{test}/resized.png": leakage.NEAR_DUPLICATE,
    }
    for arguments in (("HEAD", "workspace"), ("workspace", "HEAD")):
        actual = run_diff(*arguments)
        assert (actual["left_out"], actual["old_classes"]["image_count"]) == (expected, 12)
    assert run_diff("workspace", "workspace")["left_out"] == {}


def test_groups_are_left_out_whole_and_count_as_one_cluster(project):
    def assign_groups(pattern):
        for file in (paths.MANIFEST, paths.SPLITS):
            group = pl.col("path").str.extract(pattern)
            pl.read_parquet(file).with_columns(group=group).write_parquet(file)

    assign_groups("(pizza|test/sushi)")
    actual = run_diff()
    assert list(actual["left_out"].values()) == [leakage.SAME_GROUP] * 3
    assert (actual["old_classes"]["image_count"], actual["old_classes"]["cluster_count"]) == (9, 7)
    assign_groups("(images)")
    with pytest.raises(FoodtailError, match="No test image is held out from both"):
        run_diff()


def test_revision_without_a_training_record_uses_its_split(project):
    (paths.FINAL / training_record.FILE_NAME).unlink()
    commit_outputs()
    with pytest.raises(FoodtailError, match="workspace has no record of its training images"):
        run_diff()
    assert "has no record" in run_diff("--allow-unchecked")["warnings"][0]

    train, test = Path("data/images/train/pizza"), Path("data/images/test/pizza")
    (train / "0.jpg").rename(test / "moved.jpg")
    save_image(ImageOps.scale(Image.open(train / "1.jpg"), 0.9), test / "resized.png")
    (train / "2.jpg").unlink()
    run_stages("download", "split")
    actual = run_diff("HEAD", "HEAD")
    assert list(actual["left_out"]) == [f"{test}/moved.jpg", f"{test}/resized.png"]
    assert "lacks 1 of its 16 training images" in actual["warnings"][0]


@pytest.mark.parametrize("model_format", [3, 6])
def test_model_of_an_older_format_and_another_encoder_is_compared(project, model_format):
    directory = REPO / f"tests/formats/model-{model_format}"
    actual = run_diff(directory, "workspace")
    assert actual["old"]["id"] == provenance.read_provenance(directory).id
    assert actual["all_classes"]["image_count"] == 12


def test_revision_is_fetched_from_a_remote_that_was_added_later(project, tmp_path):
    Path(".dvc/cache").rename(tmp_path / "remote")
    with pytest.raises(FoodtailError, match="not in the DVC cache, and no default DVC remote"):
        run_diff()
    for directory in ("empty", "remote"):
        config = f"[core]\nremote = a\n['remote \"a\"']\nurl = {tmp_path / directory}\n"
        Path(".dvc/config.local").write_text(config)
        if directory == "empty":
            with pytest.raises(FoodtailError, match="the DVC remote lacks it too"):
                run_diff()
    assert run_diff()["verdict"] == "identical"


def test_bad_arguments_are_explained(project):
    for name in ("v9", "data", "HEAD~5", "HEAD:data", "a\nb", "x" * 300):
        with pytest.raises(FoodtailError, match="is neither a git revision"):
            run_diff(name)
    assert invoke_diff("").exit_code == 2
    Path("dvc.lock").write_text("<<<<<<< HEAD\nstages: [")
    commit_all(".")
    with pytest.raises(FoodtailError, match=r"dvc\.lock of HEAD is damaged"):
        run_diff()
    Path("dvc.lock").unlink()
    commit_all(".")
    with pytest.raises(FoodtailError, match=r"HEAD has no dvc\.lock that lists"):
        run_diff()
    paths.SPLITS.unlink()
    with pytest.raises(FoodtailError, match="after `dvc repro` or `dvc pull`"):
        run_diff()


def test_text_and_markdown_quote_user_text(project):
    wrong = copy_model("wrong", [*DISHES[1:], DISHES[0]])
    comparison = Comparison.model_validate(run_diff(wrong.absolute()))
    comparison.fixed[0].old_prediction = "a|b `c` <i>\x1b[2J\n@me"
    comparison.fixed[0].path = "/home/ana/images/test/pizza/1.jpg"
    text, markdown = (format_comparison(comparison, name, 2) for name in ("table", "markdown"))
    for output in (text, markdown):
        assert output.startswith("Verdict: better. Mean per-class top-1 changed by +")
        assert f"Images fixed: {len(comparison.fixed)} (the first 2 shown)" in output
        assert "\x1b" not in output
    assert comparison.fixed[0].path in text
    assert "| `` a\\|b `c` <i>?[2J?@me `` " in markdown
    assert "| `test/pizza/1.jpg` |" in markdown
    assert str(Path.cwd()) not in markdown


@pytest.mark.parametrize("recipe", [None, "he2023", "wang2025"])
def test_predictions_do_not_depend_on_the_feature_table(
    recipe, tiny_project, tiny_recipe, monkeypatch
):
    if recipe:
        tiny_recipe(recipe)
    run_stages(*TRAINING_STAGES)
    monkeypatch.delattr(Encoder, "encode_images")
    monkeypatch.delattr("foodtail.encoders.captioners.Blip.generate_answers")
    data = read_evaluation_data()
    with open_model("workspace") as model:
        with monkeypatch.context() as patch:
            patch.delattr(predictions, "_encode_images")
            expected = predictions.predict_images(model, data.test_images, data.encoded_images)
        for file in Path("data/store").glob("*/predictions-*"):
            file.unlink()
        indices, probabilities = predictions.predict_images(model, data.test_images, None)
    assert (indices, probabilities) == (expected[0], pytest.approx(expected[1], abs=1e-5))
