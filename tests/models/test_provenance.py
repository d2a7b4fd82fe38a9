"""A saved model's id and provenance.json."""

import hashlib
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import safetensors.numpy
from helpers import REPO, edit_params, read_json, run_stages, write_default_params
from hypothesis import given
from hypothesis import strategies as st

from foodtail.config.params_file import flatten_settings, load_params
from foodtail.config.recipes import RECIPES, apply_recipe
from foodtail.config.recipes.matching import find_nearest_recipe
from foodtail.core.errors import FoodtailError
from foodtail.evaluation.scoring import compute_data_digest
from foodtail.models import provenance
from foodtail.models.provenance import read_provenance, verify_provenance, write_provenance
from foodtail.stages import paths

FORMATS = REPO / "tests/formats"
MODEL_IDS = {
    1: "395078598ac4dcde",
    2: "3644fd521a0faf6b",
    3: "e81b7f7f8d6f6c2e",
    4: "23559d2568fcb6f8",
    5: "89c6e9bc112bca06",
    6: "35edb2ea78c6ac73",
}


@pytest.fixture
def model_directory():
    directory = shutil.copytree(FORMATS / "model-6", Path("model"))
    shutil.copy(FORMATS / "provenance-1.json", directory / "provenance.json")
    return directory


@pytest.mark.parametrize(("version", "expected"), MODEL_IDS.items())
def test_old_model_has_a_stable_id_and_no_record(version, expected):
    actual = read_provenance(FORMATS / f"model-{version}")
    assert actual.id == expected
    assert verify_provenance(FORMATS / f"model-{version}") == actual
    assert actual.class_counts
    assert (actual.recipe, actual.data_digest, actual.test_metrics) == (None, None, None)


def test_provenance_format_1(model_directory):
    assert verify_provenance(model_directory).model_dump() == read_json(
        FORMATS / "provenance-1.json"
    )


def test_id_ignores_local_paths_and_json_formatting(model_directory):
    config = read_json(model_directory / "model.json")
    config["inputs"]["encoder"]["name"] = "/elsewhere/tiny"
    (model_directory / "model.json").write_text(json.dumps(config, sort_keys=True))
    assert read_provenance(model_directory).id == MODEL_IDS[6]


@pytest.mark.parametrize(
    "pattern", ["weights.safetensors", "pretrained/*/*.safetensors", "*l.json"]
)
def test_modified_model_gets_a_new_id_and_loses_its_record(pattern, model_directory, capsys):
    (file,) = model_directory.glob(pattern)
    if file.suffix == ".json":
        file.write_text(file.read_text().replace('"waffle"', '"pancake"'))
    else:
        weights = safetensors.numpy.load_file(file)
        safetensors.numpy.save_file({key: 2 * value for key, value in weights.items()}, file)
    actual = read_provenance(model_directory)
    assert actual.id != MODEL_IDS[6]
    assert (actual.recipe, actual.test_metrics) == (None, None)
    assert f"its id is {actual.id}, not {MODEL_IDS[6]}" in capsys.readouterr().err
    with pytest.raises(FoodtailError, match=f"its id is {actual.id}"):
        verify_provenance(model_directory)


def test_verification_detects_damage_between_the_sampled_blocks(model_directory):
    (file,) = model_directory.glob("pretrained/*/*.safetensors")
    file.write_bytes(content := bytearray(2**22))
    name = file.relative_to(model_directory).as_posix()
    write_provenance(model_directory, checksums={name: hashlib.sha256(content).hexdigest()})
    expected = verify_provenance(model_directory)
    content[provenance.SAMPLE_BLOCK_BYTES] = 1
    file.write_bytes(content)
    assert read_provenance(model_directory) == expected
    with pytest.raises(FoodtailError, match=r"model\.safetensors does not match its checksum"):
        verify_provenance(model_directory)


def test_directory_swap_between_reads_gives_the_new_model(model_directory, monkeypatch, capsys):
    new_directory = shutil.copytree(FORMATS / "model-5", Path("new"))
    write_provenance(new_directory, recipe="accurate")
    hash_file = provenance.hash_file

    def swap_and_hash(file):
        if new_directory.exists():
            model_directory.rename("old")
            new_directory.rename(model_directory)
        return hash_file(file)

    monkeypatch.setattr(provenance, "hash_file", swap_and_hash)
    actual = read_provenance(model_directory)
    assert (actual.id, actual.recipe, capsys.readouterr().err) == (MODEL_IDS[5], "accurate", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 2}', "newer foodtail"), ('{"format": 1}', "damaged"), ("[", "damaged")],
)
def test_unreadable_record_gives_the_reason(content, message, model_directory):
    (model_directory / "provenance.json").write_text(content)
    with pytest.raises(FoodtailError, match=message):
        read_provenance(model_directory)


