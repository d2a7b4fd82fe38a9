"""The summary table: pairing, step counts, settings and LaTeX, without DVC."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from helpers import write_params
from hypothesis import given
from hypothesis import strategies as st

from foodtail.cli.compare.grid import Run
from foodtail.cli.compare.image_results import ImageResults
from foodtail.cli.compare.latex import escape_latex, format_latex
from foodtail.cli.compare.results import RunResult, load_result
from foodtail.cli.compare.saved_runs import create_record
from foodtail.cli.compare.summary import write_summary
from foodtail.cli.compare.table import build_table, format_cells, list_notes
from foodtail.core.csv_writer import write_csv
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory, write_json, write_text
from foodtail.stages import paths


@pytest.fixture
def create_result():
    """Return a function that creates a run's result. Image `i` is of class `i % 13`."""
    params = write_params()

    def create(row, seed, correct_images, images=range(65), class_count=13):
        labels = {image: str(image % class_count) for image in images}
        image_results = ImageResults.create(
            (str(image), labels[image], labels[image] if image in correct_images else "other")
            for image in images
        )
        metrics = {"balanced": len(set(correct_images) & set(images)) / len(images)}
        run = Run(row, params.model_copy(update={"seed": seed}))
        return RunResult(run, metrics=metrics, image_results=image_results)

    return create


def summarize_results(results, baseline=None):
    return build_table([create_record(result) for result in results], baseline)


def test_difference_of_one_image_in_65_has_an_interval_that_includes_zero(create_result):
    results = [
        create_result(row, seed, range(count))
        for seed in range(3)
        for row, count in (("a", 37), ("b", 38))
    ]
    assert format_cells(summarize_results(results)) == [
        ["", "runs", "balanced", "Δ balanced [95% CI]"],
        ["a", "3", "56.9 ± 0.0", "baseline"],
        ["b", "3", "58.5 ± 0.0", "+1.5 [−3.8, +6.9]"],
    ]
    assert format_cells(summarize_results(results, "b"))[1][-1] == "−1.5 [−6.9, +3.8]"
    single_seed_table = summarize_results(results[:2])
    assert format_cells(single_seed_table)[2][-1] == "+1.5 [−3.8, +6.9]†"
    assert "† One seed" in list_notes(single_seed_table)[1]


def test_images_are_paired_by_content_and_weighted_by_class(create_result):
    images = [0, 13, 26, 39, 1]  # four of class 0, and one of class 1
    results = [create_result("a", 0, [0], images), create_result("b", 0, [0, 1], images[::-1])]
    assert summarize_results(results).rows[1].gain.value == pytest.approx(0.5)


def test_only_images_that_seeds_share_count_as_one_observation(create_result):
    def estimate_margin(second_offset):
        results = []
        for seed, offset in enumerate([0, second_offset]):
            images = range(offset, offset + 65)
            results += [create_result("a", seed, [], images)]
            results += [create_result("b", seed, images[:26], images)]
        gain = summarize_results(results).rows[1].gain
        assert gain.value == pytest.approx(0.4)
        return gain.high - gain.low

    assert estimate_margin(65) / estimate_margin(0) == pytest.approx(2**-0.5, abs=0.05)


def test_copies_of_a_test_image_are_one_observation(create_result):
    once, twice = (
        summarize_results([create_result("a", 0, [], images), create_result("b", 0, [1], images)])
        for images in (range(65), [*range(65)] * 2)
    )
    assert twice.rows[1].gain == pytest.approx(once.rows[1].gain)


@pytest.mark.parametrize("test_set", [{"images": range(13, 78)}, {"class_count": 5}])
def test_runs_with_other_test_images_or_labels_are_not_paired(test_set, create_result):
    table = summarize_results(
        [
            *(create_result("a", seed, range(30)) for seed in range(3)),
            create_result("b", 0, range(43)),
            create_result("b", 1, range(60), **test_set),
            create_result("c", 0, range(60), **test_set),
            create_result("c", 3, range(60)),
        ]
    )
    assert (table.rows[1].gain.value, table.rows[2].gain) == (pytest.approx(0.2), None)
    assert list_notes(table)[2:] == [
        "Not paired with the baseline, because the test images or their labels differ: "
        "b (seed 1); c (seed 0).",
        "Not paired with the baseline, because only one of the two has a finished run: "
        "b (seed 2); c (seed 1, 2, 3).",
    ]


