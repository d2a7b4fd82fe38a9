import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from helpers import commit_all, edit_params, make_dvc_project, run_command, run_stages, write_params
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from foodtail.cli.compare import experiments, scheduler
from foodtail.cli.compare.experiments import compute_experiment_name, format_override
from foodtail.cli.compare.fingerprint import are_comparable, fingerprint_inputs
from foodtail.cli.compare.grid import Grid
from foodtail.cli.compare.results import RunResult
from foodtail.cli.compare.summary import OUTPUT_DIRECTORY, write_summary
from foodtail.cli.compare_command import run_compare
from foodtail.config.recipes import TABLES
from foodtail.core.errors import FoodtailError
from foodtail.stages import code_fingerprint
from foodtail.stages.input_scan import scan_inputs

EXTERNAL_METHOD = "my_losses:PolyLoss"
EXTERNAL_METHOD_FILE = Path("my_losses.py")


def parse_runs(table=None, recipes=(), settings=(), rows=(), seeds="0", shorten=1):
    write_params()
    return Grid.parse(table, list(recipes), list(settings), list(rows), seeds, shorten).build_runs()


def test_grid_is_cartesian_product_and_keeps_data_settings():
    runs = parse_runs(
        None, ["he2023", "fast"], ["phase2.k=0,3", "model.image_size=64"], seeds="4,5"
    )
    assert [run.title for run in runs[3:5]] == [
        "fast, phase2.k=3, seed 4",
        "he2023, phase2.k=0, seed 5",
    ]
    assert len({run.params.model_dump_json() for run in runs}) == 8
    actual = {(run.params.model.image_size, run.params.split.max_per_class) for run in runs}
    assert actual == {(64, 16)}


@pytest.mark.parametrize("table", TABLES.files)
def test_built_in_table_has_distinct_rows_with_equal_epochs(table):
    row_params = [run.params for run in parse_runs(table, shorten=10)]
    assert len({params.model_dump_json() for params in row_params}) == len(row_params) >= 5
    epoch_counts = {
        params.phase1.epochs + params.phase2.enabled * params.phase2.epochs
        for params in row_params
        if params.model.trained
    }
    assert epoch_counts == {3 if table.startswith("wang") else 15}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": ["phase2.kk=1"]}, "did you mean k"),
        ({"settings": ["phase2.k=1,-1"]}, "phase2.k=-1: params.yaml: phase2.k is -1"),
        ({"settings": ["phase2.k"]}, "has no value"),
        ({"settings": ["seed=1"]}, "--seeds"),
        ({"table": "he-table9"}, "The tables are he-k-sweep"),
        ({"table": "he-table2", "rows": ["SMOTE"]}, "The rows are ERM"),
        ({"table": "params.yaml"}, "expected `rows`"),
        (
            {
                "seeds": ",".join(map(str, range(101))),
                "settings": [f"phase2.k={','.join(map(str, range(100)))}"],
            },
            "limit",
        ),
    ],
)
def test_grid_rejects_invalid_arguments(arguments, message):
    with pytest.raises(FoodtailError, match=message):
        parse_runs(**arguments)


@given(
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats(0, 9) | st.text(), st.lists)
)
def test_format_override_round_trips(value):
    assert OverridesParser.create().parse_override(f"key={format_override(value)}").value() == value


def test_summary_has_mean_std_and_sweep_plot():
    Path("t.yaml").write_text("rows: {=a|b: {phase2.k: 0}, c: {phase2.k: 1}, d: {phase2.k: 5}}")
    accuracies = [0.5, 0.2, 0.1, 0.7, None, 0.1]
    results = [
        RunResult(run, metrics={"tail": accuracy, "balanced": 1 - accuracy})
        if accuracy
        else RunResult(run, error="failed")
        for run, accuracy in zip(parse_runs("t.yaml", seeds="0,1"), accuracies, strict=True)
    ]
    assert write_summary(results, "sweep").splitlines()[:5] == [
        "|  | runs | tail | balanced |",
        "| --- | --- | --- | --- |",
        r"| =a\|b | 2 | 60.0 ± 14.1 | 40.0 ± 14.1 |",
        "| c | 1 of 2 | 20.0 | 80.0 |",
        "| d | 2 | 10.0 ± 0.0 | 90.0 ± 0.0 |",
    ]
    assert pl.read_csv("reports/comparisons/sweep.csv")["row"][0] == "'=a|b"
    assert Path("reports/comparisons/sweep.png").exists()
    write_summary(results[:2], "two_values")
    assert not Path("reports/comparisons/two_values.png").exists()


