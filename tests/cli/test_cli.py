"""The command's exit status and error output."""

import subprocess
import sys

import pytest
from helpers import REPO

MAIN = "from foodtail.cli.commands import main; main()"


def run_command(*arguments, setup="pass"):
    command = [sys.executable, "-c", f"import sys; {setup}; {MAIN}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("argument", "expected"), [("recipe", 0), ("split", 1), ("typo", 2)])
def test_exit_status(argument, expected):
    assert run_command(argument).returncode == expected


def test_exit_is_silent_after_an_optimizer_has_imported_triton():
    setup = "import torch; torch.optim.SGD([torch.zeros(1)]).step()"
    assert run_command("recipe", setup=setup).stderr == ""


def test_export_without_onnxruntime_says_so_in_one_line():
    setup, model = "sys.modules['onnxruntime'] = None", REPO / "tests/formats/model-3"
    result = run_command("export", "--model", model, setup=setup)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "requires onnxruntime" in result.stderr
