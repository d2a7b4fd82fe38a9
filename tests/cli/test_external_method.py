"""The method of docs/writing-a-method.md, with foodtail installed from a wheel."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from helpers import REPO, edit_params, run_command
from installation import install_wheel

COMPARE = "foodtail compare -S phase1.method=erm,my_losses:PolyLoss --seeds 0"


def test_external_method_is_compared_with_erm_and_exported(tmp_path, tiny_settings):
    _, search_path = install_wheel(tmp_path)
    identity = {"GIT_COMMITTER_NAME": "test", "GIT_COMMITTER_EMAIL": "test@example.com"}
    identity |= {"GIT_AUTHOR_NAME": "test", "GIT_AUTHOR_EMAIL": "test@example.com"}

    def run(command):
        return run_command(command, PATH=search_path, **identity)

    images = tiny_settings["data"]["photos"]
    run(f"foodtail init . --photos {images}")
    edit_params({"model": tiny_settings["model"], "phase1": {"epochs": 3}, "phase2": {"epochs": 1}})
    run("git commit -qam settings")
    guide = (REPO / "docs/writing-a-method.md").read_text()
    source = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    Path("my_losses.py").write_text(source)

    run(COMPARE)
    runs = pl.read_csv("reports/comparisons/comparison.csv")
    assert runs["row"].to_list() == ["phase1.method=erm", "phase1.method=my_losses:PolyLoss"]
    revisions = " ".join(runs["experiment"])
    assert "log_loss" in run(f"dvc metrics diff {revisions}")

    Path("my_losses.py").write_text(source.replace('"epsilon": 1', '"epsilon": 3'))
    assert re.findall(r"seed 0: (\w+)", run(COMPARE)) == ["finished", "running"]

    run(f"dvc exp apply {runs['experiment'][1]}")
    Path("my_losses.py").unlink()
    predictions = json.loads(run(f"foodtail predict {images}/test --format json"))
    assert [prediction["error"] for prediction in predictions] == [None] * 12
    if find_spec("onnxruntime"):
        assert "Wrote model.onnx" in run("foodtail export")