@pytest.mark.usefixtures("_warm_cache")
def test_compare_command_shares_phase1_continues_after_failure_and_resumes(tiny_settings, capsys):
    make_dvc_project(Path(), tiny_settings)
    shutil.copytree(tiny_settings["data"]["photos"], "data/images")
    edit_params({"data": {"photos": "data/images"}, "caption": {"model": None}})
    edit_params({"phase1": {"epochs": 3}, "phase2": {"epochs": 2}})
    run_stages("download", "split", "caption", "features", "audit")
    run_command("dvc commit --force --with-deps audit")
    edit_params({"compute": {"processes": 2}})
    format_1_params = re.sub(r"(?m)^format: \d+", "format: 1", Path("params.yaml").read_text())
    Path("params.yaml").write_text(format_1_params.replace("  features: phase1\n", ""))
    Path("t.yaml").write_text(
        "rows: {diverged: {phase2.learning_rate: 1e30}, final: {}, zero-shot: {scored: zero_shot}}"
    )
    commit_all(".")
    with pytest.raises(FoodtailError, match="diverged, seed 0 failed: Phase II: the loss became"):
        run_compare("t.yaml", seeds="0", baseline="zero-shot")
    markdown, log = capsys.readouterr()
    assert "Running up to 2 runs side by side." in log
    dvc_logs = "".join(file.read_text() for file in experiments.LOG_DIRECTORY.iterdir())
    assert [dvc_logs.count(f"Running stage 'phase{number}'") for number in (1, 2)] == [1, 2]
    assert "Running on 2 processes" not in dvc_logs

    table = pl.read_csv("reports/comparisons/t.csv")
    assert table["balanced"].is_null().to_list() == [True, False, False]
    assert (table["phase2.steps"] > 0).to_list() == [None, True, False]
    gain = re.search(r"(?m)^\| final .* (\S+) \[\S+, \S+\]†", markdown)[1].replace("−", "-")
    assert float(gain) == pytest.approx(100 * -table["balanced"].diff()[2], abs=0.051)
    assert table["experiment"][1] in run_command("dvc exp list")
    # params.yaml is modified because it was migrated.
    assert run_command("git status --porcelain") == " M params.yaml\n?? reports/\n"
    assert not Path("reports/metrics.json").exists()

    edit_params({"compute": {"processes": 1}})
    commit_all(".")
    shutil.rmtree(".dvc/cache")
    output = run_command("foodtail compare t.yaml --row final --seeds 0 --baseline zero-shot")
    assert "finished before" in output
    assert markdown in output
    assert pl.read_csv("reports/comparisons/t.csv").equals(table)


def test_experiment_name_depends_on_images(tiny_settings):
    shutil.copytree(tiny_settings["data"]["photos"], "data/images")
    write_params(tiny_settings)
    params = edit_params({"data": {"photos": "data/images"}})
    original_name = compute_experiment_name(params, scan_inputs(params))
    assert compute_experiment_name(params, scan_inputs(params)) == original_name
    Path("data/images/train/pizza/0.jpg").unlink()
    assert compute_experiment_name(params, scan_inputs(params)) != original_name


