"""The report's tables and plots, and the papers' figures."""

from pathlib import Path

import polars as pl
import pytest
import torch
from helpers import edit_params, run_stages
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from foodtail.cli.commands import app
from foodtail.core.csv_writer import format_csv, write_csv
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.evaluation.report import figures, findings, tables
from foodtail.evaluation.report.image_selection import select_images


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", ["$\\notmath$", "寿司"])
def test_class_table_and_plots_treat_labels_as_literal_text(label):
    results = {"final": ClassificationResult.from_logits(torch.eye(2), torch.tensor([0, 1]))}
    table = tables.build_class_table([label, "=1+1"], [0, 3], ["tail", "head"], results)
    write_csv(table, Path("classes.csv"))
    assert Path("classes.csv").read_text().splitlines() == [
        "rank,label,group,train_photos,test_photos,final,precision",
        "1,'=1+1,head,3,1,1.0,1.0",
        f"2,{label},tail,0,1,1.0,1.0",
    ]
    for plot_function in (figures.plot_class_distribution, figures.plot_accuracy_by_size):
        plot_function(table, Path("figure.png"))
        with Image.open("figure.png") as figure:
            assert figure.width > 500


def test_per_image_table_lists_ranked_predictions_of_each_model():
    images = pl.DataFrame({"path": ["/home/bob/a/1.jpg"], "digest": ["ab12"], "label": ["a"]})
    results = {
        name: ClassificationResult.from_logits(torch.tensor([row]).log(), torch.tensor([0]))
        for name, row in (("phase1", [0.5, 0.25, 0.25]), ("final", [0.3, 0.1, 0.6]))
    }
    assert format_csv(tables.build_per_image_table(images, list("abc"), results)).split() == [
        "path,digest,label,prediction,probability,prediction_2,probability_2,"
        "prediction_3,probability_3,phase1_prediction",
        "a/1.jpg,ab12,a,c,0.6,a,0.3,b,0.1,a",
    ]


def test_sure_summary_splits_the_images_by_confidence():
    predictions = pl.DataFrame(
        {"is_sure": [True, True, True, False], "final_top1": [True, True, False, False]}
    )
    actual = [
        (row["name"], row["image_count"], row["coverage"], row["accuracy"].value)
        for row in findings.summarize_sure_predictions(predictions)
    ]
    assert actual == [("Sure", 3, 0.75, pytest.approx(2 / 3)), ("Not sure", 1, 0.25, 0)]


@given(st.data())
def test_selection_repeats_no_image_across_sections_and_omits_no_error(data):
    def create_record(index):
        return {"path": f"{index}.jpg", "digest": str(index // 2), "label": "a"}

    def list_digests(section):
        records = (finding if isinstance(finding, list) else [finding] for finding in section)
        return {record["digest"] for pair in records for record in pair}

    records = st.integers(0, 40).map(create_record)
    pairs = st.lists(records, min_size=2, max_size=2)
    audit = {key: data.draw(st.lists(records, max_size=4)) for key in ("wrong_labels", "off_topic")}
    audit |= {key: data.draw(st.lists(pairs, max_size=4)) for key in ("two_labels", "repeats")}
    errors = [
        create_record(index) | {"predicted": data.draw(st.sampled_from("bc")), "loss": index}
        for index in range(20)
    ]
    selection = select_images(pl.DataFrame(errors), audit)
    pair_sections = [pair["images"] for pair in selection.confused_pairs]
    sections = [*selection.audit.values(), *pair_sections, selection.other_errors]
    digests = [digest for section in sections for digest in list_digests(section)]
    assert len(digests) == len(set(digests))
    assert list_digests(errors) <= set(digests)
    assert selection.audit["two_labels"] == audit["two_labels"]


def test_selection_matches_audit_findings_without_digests_by_path():
    error = {"path": "0.jpg", "digest": "0", "label": "a", "predicted": "b", "loss": 1}
    selection = select_images(pl.DataFrame([error]), {"wrong_labels": [{"path": "0.jpg"}]})
    assert selection.paths == ["0.jpg"]


@pytest.mark.parametrize("recipe", [None, "combined"])
def test_figures_command_writes_every_figure(recipe, tiny_project, tiny_recipe):
    if recipe:
        tiny_recipe(recipe, {"phase1": {"epochs": 1}, "phase2": {"enabled": False}})
    edit_params({"phase1": {"epochs": 1}})
    run_stages()
    output = CliRunner().invoke(app, ["figures"], catch_exceptions=False).stdout
    actual = [Path(line).stem for line in output.splitlines()]
    assert actual == ["group_grid", "mixes", "tsne_confused", "tsne_domains", "tsne_groups"]
