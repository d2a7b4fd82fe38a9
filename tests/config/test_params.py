from pathlib import Path

import pytest
from helpers import REPO, edit_params, run_command, write_default_params, write_params

from foodtail.config.params_file import load_params
from foodtail.config.recipes import RECIPES, apply_recipe
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths
from foodtail.stages.checks import find_unused_settings


def replace_in_params(old, new):
    write_params()
    file = Path("params.yaml")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  k: 1", "  kk: 1", r"phase2\.kk is not a setting \(did you mean k\?\)"),
        ("  k: 1", "  k: -1", r"phase2\.k is -1, but it should be greater than or equal to 0"),
        ("  k: 1", "  k: 1.5", r"phase2\.k is 1\.5"),
        ("  k: 1", "  k: 1\n  k: 3", 'duplicate key "k"'),
        ("seed: 0", "", "seed is missing"),
        ("enabled: true", "enabled: no", r"phase2\.enabled is 'no'"),
        ("profile: pareto", "profile: zipf", "'natural', 'pareto', 'exponential' or 'consumption'"),
        ("profile: pareto", "profile: natural", "imbalance_ratio does nothing.*Set it to null"),
        ("imbalance_ratio: 16", "imbalance_ratio: null", "needs a value for imbalance_ratio"),
        ("imbalance_ratio: 16", "imbalance_ratio: .nan", r"split\.imbalance_ratio is nan"),
        ("photos: null", "photos: ~/food", r"Set data\.dataset to folders"),
        ("dataset: demo", "dataset: folders", r"set data\.photos"),
        ("a photo of {}.", "a photo.", r"model\.name_prompts: each prompt needs \{\}"),
        ("format: 7", "format: 8", "format is 8"),
        ("machines: 1", "machines: 2", "compute: several machines need an address"),
        ("address: null", "address: a:1", "address does nothing on one machine"),
        (
            "method: name_anchored",
            "method: smote",
            "smote, not one of name_anchored, .*erm.*module:Class",
        ),
        ("options: null", "options: {gamma: 1}", "has gamma, but name_anchored takes none"),
        ("trained: false", "trained: true", "needs a frozen encoder.*foodtail recipe he2023"),
        ("dataset: demo", "dataset: upmc_eth", r"kaggle\.com.* and set data\.web"),
        ("    order: size", "    order: shuffled", "order does nothing under the natural"),
        ("  groups: mean", "", "evaluate should hold groups"),
        ("seed: 0", "seed: [", "not valid YAML"),
    ],
)
def test_load_params_names_the_invalid_key_and_valid_values(old, new, message):
    replace_in_params(old, new)
    with pytest.raises(FoodtailError, match=message):
        load_params(paths.PARAMS)


def test_load_params_reads_yaml_1_2_numbers():
    replace_in_params("temperature: 0.5", "temperature: 1e-3")
    assert load_params(paths.PARAMS).phase2.temperature == 0.001


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_params_accepts_windows_encodings(encoding):
    expected, file = write_params(), Path("params.yaml")
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert load_params(paths.PARAMS) == expected


def test_checkout_params_equal_defaults_plus_demo_settings():
    split = {"profile": "pareto", "imbalance_ratio": 16, "max_per_class": 16}
    caption = {"model": "Salesforce/blip-vqa-base", "image_size": 224}
    demo = write_default_params({"data": {"dataset": "demo"}, "split": split, "caption": caption})
    assert load_params(REPO / "params.yaml") == demo


def test_apply_recipe_keeps_other_settings_and_comments():
    write_default_params(
        {"data": {"photos": "~/food"}, "caption": {"model": "a", "image_size": 32}}
    )
    before = Path("params.yaml").read_text().splitlines()
    edit_params({"phase2": {"k": 7}})
    apply_recipe("fast", paths.PARAMS)
    after = Path("params.yaml").read_text().splitlines()
    changed = [new for old, new in zip(before, after, strict=True) if old != new]
    assert [line.split("#")[0].strip() for line in changed] == ["model: null", "image_size: null"]
    assert all("#" in line for line in changed)


def test_recipe_command_lists_recipes_and_rejects_unknown_names():
    assert run_command("foodtail recipe").startswith("fast")
    assert "The recipes are fast" in run_command("foodtail recipe slow", check=False)


@pytest.mark.parametrize("name", RECIPES.files)
def test_apply_recipe_is_independent_of_previous_settings(name):
    data = {"data": {"dataset": "folders", "photos": "~/food"}, "split": {"max_per_class": 7}}
    before = write_params(data)
    apply_recipe(name, paths.PARAMS)
    expected = load_params(paths.PARAMS)
    assert (expected.data, expected.split) == (before.data, before.split)
    edit_params({"phase1": {"method": "focal", "options": {"gamma": 1}, "projection": 3}})
    apply_recipe("combined", paths.PARAMS)
    apply_recipe(name, paths.PARAMS)
    assert load_params(paths.PARAMS) == expected


def test_find_unused_settings_reports_edits_without_effect():
    for name in RECIPES.files:
        write_params()
        apply_recipe(name, paths.PARAMS)
        assert not list(find_unused_settings(load_params(paths.PARAMS)))
    write_default_params(
        {"data": {"photos": "a"}, "phase1": {"learning_rate": 0.5, "name_scale": 1}}
    )
    assert list(find_unused_settings(load_params(paths.PARAMS))) == [
        "phase1.learning_rate has no effect under name_anchored."
    ]
    params = edit_params({"phase1": {"method": "erm"}})
    assert list(find_unused_settings(params)) == ["phase1.name_scale has no effect under erm."]
