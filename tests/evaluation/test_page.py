"""The HTML report, reports/index.html."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import torch
from browser import load_page, open_browser, requires_browser
from helpers import (
    create_texture,
    edit_params,
    encode_image,
    read_json,
    run_stages,
    save_image,
    write_random_images,
)
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from foodtail.cli.commands import STAGES
from foodtail.core.locations import get_project_root
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.evaluation.report import tables
from foodtail.evaluation.report.page import render_page
from foodtail.models.provenance import Provenance, read_provenance
from foodtail.stages import paths

MARKUP_LABEL = "<img src=x onerror=alert(1)>\"'&{{7*7}}"
DUPLICATE_KEYS = ("two_labels", "across_splits", "repeats")


def test_audit_and_page_list_duplicates_and_captions(image_directory, tiny_settings):
    files = write_random_images(image_directory, "train/a", "train/b", "test/a", "test/b", count=3)
    shutil.copy(files[0], image_directory / "train/b/exact.jpg")
    save_image(Image.open(files[1]).resize((200, 150)), image_directory / "train/a/resized.jpg")
    shutil.copy(files[6], image_directory / "train/b/leak.jpg")
    (image_directory / "train/a/<b>.jpg").touch()
    edit_params({"caption": tiny_settings["caption"]})
    run_stages()
    audit = read_json(paths.AUDIT)
    assert audit.keys() >= {"splits_sha256", "wrong_labels", *DUPLICATE_KEYS}
    actual = {
        key: [
            sorted("/".join(image["path"].split("/")[-3:]) for image in pair) for pair in audit[key]
        ]
        for key in DUPLICATE_KEYS
    }
    leaked_pair = ["test/a/0.jpg", "train/b/leak.jpg"]
    assert actual == {
        "two_labels": [leaked_pair, ["train/a/0.jpg", "train/b/exact.jpg"]],
        "across_splits": [leaked_pair],
        "repeats": [["train/a/1.jpg", "train/a/resized.jpg"]],
    }
    page = paths.REPORT_PAGE.read_text()
    assert all(text in page for text in ("data:image/jpeg", "<q>", "&lt;b&gt;.jpg"))
    assert page.count('title="train/b/leak.jpg"') == 1
    record = read_provenance(paths.FINAL)
    for text in (record.id, record.data_digest, record.test_digest, "fast, modified"):
        assert text in page

    (image_directory / "train/b/exact.jpg").unlink()
    run_stages(*(stage for stage in STAGES if stage != "audit"))
    assert "have not been audited" in paths.REPORT_PAGE.read_text()


def test_page_contains_no_absolute_path_or_user_name(image_directory, tmp_path, monkeypatch):
    home_directory = tmp_path / "alice smith"
    monkeypatch.setenv("HOME", str(home_directory))
    files = write_random_images(home_directory, "food/a", "food/b", count=5)
    shutil.copy(files[0], home_directory / "dup.jpg")
    (home_directory / "empty.jpg").touch()
    rows = [f"{file},{file.parent.name}" for file in files]
    rows += ["~/dup.jpg,b", "~/empty.jpg,a", ",a", r"C:\Users\bob\missing.jpg,a"]
    (image_directory / "labels.csv").write_text("\n".join(["path,label", *rows]))
    edit_params({"data": {"photos": str(image_directory / "labels.csv")}})
    run_stages()
    page = paths.REPORT_PAGE.read_text()
    for text in ('title="dup.jpg"', 'title="food/a/0.jpg"', "<code>empty.jpg", "labels.csv, line"):
        assert text in page
    for file in paths.REPORTS.rglob("*.*"):
        for private_text in (str(tmp_path), "alice smith", "Users/bob"):
            assert private_text.encode() not in file.read_bytes()


def render_large_page():
    """Render 700 classes, of which the last 10 are untested, and 5,000 findings of each kind."""
    torch.manual_seed(0)
    classes = [MARKUP_LABEL, "寿司", "x" * 120, *(f"dish_{index}" for index in range(697))]
    labels = torch.arange(690).repeat(5)
    signal = torch.eye(700)[labels] * (labels > 0)[:, None]
    results = {
        name: ClassificationResult.from_logits(torch.randn(signal.shape) + scale * signal, labels)
        for name, scale in (("zero_shot", 3), ("final", 4))
    }
    results["final"] = replace(results["final"], is_sure=torch.arange(len(labels)) % 10 > 0)
    content = encode_image(create_texture(0), "JPEG")

    def write_image(name):
        (file := get_project_root() / f"{name}{MARKUP_LABEL}.jpg").write_bytes(content)
        return str(file)

    files = [write_image(index) for index in range(len(labels))]
    images = pl.DataFrame({"path": files, "label": [classes[label] for label in labels]})
    images = images.with_columns(
        digest=pl.row_index().cast(pl.String), group=pl.lit(None, pl.String)
    )
    train_counts = [3000 // (1 + rank) for rank in range(700)]
    groups = ["head" if count > 30 else "tail" for count in train_counts]
    finding = {
        "label": MARKUP_LABEL,
        "predicted": MARKUP_LABEL,
        "probability": 1,
        "split": "train",
    }
    audit = {
        key: [finding | {"path": write_image(key)}] * 5000
        for key in ("wrong_labels", "off_topic", *DUPLICATE_KEYS)
    }
    audit |= {key: [[record] * 2 for record in audit[key]] for key in DUPLICATE_KEYS}
    provenance = Provenance(
        id="0123456789abcdef",
        recipe="fast",
        recipe_overrides={"model.name_prompts": [MARKUP_LABEL, "x" * 120]},
        encoder={"name": MARKUP_LABEL, "revision": "0" * 40},
        class_counts={},
    )
    counts = dict.fromkeys(["train", "test", "web", "groups", "largest_class", "smallest_class"], 1)
    return render_page(
        tables.build_prediction_table(images, classes, results),
        tables.build_class_table(classes, train_counts, groups, results),
        {},
        provenance=provenance,
        test_digest="fedcba9876543210",
        split_summary=counts | {"untested": classes[690:]},
        excluded_files={f"{MARKUP_LABEL}{index}": "empty" for index in range(5000)},
        audit=audit,
    )


def check_enlarged_view(driver):
    dialog = driver.find_element("tag name", "dialog")
    figures = driver.find_elements("css selector", "#errors figure")
    thumbnails = driver.find_elements("css selector", "#errors .thumbnail")
    thumbnails[0].click()
    assert dialog.find_element("tag name", "img").rect["width"] > 1.5 * thumbnails[0].rect["width"]
    assert dialog.find_element("tag name", "figure").text == figures[0].text
    ActionChains(driver).send_keys(Keys.ARROW_LEFT).perform()
    assert dialog.find_element("tag name", "figure").text == figures[-1].text != figures[0].text
    ActionChains(driver).send_keys(Keys.ESCAPE).perform()
    assert not dialog.is_displayed()


@requires_browser
def test_page_with_700_classes_sorts_filters_and_enlarges_in_browser():
    page_file = Path("index.html")
    assert page_file.write_bytes(render_large_page()) < 5 * 10**6

    with open_browser() as driver:
        run_script = driver.execute_script

        def read_column(index):
            rows = "[...document.querySelectorAll('#classes tbody tr:not([hidden])')]"
            return run_script(f"return {rows}.map(row => row.cells[{index}].textContent)")

        for width in (1280, 360):
            load_page(driver, page_file, width)
            run_script("document.querySelectorAll('details').forEach(node => node.open = true)")
            assert run_script("return document.documentElement.scrollWidth") <= width
            assert run_script("return [...document.images].every(image => image.naturalWidth > 0)")
            assert run_script("return performance.getEntriesByType('resource')") == []
            assert read_column(0)[:2] == [MARKUP_LABEL, "寿司"]
            for is_descending in (False, True):
                driver.find_elements("css selector", "#classes button")[1].click()
                accuracies = [float(cell) for cell in read_column(1)[:690]]
                assert accuracies == sorted(accuracies, reverse=is_descending)
                assert read_column(1)[690:] == [""] * 10
            driver.find_element("css selector", "input").send_keys("Dish_696")
            assert read_column(0) == ["dish 696"]
            assert "Sure 3,105 90.0" in driver.find_element("id", "sure").text
            check_enlarged_view(driver)
            assert driver.get_log("browser") == []
