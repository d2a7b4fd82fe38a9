"""Later runs preserve a comparison's saved results, and merge only with comparable ones."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from helpers import REPO, edit_params, write_params

from foodtail.cli.compare.grid import Grid
from foodtail.cli.compare.image_results import ImageResults
from foodtail.cli.compare.markdown import format_markdown, format_settings
from foodtail.cli.compare.results import RunResult
from foodtail.cli.compare.saved_runs import list_saved_records
from foodtail.cli.compare.summary import OUTPUT_DIRECTORY, check_baseline, write_summary
from foodtail.cli.compare.table import build_table
from foodtail.core.errors import FoodtailError

COMPARISON_YAML = """rows: {=a: {phase2.k: 0}, "'=a": {phase2.k: 1}, "007": {phase2.k: 5}}"""
OUTPUT_FILES = {"t.csv", "t.json", "t.md", "t.png", "t.tex"}


@pytest.fixture(autouse=True)
def _write_project():
    write_params()
    Path("t.yaml").write_text(COMPARISON_YAML)


def create_results(
    table="t.yaml", settings=(), rows=(), seeds="0,1", shorten=1, inputs=None, error=None
):
    runs = Grid.parse(table, [], list(settings), list(rows), seeds, shorten).build_runs()
    if error:
        return [RunResult(run, error=error) for run in runs]
    inputs = {"code": "1", "data": "1"} | (inputs or {})
    results = []
    for run in runs:
        correct_count = run.params.phase2.k + run.params.seed
        image_results = ImageResults.create(
            (str(index), "pizza", "pizza" if index < correct_count else "salad")
            for index in range(10)
        )
        metrics, step_counts = {"balanced": correct_count / 10}, {"phase1": 30, "phase2": 5}
        results.append(RunResult(run, "id", metrics, None, inputs, step_counts, image_results))
    return results


def count_rows(markdown):
    return sum(line.startswith("|") for line in markdown.splitlines()) - 2


def read_output_files():
    return {file.name: file.read_bytes() for file in OUTPUT_DIRECTORY.iterdir()}


@pytest.mark.parametrize("error", [None, "out of disk space"])
def test_partial_or_failed_run_leaves_saved_files_unchanged(error):
    table = write_summary(create_results(), "t")
    expected = read_output_files()
    assert expected.keys() == OUTPUT_FILES
    assert write_summary(create_results(rows=["=a"], seeds="0", error=error), "t") == table
    assert read_output_files() == expected


def test_partial_runs_merge_into_full_table():
    write_summary(create_results(error="interrupted"), "t")
    for row in ("=a", "'=a", "007"):
        for seed in "01":
            actual = write_summary(create_results(rows=[row], seeds=seed), "t")
    assert [line.split(" | ")[:3] for line in actual.splitlines()[2:5]] == [
        ["| =a", "2", "5.0 ± 7.1"],
        ["| '=a", "2", "15.0 ± 7.1"],
        ["| 007", "2", "55.0 ± 7.1"],
    ]
    assert read_output_files().keys() == OUTPUT_FILES
    assert actual == write_summary(create_results(), "at_once")


def test_saved_image_results_outlive_the_dvc_cache():
    expected = write_summary(create_results(), "t")
    assert "+50.0 [" in expected
    results = [replace(result, image_results=None) for result in create_results()]
    assert write_summary(results, "t") == expected


def test_csv_has_step_counts_and_varying_settings_and_keeps_user_columns():
    write_summary(create_results(seeds="0"), "t")
    file = OUTPUT_DIRECTORY / "t.csv"
    edited = pl.read_csv(file, infer_schema=False).with_columns(settings=pl.lit("my note"))
    edited.write_csv(file, include_bom=True, line_terminator="\r\n")
    write_summary(create_results(rows=["007"], seeds="1"), "t")
    actual = pl.read_csv(file).drop("row", "experiment", "error", "balanced", "provenance")
    assert actual.to_dict(as_series=False) == {
        "seed": [0, 0, 0, 1],
        "phase1.steps": [30] * 4,
        "phase2.steps": [5] * 4,
        "phase2.k": [0, 1, 5, 5],
        "settings": ["my note"] * 3 + [None],
    }


def test_baseline_may_be_a_saved_row():
    results = create_results(rows=["=a"])
    runs = [result.run for result in results]
    with pytest.raises(FoodtailError, match=r"--baseline is 007, .* The rows are =a\."):
        check_baseline("007", runs, "t")
    write_summary(create_results(rows=["007"]), "t")
    check_baseline("007", runs, "t")
    assert "| =a | 2 | 5.0 ± 7.1 | −50.0 [" in write_summary(results, "t", "007")


def test_format_1_opens_and_is_merged_without_loss():
    OUTPUT_DIRECTORY.mkdir(parents=True)
    shutil.copy(REPO / "tests/formats/comparison-1.csv", OUTPUT_DIRECTORY / "t.csv")
    expected = pl.read_csv(OUTPUT_DIRECTORY / "t.csv")
    table = build_table(list_saved_records(OUTPUT_DIRECTORY, "t"))
    assert format_markdown(table).splitlines()[2:4] == [
        "| phase2.k=0 | 2 | 25.0 ± 35.4 | 60.0 ± 14.1 |",
        "| phase2.k=1 | 1 of 2 | 25.0 | 60.0 |",
    ]
    markdown = write_summary(create_results(None, ["phase2.k=0,1"], seeds="2"), "t")
    assert "because per-image results are missing: phase2.k=1 (seed 0)." in markdown
    actual = pl.read_csv(OUTPUT_DIRECTORY / "t.csv")
    assert len(actual) == 6
    assert actual[:4, expected.columns].equals(expected)


def test_format_2_opens():
    table = build_table(list_saved_records(REPO / "tests/formats", "comparison-2"))
    assert format_markdown(table).splitlines()[2:4] == [
        "| phase2.k=0 | 2 | 5.0 ± 7.1 | baseline | 30 + 5 |",
        "| phase2.k=5 | 2 | 55.0 ± 7.1 | +50.0 [+0.0, +100.0] | 30 + 5 |",
    ]
    assert "| phase2.k=5 | phase2.k=5 |" in format_settings(table)


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        (".json", '"format": 1', '"format": 2'),
        (".json", '"is_correct": "', '"is_correct": "AAAA'),
        (".csv", '""format"":2', '""format"":3'),
        (".csv", ",", ";"),
    ],
)
def test_newer_or_corrupt_files_are_kept_and_reported(suffix, old, new, capsys):
    write_summary(create_results(rows=["=a"]), "t")
    file = OUTPUT_DIRECTORY / f"t{suffix}"
    file.write_text(file.read_text().replace(old, new))
    expected = read_output_files()
    write_summary(create_results(rows=["=a"]), "t")
    assert read_output_files().items() > expected.items()
    assert "t.csv is not a comparison that this version" in capsys.readouterr().err


def test_sweep_values_merge_into_one_table():
    for values in ("0,1", "5"):
        table = write_summary(create_results(None, [f"phase2.k={values}"]), "t")
    assert count_rows(table) == 3
    assert "t.png" in read_output_files()


@pytest.mark.parametrize(
    "change",
    [
        {"shorten": 10},
        {"settings": ["model.image_size=64"]},
        {"table": None, "rows": [], "settings": ["phase1.epochs=3"]},
        {"inputs": {"code": "2"}},
        {"inputs": {"data": "2"}},
        lambda: edit_params({"phase1": {"epochs": 7}}),
        lambda: Path("t.yaml").write_text(COMPARISON_YAML.replace("k: 0", "k: 2")),
    ],
)
def test_incomparable_run_is_saved_to_separate_files(change, capsys):
    write_summary(create_results(), "t")
    expected = read_output_files()
    if callable(change):
        change()
        change = {}
    for count, seed in enumerate("23", 1):
        table = write_summary(create_results(**{"rows": ["=a"], "seeds": seed} | change), "t")
        assert count_rows(table) == 1
        assert len(pl.read_csv(OUTPUT_DIRECTORY / "t-2.csv")) == count
    assert read_output_files().items() > expected.items()
    assert "t-2.md" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content", [b"row,seed,experiment,error,balanced\nERM,0,compare-1,,0.5\n", b"\xff\x00", b""]
)
def test_csv_without_provenance_is_not_overwritten(content):
    OUTPUT_DIRECTORY.mkdir(parents=True)
    (OUTPUT_DIRECTORY / "t.csv").write_bytes(content)
    write_summary(create_results(), "t")
    assert read_output_files()["t.csv"] == content
    assert "t-2.csv" in read_output_files()


@pytest.mark.parametrize("name", ["../t", "/t", "a/b", "..", "", r"..\t", "C:t", "t" * 300])
def test_name_is_rejected_unless_it_is_a_file_name(name):
    with pytest.raises(FoodtailError, match="--name"):
        write_summary(create_results(), name)
    assert not OUTPUT_DIRECTORY.parent.exists()


def test_saved_files_contain_no_home_directory():
    results = create_results(None, ["model.encoder=/home/ann/net,/home/bob/net"], seeds="0")
    results.append(replace(results[0], metrics=None, error="Cannot read /home/ann/1.jpg."))
    results += create_results(None, ["model.encoder=/home/ann/x"], error="No /home/ann/x/y.json.")
    assert count_rows(write_summary(results, "t.v1")) == 3
    assert read_output_files().keys() == {"t.v1.csv", "t.v1.json", "t.v1.md", "t.v1.tex"}
    assert not any(b"home" in data or b"/ann" in data for data in read_output_files().values())
