"""`dvc repro`, a review in the browser, `dvc repro` and `foodtail diff`, as real processes."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from browser import open_browser, requires_browser
from helpers import commit_all, edit_params, get_environment, run_command, write_dish_images
from review_helpers import ReviewPage
from selenium.webdriver import Keys

from foodtail.cli.init_project import create_project
from foodtail.core.digests import hash_file
from foodtail.stages import paths

QUEUE_NAMES = ("two_labels", "wrong_labels", "off_topic", "test_mistakes", "unlabelled")


@contextmanager
def run_review_until_killed():
    """Yield the URL of `foodtail review`, and end the process with SIGKILL."""
    command = ["foodtail", "review", "--no-browser"]
    with subprocess.Popen(
        command, env=get_environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            match = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert match, line
            yield match[0]
        finally:
            process.kill()
            print(process.stderr.read())


def hash_images(directory):
    return {str(file): hash_file(file).hex() for file in directory.rglob("*.jpg")}


def read_assignments():
    rows = pl.read_parquet(paths.SPLITS)["digest", "label", "split"].rows()
    return sorted(rows, key=lambda row: row[0])


@requires_browser
def test_repro_review_repro_diff(tmp_path, tiny_siglip):
    root = tmp_path / "images"
    labeled, inbox = root / "labeled", root / "inbox"
    write_dish_images(labeled / "train", 4)
    write_dish_images(labeled / "test", 2)
    shutil.rmtree(labeled / "test/waffle")
    true_rows = {
        digest: (Path(path).parent.name, Path(path).parent.parent.name)
        for path, digest in hash_images(root).items()
    }
    # An unknown dish, an image under two labels, and a wrong test label.
    (labeled / "train/waffle").move(inbox)
    (labeled / "train/pizza/0.jpg").copy(labeled / "train/salad/copy.jpg")
    (labeled / "test/sushi/0.jpg").move(labeled / "test/pizza/misfiled.jpg")
    digests = hash_images(root)
    create_project(Path(), {"photos": labeled, "unlabelled": inbox}, "fast")
    edit_params({"model": {"encoder": str(tiny_siglip)}})
    run_command("git config user.name test")
    run_command("git config user.email test@example.com")
    run_command("dvc repro")
    commit_all(".")

    with run_review_until_killed() as url, open_browser() as driver:
        page = ReviewPage(driver, url)
        for name in QUEUE_NAMES:
            page.open_queue(name)
            while not page.list_texts("#empty"):
                true_label, _ = true_rows[digests[page.get_current_path()]]
                page.press_keys("r", true_label, Keys.ENTER)
                assert page.get_text("#status").startswith("Saved")
        assert driver.get_log("browser") == []
    assert run_command("git status --porcelain") == "?? corrections.csv\n"

    assert "Encoded 0 images" in run_command("dvc repro")
    assert read_assignments() == sorted((digest, *row) for digest, row in true_rows.items())
    assert hash_images(root) == digests

    command = ["foodtail", "diff", "--format", "json"]
    comparison = json.loads(subprocess.check_output(command, env=get_environment()))
    assert comparison["verdict"] == "inconclusive"
    assert comparison["old_classes"]["image_count"] == 6
    assert [change["label"] for change in comparison["classes"]["added"]] == ["waffle"]
