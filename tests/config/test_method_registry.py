"""Resolving `phase1.method`, and methods from a user's own modules."""

import sys
from pathlib import Path

import pytest
from helpers import create_texture, edit_params, run_command, run_stages

import foodtail
from foodtail.config.method_spec import MethodSpec
from foodtail.config.methods import find_method, list_built_in_methods
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths
from foodtail.stages.code_fingerprint import compute_code_fingerprint
from foodtail.training.method_loader import import_method

IMPORTS = "from foodtail.extension import Method, MethodSpec, compute_cross_entropy\n"
SCALED_LOSS = f"""{IMPORTS}
class Scaled(Method):
    spec = MethodSpec(options={{"factor": 2}}, corrects_prior=True)

    def compute_classification_loss(self, outputs, batch):
        return self.options["factor"] * compute_cross_entropy(outputs.logits, batch).mean()
"""


@pytest.fixture(autouse=True)
def _isolate_user_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def write_modules(sources, root=Path()):
    for name, source in sources.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(source)


@pytest.mark.parametrize("name", list_built_in_methods())
def test_built_in_spec_equals_that_of_the_imported_class(name):
    assert import_method(name).spec == find_method(name).spec


@pytest.mark.parametrize(
    "source",
    [
        "from my_package.base import Scaled as Loss",
        "from .base import Scaled\nclass Loss(Scaled): pass",
        "from . import base\nclass Mixin: pass\nclass Loss(Mixin, base.Scaled): pass",
        "import my_package.base\nclass Loss(my_package.base.Scaled): pass",
        "import my_package.base as b\nclass Parent(b.Scaled): pass\nclass Loss(Parent): pass",
    ],
)
@pytest.mark.parametrize("is_installed", [False, True])
def test_spec_is_inherited_across_modules_without_importing_them(source, is_installed, tmp_path):
    root = tmp_path / "site-packages" if is_installed else Path()
    sys.path.append(str(tmp_path / "site-packages"))
    write_modules({"my_package/__init__.py": source, "my_package/base.py": SCALED_LOSS}, root)
    expected = MethodSpec(options={"factor": 2}, corrects_prior=True)
    assert find_method("my_package:Loss").spec == expected
    assert "my_package" not in sys.modules
    assert import_method("my_package:Loss").spec == expected


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, None, "no module my_losses"),
        ("class Other: pass", None, "has no class Loss"),
        ("class Loss(:", None, r"my_losses\.py, line 1"),
        ("class Loss:\n spec = MethodSpec(options=OPTIONS)", None, "literal keyword arguments"),
        ("class Loss:\n spec = MethodSpec(option={})", None, "is invalid: option"),
        ("class Loss: pass", {"gamma": 1}, "has gamma, but my_losses:Loss takes none"),
        (
            "class Loss:\n spec = MethodSpec(options={'p': 1}, constraints={'p': 'fraction'})",
            {"p": 2},
            "options.p is 2, but it should be at least 0 and at most 1",
        ),
    ],
)
def test_invalid_method_is_refused_with_the_cause(source, options, message, tiny_project):
    write_modules({"my_losses.py": source} if source else {})
    with pytest.raises(FoodtailError, match=message):
        edit_params({"phase1": {"method": "my_losses:Loss", "options": options}})


def test_fingerprint_follows_the_project_modules_that_a_method_imports(tiny_project):
    source = f"import torch\nimport my_helpers\n{SCALED_LOSS}"
    write_modules({"my_losses.py": source, "my_helpers.py": "", "my_unused.py": ""})
    params = edit_params({"phase1": {"method": "my_losses:Scaled", "options": {"factor": -1}}})

    def compute_fingerprints():
        return [compute_code_fingerprint(stage, params) for stage in ("phase1", "evaluate")]

    initial = compute_fingerprints()
    write_modules({"my_unused.py": "A = 1"})
    assert compute_fingerprints() == initial
    write_modules({"my_helpers.py": "A = 1"})
    phase1, evaluate = compute_fingerprints()
    assert (phase1 == initial[0], evaluate == initial[1]) == (False, True)


def test_external_method_trains_on_two_processes_and_the_model_needs_no_code(tiny_recipe):
    write_modules({"my_losses.py": SCALED_LOSS})
    tiny_recipe("he2023", {"phase1": {"method": "my_losses:Scaled"}})
    assert " torch\n" not in run_command("foodtail download", PYTHONPROFILEIMPORTTIME="1")
    run_stages("split", "caption", "features")
    edit_params({"compute": {"processes": 2}})
    assert "Running on 2 processes" in run_command("foodtail phase1")
    edit_params({"compute": {"processes": 1}})
    run_stages("phase2")
    Path("my_losses.py").unlink()
    assert "my_losses" not in (paths.FINAL / "model.json").read_text()
    assert foodtail.load(paths.FINAL).predict(create_texture(0))[0].label


def test_method_that_changes_the_classifier_layers_is_refused(tiny_recipe):
    source = f"""{IMPORTS}
class Negated(Method):
    def setup(self):
        self.linear.register_forward_hook(lambda module, inputs, logits: -logits)
"""
    write_modules({"my_heads.py": source})
    tiny_recipe("he2023", {"phase1": {"method": "my_heads:Negated"}})
    with pytest.raises(FoodtailError, match="changed the classifier's layers"):
        run_stages()
    assert not paths.PHASE1.exists()
