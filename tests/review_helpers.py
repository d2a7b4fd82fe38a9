"""Synthetic projects for the review page, and a driver for it."""

import hashlib
import sys
from types import SimpleNamespace

import polars as pl
from helpers import encode_image
from live_server import wait_until
from PIL import Image
from selenium.webdriver import ActionChains

from foodtail.core.csv_writer import write_csv
from foodtail.core.digests import hash_file
from foodtail.core.files import write_bytes, write_json
from foodtail.data.corrections import read_corrections
from foodtail.data.table import write_table
from foodtail.stages import paths

MARKUP_LABEL = "=<img src=x onerror=alert(1)>"


def create_record(image, *guesses):
    top = [{"label": label, "probability": 0.6 / 3**rank} for rank, label in enumerate(guesses)]
    return {key: image[key] for key in ("path", "digest", "label", "split")} | {"top": top}


def write_project(monkeypatch, images, audit, mistakes, suggestions, details=None):
    """Write the outputs that `foodtail review` reads, and replace the ranking by `suggestions`."""
    table = pl.DataFrame(images, infer_schema_length=None).with_columns(domain=pl.lit("target"))
    write_table(table, paths.MANIFEST)
    write_table(table, paths.SPLITS)
    write_json(paths.CLASSES, details or {})
    write_json(paths.AUDIT, {"splits_sha256": hash_file(paths.SPLITS).hex(), **audit})
    predictions = [
        {key: image[key] for key in ("path", "digest", "label")}
        | {"prediction": prediction, "probability": probability}
        for image, prediction, probability in mistakes
    ]
    write_csv(pl.DataFrame(predictions), paths.TEST_PREDICTIONS)
    module = SimpleNamespace(suggest_images=lambda directory, count: pl.DataFrame(suggestions))
    monkeypatch.setitem(sys.modules, "foodtail.stages.suggestions", module)


def write_small_project(monkeypatch, directory):
    """Write a project with items in each queue, and return its images by name."""
    labels = {"dosa": "dosa", "idli": "idli", "vada": "07", "markup": MARKUP_LABEL, "new": None}
    images = {}
    for prefix, label in labels.items():
        for index in range(5):
            file = directory / f"{prefix}{index}.png"
            write_bytes(file, encode_image(Image.new("L", (40, 30), 9 * len(images)), "PNG"))
            split = "unlabelled" if label is None else "train" if index < 3 else "test"
            digest = hash_file(file).hex()
            images[file.stem] = {
                "path": str(file),
                "digest": digest,
                "label": label,
                "split": split,
            }
    images["copy"] = images["dosa2"] | {"path": str(directory / "copy.png"), "label": "idli"}
    audit = {
        "wrong_labels": [
            create_record(images[name], "07", images[name]["label"], MARKUP_LABEL)
            for name in ("dosa0", "dosa1", "idli0", "idli3")
        ],
        "off_topic": [create_record(images[name], "dosa") for name in ("markup0", "dosa2")],
        "two_labels": [
            [create_record(images[name]) for name in pair]
            for pair in (("dosa2", "copy"), ("idli1", "vada1"))
        ],
    }
    mistakes = [
        (images["dosa3"], "dosa", 0.99),
        (images["idli3"], "07", 0.5),
        (images["dosa4"], MARKUP_LABEL, 0.9),
    ]
    suggestions = [
        create_record(images[f"new{index}"], "idli", "dosa") | {"rank": rank, "reason": reason}
        for index, (rank, reason) in enumerate([(1, "unknown_dish")] * 4 + [(2, "uncertain")])
    ]
    details = {"07": {"display_name": "Medu vada", "other_names": ["lentil doughnut"]}}
    write_project(monkeypatch, list(images.values()), audit, mistakes, suggestions, details)
    return images


def write_large_project(monkeypatch):
    """Write 100,000 rows in 700 classes with 11,000 queued images, which all share one file."""
    images = [
        {
            "path": f"images/{index}.jpg",
            "digest": hashlib.sha256(b"%d" % index).hexdigest(),
            "label": f"dish_{index % 700:03}" if index < 90_000 else None,
            "split": "train" if index < 70_000 else "test" if index < 90_000 else "unlabelled",
        }
        for index in range(100_000)
    ]
    records = [create_record(image, "dish_697", "dish_698", "dish_699") for image in images[:6000]]
    audit = {"wrong_labels": records[:5000], "off_topic": records[5000:], "two_labels": []}
    mistakes = [(image, "none", 0.9) for image in images[70_000:74_500]]
    suggestions = [
        create_record(image, "dish_001") | {"rank": max(1, index - 298), "reason": "unknown_dish"}
        for index, image in enumerate(images[90_000:90_500])
    ]
    write_project(monkeypatch, images, audit, mistakes, suggestions)
    content = encode_image(Image.new("RGB", (40, 30), "orange"), "PNG")
    monkeypatch.setattr("foodtail.server.review.catalog.read_image_bytes", lambda *_: content)
    return images


def read_decisions(images):
    """Return the rows of corrections.csv by the first name of each of `images`."""
    names = {image["digest"]: name for name, image in reversed(images.items())}
    return {names[digest]: row for digest, row in read_corrections(paths.CORRECTIONS).items()}


class ReviewPage:
    def __init__(self, driver, url):
        self.driver = driver
        driver.get(url)
        self.wait_until_idle()
        wait_until(lambda: "…" not in self.get_text("#queues"), timeout=300)  # imports torch

    def wait_until_idle(self):
        wait_until(lambda: self.driver.execute_script("return document.body.ariaBusy") == "false")

    def press_keys(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()
        self.wait_until_idle()

    def list_texts(self, selector):
        """Return the text of each visible element that matches `selector`."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(element => element.checkVisibility()).map(element => element.textContent)"""
        return self.driver.execute_script(script, selector)

    def get_text(self, selector):
        return " ".join(self.list_texts(selector))

    def get_current_path(self):
        return self.list_texts("#large-images .path")[0]

    def open_queue(self, name):
        self.driver.execute_script("document.getElementById(arguments[0]).click()", name)
        self.wait_until_idle()