@pytest.mark.parametrize("name", ["/home/bob/tiny", r"C:\Users\bob\tiny", "~/tiny", "../bob/tiny"])
def test_strip_directories_keeps_only_hub_names_whole(name):
    assert provenance.strip_directories(name) == "tiny"
    assert provenance.strip_directories("owner/tiny@v1") == "owner/tiny@v1"


@pytest.mark.parametrize("name", RECIPES.files)
def test_recipe_is_recognized_with_its_overrides(name):
    write_default_params({"data": {"dataset": "demo"}})
    apply_recipe(name, paths.PARAMS)
    settings = flatten_settings(load_params(paths.PARAMS).model_dump(mode="json"))
    assert find_nearest_recipe(settings) == (name, [])
    assert find_nearest_recipe(settings | {"phase2.k": 7}) == (name, ["phase2.k"])


@given(st.permutations(range(6)), st.sampled_from(["digest", "label", "split", "domain"]))
def test_data_digest_depends_on_content_and_not_on_order_or_paths(order, column):
    images = pl.DataFrame(
        {"digest": list("aabcde"), "label": [*"xyxyx", None], "split": "train", "domain": "target"}
    )
    expected = compute_data_digest(images)
    assert compute_data_digest(images[order].with_columns(path=pl.Series(order))) == expected
    assert compute_data_digest(pl.concat([images, images[order[0]]])) != expected
    changed_column = images[column].clone().scatter(order[0], "changed")
    assert compute_data_digest(images.with_columns(changed_column)) != expected


def test_record_matches_the_run_and_is_independent_of_its_location(
    tiny_project, tiny_settings, tmp_path, monkeypatch
):
    edit_params({"caption": {"model": None}, "phase1": {"tune": True}})
    run_stages()
    record, metrics = verify_provenance(paths.FINAL), read_json(paths.METRICS)
    assert len(record.checksums) == 3
    assert (record.recipe, record.recipe_overrides["phase2.epochs"]) == ("fast", 5)
    assert record.test_metrics.keys() >= {"balanced", "tail", "sure_coverage"}
    assert record.test_metrics.items() <= metrics.items()
    assert record.test_digest == metrics["test_digest"]
    splits, predictions = pl.read_parquet(paths.SPLITS), pl.read_csv(paths.TEST_PREDICTIONS)
    training_images = splits.filter(split="train", domain="target")
    assert record.class_counts == dict(training_images["label"].value_counts().rows())
    test_rows = splits.filter(split="test").select("digest", "label").rows()
    assert predictions.select("digest", "label").rows() == test_rows
    accuracy = (predictions["label"] == predictions["prediction"]).mean()
    assert accuracy == pytest.approx(metrics["top1"], abs=1e-6)
    expected = (paths.FINAL / "provenance.json").read_bytes()

    root = tmp_path / "elsewhere"
    images = shutil.copytree(tiny_settings["data"]["photos"], root / "images")
    encoder = Path(tiny_settings["model"]["encoder"])
    shutil.copytree(encoder, root / encoder.name)
    monkeypatch.chdir(paths.PARAMS.copy_into(root).parent)
    edit_params({"data": {"photos": str(images)}, "model": {"encoder": str(root / encoder.name)}})
    run_stages()
    assert (paths.FINAL / "provenance.json").read_bytes() == expected

    (images / "test/pizza/0.jpg").rename(images / "test/salad/relabeled.jpg")
    run_stages()
    assert read_json(paths.METRICS)["test_images"] == metrics["test_images"]
    assert read_json(paths.METRICS)["test_digest"] != metrics["test_digest"]
    actual = read_provenance(paths.FINAL)
    assert (actual.id, actual.data_digest) == (record.id, record.data_digest)


def test_phase2_under_dvc_leaves_an_existing_final_model_to_package(tiny_project, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "phase2")
    edit_params({"caption": {"model": None}})
    run_stages("download", "split", "caption", "features", "phase1", "phase2")
    first_id = read_provenance(paths.FINAL).id
    edit_params({"phase2": {"share": 0.25}})
    run_stages("phase2")
    assert read_provenance(paths.FINAL).id == first_id
    monkeypatch.delenv("DVC_STAGE")
    run_stages("phase2", "evaluate")
    assert read_provenance(paths.FINAL).id != first_id
    assert "not recorded" in paths.REPORT_PAGE.read_text()