@pytest.mark.parametrize(
    ("modified_file", "expected"),
    [("methods/focal.py", True), ("training/loop.py", False), ("evaluation/metrics.py", False)],
)
def test_methods_are_comparable_only_with_equal_shared_code(
    modified_file, expected, tiny_project, monkeypatch
):
    def fingerprint_method(method):
        params = edit_params({"phase1": {"method": method}, "phase2": {"enabled": False}})
        return fingerprint_inputs(params, scan_inputs(params))

    saved_fingerprint, hash_file = fingerprint_method("ldam"), code_fingerprint.hash_file
    monkeypatch.setattr(
        code_fingerprint,
        "hash_file",
        lambda file: b"modified" if file.match(modified_file) else hash_file(file),
    )
    assert are_comparable(saved_fingerprint, fingerprint_method("focal")) == expected


def write_external_method(epsilon):
    EXTERNAL_METHOD_FILE.write_text(
        f"from foodtail.extension import Method\nclass PolyLoss(Method):\n    epsilon = {epsilon}\n"
    )


class FakeExperiments:
    """Replaces DVC. An external method's accuracy is the `epsilon` in its file when it ran."""

    def __init__(self):
        self.accuracies, self.executed_methods = {}, []
        self.after_run = lambda: None

    def run_experiment(self, name, params, environment):
        self.executed_methods.append(method := params.phase1.method)
        epsilon = float(EXTERNAL_METHOD_FILE.read_text().split()[-1])
        self.accuracies[name] = epsilon if method == EXTERNAL_METHOD else 0.5
        self.after_run()
        return SimpleNamespace(poll=lambda: 0)

    def run_comparison(self, methods=f"erm,{EXTERNAL_METHOD}", seeds="0,1"):
        """Return the rows of the comparison's Markdown table."""
        self.executed_methods.clear()
        runs = Grid.parse(None, [], [f"phase1.method={methods}"], [], seeds, 1).build_runs()
        table = write_summary(scheduler.run_experiments(runs), "t").partition("\n\n")[0]
        return table.splitlines()[2:]


@pytest.fixture
def fake_experiments(tiny_settings, monkeypatch):
    make_dvc_project(Path(), tiny_settings)
    write_external_method(0.1)
    commit_all(".")
    fake = FakeExperiments()
    monkeypatch.setattr(experiments, "ExperimentProcess", fake.run_experiment)
    monkeypatch.setattr(experiments, "find_experiment_commit", fake.accuracies.get)
    monkeypatch.setattr(
        experiments,
        "read_experiment",
        lambda name, run: RunResult(run, name, {"balanced": fake.accuracies[name]}),
    )
    return fake


def test_editing_external_method_reruns_only_its_rows_and_keeps_saved_table(fake_experiments):
    erm_row = "| phase1.method=erm | 2 | 50.0 ± 0.0 |"
    external_row = f"| phase1.method={EXTERNAL_METHOD} | {{}} |"
    assert fake_experiments.run_comparison() == [erm_row, external_row.format("2 | 10.0 ± 0.0")]
    saved_files = {file: file.read_bytes() for file in OUTPUT_DIRECTORY.iterdir()}

    write_external_method(0.3)
    new_seed_rows = fake_experiments.run_comparison(EXTERNAL_METHOD, seeds="2")
    assert new_seed_rows == [external_row.format("1 | 30.0")]
    assert fake_experiments.run_comparison() == [external_row.format("3 | 30.0 ± 0.0"), erm_row]
    assert fake_experiments.executed_methods == [EXTERNAL_METHOD] * 2
    assert {file: file.read_bytes() for file in saved_files} == saved_files
    assert (OUTPUT_DIRECTORY / "t-2.md").exists()


def test_editing_external_method_during_comparison_does_not_mix_versions(fake_experiments):
    fake_experiments.after_run = lambda: write_external_method(0.3)
    assert fake_experiments.run_comparison(f"{EXTERNAL_METHOD},erm") == [
        f"| phase1.method={EXTERNAL_METHOD} | 1 of 2 | 10.0 |",
        "| phase1.method=erm | 2 | 50.0 ± 0.0 |",
    ]
    assert "changed after the comparison started" in (OUTPUT_DIRECTORY / "t.csv").read_text()
