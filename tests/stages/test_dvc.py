"""The real `dvc`, on tiny models."""

import hashlib
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import polars as pl
import pytest
from helpers import (
    REPO,
    commit_all,
    edit_params,
    make_dvc_project,
    read_json,
    run_command,
    run_stages,
    write_params,
)

from foodtail.cli.commands import STAGES

WEIGHTS = "data/models/final/weights.safetensors"
PROVENANCE = "data/models/final/provenance.json"
METRICS = "reports/metrics.json"


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, tiny_settings):
    directory = tmp_path_factory.mktemp("trained_project")
    make_dvc_project(directory, tiny_settings)
    run_command("dvc repro", directory)
    commit_all(directory)
    return directory


@pytest.fixture
def project(trained_project):
    shutil.copytree(trained_project, ".", dirs_exist_ok=True)


def run_repro():
    """Return the stages that ran after `download`, and the output."""
    output = run_command("dvc repro")
    return re.findall(r"Running stage '(\w+)'", output)[1:], output


def diff_metrics_on_branch(branch):
    run_command(f"git checkout -qb {branch}")
    commit_all(".")
    return json.loads(run_command(f"dvc metrics diff main {branch} --json"))[METRICS]


def test_unchanged_project_reruns_nothing_and_plots_render(project):
    assert run_repro()[0] == []
    assert run_command("git status --porcelain") == ""
    assert "reports/test_predictions.csv" in run_command("dvc list --dvc-only -R .")
    assert run_command("git ls-files reports/test_predictions.csv") == ""
    plots = json.loads(run_command("dvc plots show --json"))
    assert not plots.get("errors")
    assert len(plots["data"]) == 11


def test_new_k_reruns_three_stages_and_reverting_uses_the_run_cache(project):
    weights, metrics = Path(WEIGHTS).read_bytes(), read_json(METRICS)
    provenance = Path(PROVENANCE).read_bytes()
    edit_params({"phase2": {"k": 3}})
    shutil.rmtree("data/store")
    assert run_repro()[0] == ["phase2", "package", "evaluate"]
    assert not list(Path("data/store").glob("*/features-*"))
    assert Path(WEIGHTS).read_bytes() != weights
    changed = diff_metrics_on_branch("k")
    assert "phase2.log_loss" in changed
    assert not any(key.startswith(("phase1", "zero_shot", "test_")) for key in changed)

    edit_params({"phase2": {"k": 1}})
    assert run_repro()[0] == ["package"]
    assert (Path(WEIGHTS).read_bytes(), read_json(METRICS)) == (weights, metrics)
    assert Path(PROVENANCE).read_bytes() == provenance


def test_new_ratio_encodes_only_new_images_and_reverting_uses_the_run_cache(project):
    before, metrics = pl.read_parquet("data/splits.parquet"), read_json(METRICS)
    edit_params({"split": {"imbalance_ratio": 2}})
    stages, output = run_repro()
    after = pl.read_parquet("data/splits.parquet")
    assert stages == list(STAGES)[1:]
    assert set(before["path"]) < set(after["path"])
    assert before.filter(split="test").equals(after.filter(split="test"))
    for verb in ("Captioned", "Encoded"):
        assert f"{verb} {len(after) - len(before)} images; {len(before)} were cached" in output
    assert "phase1.log_loss" in diff_metrics_on_branch("ratio")

    edit_params({"split": {"imbalance_ratio": 8}})
    assert run_repro()[0] == ["package"]
    assert read_json(METRICS) == metrics


def test_metrics_diff_shows_a_changed_test_set(project):
    edit_params({"split": {"test_per_class": 2}})
    run_stages()
    changed = json.loads(run_command("dvc metrics diff --json"))[METRICS]
    assert changed["test_images"] == {"old": 12, "new": 8, "diff": -4}
    assert changed["test_digest"]["new"] == read_json(METRICS)["test_digest"]


def test_experiments_run_in_the_workspace_and_in_a_temporary_copy(project, tiny_settings):
    shutil.copytree(
        tiny_settings["data"]["photos"], "data/mine"
    )  # ignored, so not in --temp's copy
    output = run_command(
        "dvc exp run --temp -n beside -S data.photos=data/mine -S phase2.enabled=false"
    )
    assert "Encoded 0 images" in output
    run_command("dvc exp run -n here -S evaluate.groups=thirds")
    differences = {
        name: json.loads(run_command(f"dvc metrics diff main {name} --json"))[METRICS]
        for name in ("beside", "here")
    }
    assert differences["beside"]["phase2_share"]["new"] == 0
    assert not json.loads(run_command("dvc plots show --json beside")).get(
        "errors"
    )  # an empty curve
    assert differences["here"]["medium"]["old"] is None


def test_final_model_is_complete_throughout_retraining(project):
    old_weights, observed_weights = Path(WEIGHTS).read_bytes(), set()
    expected_files = sorted(Path(WEIGHTS).parent.rglob("*.*"))
    edit_params({"phase2": {"k": 2}})
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(run_repro)
        while wait([result], timeout=0.002).not_done:
            assert all(file.exists() for file in expected_files)
            observed_weights.add(Path(WEIGHTS).read_bytes())
    assert "nanobind" not in result.result()[1]
    assert observed_weights == {old_weights, Path(WEIGHTS).read_bytes()}


@pytest.mark.parametrize("link_type", ["hardlink", "symlink"])
def test_stages_run_by_hand_do_not_write_into_the_dvc_cache(project, link_type):
    run_command(f"dvc config cache.type {link_type}")
    run_command("dvc checkout --relink")
    edit_params({"seed": 1, "split": {"imbalance_ratio": 2}})
    run_stages()
    cached_files = list(Path(".dvc/cache/files/md5").glob("*/*"))
    assert cached_files
    for file in cached_files:
        assert hashlib.md5(file.read_bytes()).hexdigest() == file.parent.name + file.stem


def test_repro_upgrades_old_stages_without_deleting_the_model(project):
    shutil.copy(REPO / "tests/formats/stages-1.yaml", "dvc.yaml")
    weights = Path(WEIGHTS).read_bytes()
    assert "Run the same command again" in run_command("dvc repro", check=False)
    assert Path(WEIGHTS).read_bytes() == weights
    assert run_repro()[0] == []


def test_unknown_key_stops_the_first_stage(project):
    file = Path("params.yaml")
    file.write_text(file.read_text().replace("temperature:", "temprature:"))
    output = run_command("dvc repro", check=False)
    assert "phase2.temprature is not a setting (did you mean temperature?)" in output
    assert re.findall(r"Running stage '(\w+)'", output) == ["download"]
    assert "Traceback" not in output


def test_metrics_depend_only_on_the_seed(trained_project, tiny_settings):
    for seed in (0, 1):
        write_params(tiny_settings | {"seed": seed})
        run_stages()
        assert (read_json(METRICS) == read_json(trained_project / METRICS)) == (seed == 0)


def test_analytics_are_off(trained_project):
    assert run_command("dvc config core.analytics", trained_project).strip() == "false"
