"""Migration of a project's params.yaml and dvc.yaml."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import REPO, run_command

from foodtail.cli.upgrade import GITIGNORE, upgrade_before_repro, upgrade_project
from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.params_file import flatten_settings, load_params, read_yaml
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

FORMATS = REPO / "tests/formats"
PARAMS, STAGES = Path("params.yaml"), Path("dvc.yaml")


@pytest.fixture(autouse=True)
def _old_project(_empty_working_directory):
    shutil.copy(FORMATS / "params-1.yaml", PARAMS)
    shutil.copy(FORMATS / "stages-1.yaml", STAGES)


@pytest.mark.parametrize("sample", sorted(FORMATS.glob("params-*")), ids=lambda file: file.name)
def test_upgrade_writes_every_key_and_changes_no_setting(sample):
    shutil.copy(sample, PARAMS)
    upgrade_project()
    assert load_params(paths.PARAMS) == load_params(sample)
    assert (
        flatten_settings(read_yaml(PARAMS)).keys()
        == flatten_settings(read_yaml(TEMPLATE_DIRECTORY / PARAMS)).keys()
    )
    assert PARAMS.read_text().splitlines()[0] == sample.read_text().splitlines()[0]


def test_stages_format_3_is_current():
    """A change to the template needs a migration of the dvc.yaml that projects have."""
    assert read_yaml(FORMATS / "stages-3.yaml") == read_yaml(TEMPLATE_DIRECTORY / "stages.yaml")


@pytest.mark.parametrize(("version", "has_header"), [(1, True), (1, False), (2, True), (2, False)])
def test_upgrade_keeps_user_stages_and_comments_and_is_idempotent(version, has_header):
    shutil.copy(FORMATS / f"stages-{version}.yaml", STAGES)
    user_stage = "stages:\n  deploy:  # nightly\n    cmd: cp -r data/models/final /srv\n"
    text = STAGES.read_text().replace("stages:\n", user_stage, 1)
    STAGES.write_text(text if has_header else text[text.index("stages:\n") :])
    assert upgrade_project() == [PARAMS, STAGES]
    actual = read_yaml(STAGES)
    assert actual["stages"].pop("deploy") == {"cmd": "cp -r data/models/final /srv"}
    assert actual == read_yaml(TEMPLATE_DIRECTORY / "stages.yaml")
    assert "# nightly" in STAGES.read_text()
    assert upgrade_project() == []


def test_upgrade_keeps_edits_within_the_lists_that_it_extends():
    text = (FORMATS / "stages-2.yaml").read_text()
    for anchor, addition in (
        ("    cmd: foodtail package\n", "    params: [seed, {mine.yaml: [key]}]\n"),
        ("      - data/code/package.txt\n", "      - data/features.parquet  # mine\n"),
        ("      - reports/index.html\n", "      - reports/mine.txt: {cache: false}\n"),
        ("\nplots:\n", "  - Alignment loss: {y: {mine.csv: loss}}\n"),
    ):
        text = text.replace(anchor, anchor + addition)
    STAGES.write_text(text)
    upgrade_project()
    content = read_yaml(STAGES)
    package, evaluate = content["stages"]["package"], content["stages"]["evaluate"]
    added_params = ["caption", "model", "phase1", "phase2", "evaluate"]
    assert package["params"] == [*added_params, "seed", {"mine.yaml": ["key"]}]
    assert package["deps"].count("data/features.parquet") == 1
    assert evaluate["outs"][0] == "reports/test_predictions.csv"
    assert {"reports/mine.txt": {"cache": False}} in evaluate["outs"]
    loss_plots = [plot for plot in content["plots"] if "loss" in next(iter(plot))]
    assert loss_plots[0] == {"Alignment loss": {"y": {"mine.csv": "loss"}}}
    assert len(loss_plots) == 3
    assert "# mine" in STAGES.read_text()


@pytest.mark.parametrize(("version", "must_stop"), [(1, True), (2, False)])
def test_repro_stops_only_if_the_loaded_stages_delete_the_model(version, must_stop, monkeypatch):
    shutil.copy(FORMATS / f"stages-{version}.yaml", STAGES)
    paths.FINAL.mkdir(parents=True)
    monkeypatch.setenv("DVC_STAGE", "download")
    with pytest.raises(FoodtailError, match="again") if must_stop else nullcontext():
        upgrade_before_repro()
    assert STAGES.read_text().startswith("# foodtail's stages, format 3.")


@pytest.mark.parametrize(("newline", "suffix"), [("\n", ""), ("\r\n", ""), ("\n", "*.csv")])
def test_git_tracks_corrections_after_upgrade(newline, suffix):
    template = (TEMPLATE_DIRECTORY / "gitignore").read_text()
    old_content = (template.replace("!/corrections.csv\n", "") + suffix).replace("\n", newline)
    GITIGNORE.write_bytes(old_content.encode())
    paths.CORRECTIONS.touch()
    run_command("git init -q")
    assert "corrections.csv" not in run_command("git status --porcelain")
    assert GITIGNORE in upgrade_project()
    assert "corrections.csv" in run_command("git status --porcelain")
    assert GITIGNORE.read_bytes().startswith(old_content.encode())
    assert upgrade_project() == []


@pytest.mark.parametrize("content", ["/data/\n", "/*\n/corrections.csv\n"])
def test_gitignore_without_allowlist_or_with_a_corrections_rule_is_unchanged(content):
    GITIGNORE.write_text(content)
    upgrade_project()
    assert GITIGNORE.read_text() == content


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format 1", "format 99", "newer foodtail"),
        ("  phase2:\n", "  renamed:\n", "stages were edited"),
        ("stages:\n", "stages:\n  package: {cmd: make}\n", "`package` is in use"),
    ],
)
def test_stages_that_cannot_be_upgraded_are_unchanged(old, new, message):
    STAGES.write_text(text := STAGES.read_text().replace(old, new, 1))
    with pytest.raises(FoodtailError, match=message):
        upgrade_project()
    assert STAGES.read_text() == text