def write_finished_project(directory, settings, step_counts):
    directory.mkdir()
    write_params(settings, directory)
    write_json(directory / paths.METRICS, {"balanced": 1, "zero_shot": {"balanced": 0.5}})
    predictions = {"digest": ["01", "1"], "label": ["=a", "NA"], "prediction": ["=a", "NA"]}
    table = pl.DataFrame(predictions | {"zero_shot_prediction": ["=a", "=a"]})
    write_csv(table, directory / paths.TEST_PREDICTIONS)
    for file, count in zip((paths.PHASE1_CURVE, paths.PHASE2_CURVE), step_counts, strict=True):
        write_text(directory / file, "epoch,step\n" + (f"1,1\n2,{count}\n" if count else ""))
    return directory


def test_table_from_project_directories_has_step_counts_and_settings():
    plain = write_finished_project(Path("plain"), {"phase2": {"enabled": False}}, (12345, 0))
    results = [load_result("plain", plain), load_result("zero-shot", plain, "zero_shot")]
    for seed, step_counts in enumerate([(10, 20), (10, 24)]):
        settings = {"seed": seed, "phase2": {"k": 3}}
        directory = write_finished_project(Path(str(seed)), settings, step_counts)
        results.append(load_result("mixed", directory))
    markdown = write_summary(results, "t", directory=Path("out"))
    assert re.findall(r"\| (\S+)(?: \[.*)? \| ([^|]+) \|\n", markdown)[-3:] == [
        ("baseline", "12345"),
        ("−50.0", "0"),
        ("+0.0", "10 + 20–24"),
    ]
    saved_lines = Path("out/t.md").read_text("utf-8").removeprefix(markdown).splitlines()
    assert saved_lines[3:5] == [
        "| zero-shot | scored=zero_shot |",
        "| mixed | phase2.enabled=true, phase2.k=3 |",
    ]
    assert {"| phase2.enabled | false |", "| split.max_per_class | 16 |"} < set(saved_lines)
    with pytest.raises(FoodtailError, match="no metrics of the phase2 model"):
        load_result("plain", plain, "phase2")


def test_images_of_a_group_are_one_observation():
    digests = [str(index) for index in range(400)]
    directories = [write_finished_project(Path(row), {}, (1, 1)) for row in "ab"]
    for directory, correct_count in zip(directories, (0, 200), strict=True):
        predicted_labels = ["pizza"] * correct_count + ["salad"] * (400 - correct_count)
        table = pl.DataFrame({"digest": digests, "label": "pizza", "prediction": predicted_labels})
        write_csv(table, directory / paths.TEST_PREDICTIONS)

    def estimate_margin(groups):
        for directory in directories:
            manifest = pl.DataFrame(
                {"digest": digests, "group": pl.Series(groups, dtype=pl.String)}
            )
            manifest.write_parquet(create_parent_directory(directory / paths.MANIFEST))
        gain = (
            summarize_results([load_result(path.name, path) for path in directories]).rows[1].gain
        )
        return gain.high - gain.low

    ratio = estimate_margin([f"meal {index // 4}" for index in range(400)]) / estimate_margin(
        [None] * 400
    )
    assert ratio == pytest.approx(2, abs=0.15)


def test_project_of_an_earlier_release_has_no_step_counts_or_image_results():
    directory = write_finished_project(Path("old"), {}, (1, 1))
    (directory / paths.TEST_PREDICTIONS).unlink()
    write_text(directory / paths.PHASE1_CURVE, "epoch,loss\n1,0.5\n")
    result = load_result("old", directory)
    assert (result.step_counts, result.image_results) == ({}, None)


def test_latex_is_a_booktabs_tabular(create_result):
    results = [
        create_result("a\nb\\input{x}", 0, range(38)),
        create_result("[b] 5%_&", 0, range(37)),
    ]
    results[1] = replace(results[1], step_counts={"phase1": 10, "phase2": 20})
    source = format_latex(summarize_results(results))
    assert [line for line in source.splitlines() if not line.startswith("% ")] == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & runs & balanced & $\Delta$ balanced [95\% CI] & steps \\",
        r"\midrule",
        r"a b\textbackslash{}input\{x\} & 1 & 58.5 & baseline &  \\",
        r"{}[b] 5\%\_\& & 1 & 56.9 & $-$1.5 [$-$6.9, +3.8]$^\dagger$ & 10 + 20 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@given(st.text("\\{}$&#%_^~<>|-[*a \n\x1b"))
def test_escape_latex_leaves_no_special_character(text):
    source = escape_latex(text)
    assert not source.startswith(("[", "*"))
    assert "--" not in source
    remainder = re.sub(r"\\[{}$&#%_]|\\text[a-z]+\{\}|\{\}", "", source)
    assert set(remainder) <= set("-[*a ?")
