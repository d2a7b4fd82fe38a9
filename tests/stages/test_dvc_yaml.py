"""Each stage depends on exactly the code and the params that it uses."""

import importlib
import subprocess
import sys

import pytest
from helpers import REPO, edit_params
from ruamel.yaml import YAML

from foodtail.cli.commands import STAGES
from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.module_source import PACKAGE_DIRECTORY, find_module_file
from foodtail.stages.code_fingerprint import INFRASTRUCTURE, list_source_files

DEFINITIONS = YAML(typ="safe").load(REPO / "dvc.yaml")["stages"]
# Runs the stages in turn, each with none of foodtail imported, and prints the modules it loaded.
LIST_LOADED_MODULES = """
import importlib, pathlib, sys

for stage in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("foodtail")]:
        del sys.modules[name]
    module = importlib.import_module(f"foodtail.stages.{stage}")
    loaded = set(sys.modules)
    params_file = importlib.import_module("foodtail.config.params_file")
    params = params_file.load_params(pathlib.Path("params.yaml"))
    ignored = set(sys.modules) - loaded
    module.run_stage(params)
    print(stage, *(name for name in set(sys.modules) - ignored if name.startswith("foodtail.")))
"""


def list_dependencies(stage, settings):
    files = list_source_files(stage, edit_params(settings))
    return {file.relative_to(PACKAGE_DIRECTORY).as_posix() for file in files}


def test_checkout_has_the_stages_of_a_project():
    assert (REPO / "dvc.yaml").read_text() == (TEMPLATE_DIRECTORY / "stages.yaml").read_text()


@pytest.mark.parametrize("method", ["name_anchored", "ldam"])
def test_fingerprint_covers_every_module_that_a_stage_loads(method, tiny_project):
    params = edit_params({"phase1": {"method": method, "epochs": 2}, "caption": {"model": None}})
    command = [sys.executable, "-c", LIST_LOADED_MODULES, *STAGES]
    for line in subprocess.check_output(command, text=True).splitlines()[1:]:
        stage, *modules = line.split()
        loaded = {find_module_file(name) for name in modules if not INFRASTRUCTURE.match(name)}
        assert loaded - set(list_source_files(stage, params)) == set(), stage


def test_stage_depends_on_no_code_of_a_later_stage(tiny_project):
    assert not [file for file in list_dependencies("features", {}) if file.startswith("training/")]
    assert "evaluation/report/page.html" in list_dependencies("evaluate", {})
    assert "evaluation/report/page.html" not in list_dependencies("phase2", {})
    assert "training/rebalancing/phase2.py" not in list_dependencies("phase1", {})


@pytest.mark.parametrize(
    ("method", "expected"),
    [("name_anchored", []), ("erm", ["erm"]), ("els", ["dann", "els", "sdat"])],
)
def test_only_phase1_depends_on_a_method_and_only_on_its_own(method, expected, tiny_project):
    for stage in list(STAGES)[1:]:
        files = list_dependencies(stage, {"phase1": {"method": method}})
        actual = {file for file in files if file.startswith("training/methods/")}
        assert actual - {"training/methods/__init__.py"} == {
            f"training/methods/{name}.py" for name in expected if stage == "phase1"
        }
        if stage == "phase1":
            assert ("training/loop.py" in files) != ("training/probe/fit.py" in files)


class RestrictedParams:
    """A proxy that rejects any key outside `declared`, and adds those that are read to `used`."""

    def __init__(self, section, declared, used, prefix=""):
        self._state = section, declared, used, prefix

    def __getattr__(self, name):
        section, declared, used, prefix = self._state
        key = prefix + name
        if key in declared:
            used.add(key)
            return getattr(section, name)
        assert any(other.startswith(f"{key}.") for other in declared), f"{key} is not in dvc.yaml"
        return RestrictedParams(getattr(section, name), declared, used, f"{key}.")


@pytest.mark.parametrize("method", ["name_anchored", "erm"])
def test_declared_params_are_those_that_the_stage_reads(method, tiny_project):
    params = edit_params({"phase1": {"method": method, "epochs": 1}, "phase2": {"epochs": 1}})
    for stage in STAGES:
        declared, used = DEFINITIONS[stage].get("params", []), set()
        proxy = params if stage == "download" else RestrictedParams(params, declared, used)
        importlib.import_module(f"foodtail.stages.{stage}").run_stage(proxy)
        assert used == set(declared)
