"""The review page, in Chromium."""

from pathlib import Path

import pytest
from browser import open_browser, requires_browser
from live_server import serve_in_thread, wait_until
from review_helpers import (
    MARKUP_LABEL,
    ReviewPage,
    read_decisions,
    write_large_project,
    write_small_project,
)
from selenium.webdriver import Keys

from foodtail.data.corrections import read_corrections
from foodtail.stages import paths
from foodtail.stages.review_inputs import create_review_app

pytestmark = requires_browser
KEEP, EXCLUDE = ("keep", None), ("exclude", None)


@pytest.fixture(scope="module")
def driver():
    with open_browser() as driver:
        yield driver


@pytest.fixture
def images(monkeypatch, tmp_path):
    return write_small_project(monkeypatch, tmp_path / "images")


@pytest.fixture
def page(driver, images):
    with serve_in_thread(create_review_app(10)) as url:
        driver.get_log("browser")
        yield ReviewPage(driver, url)


def get_current_name(page):
    return Path(page.get_current_path()).stem


def test_keys_decide_skip_and_undo(page, images):
    assert page.list_texts(".count") == ["4", "2", "2", "2", "2"]
    expected_titles = ["Kdosacurrent label20%", "1Medu vada0760%", f"2{MARKUP_LABEL}7%"]
    assert page.list_texts(".choice-title") == expected_titles
    script = (
        "return [...document.images].every(image => image.naturalWidth) && document.images.length"
    )
    assert wait_until(lambda: page.driver.execute_script(script)) == 1 + 2 + 4 + 4
    page.driver.execute_script(
        "document.dispatchEvent(new KeyboardEvent('keydown', {key: 'x', repeat: true}))"
    )
    page.press_keys("ks1x")
    expected = {"dosa0": KEEP, "idli0": ("relabel", "07"), "idli3": EXCLUDE}
    assert read_decisions(images) == expected
    assert "1 skipped" in page.get_text("#empty")
    assert page.list_texts(".count") == ["1", "2", "2", "1", "2"]  # idli3 is in two queues

    page = ReviewPage(page.driver, page.driver.current_url)
    assert get_current_name(page) == "dosa1"
    page.press_keys(Keys.LEFT, "2")
    assert read_decisions(images)["dosa0"] == ("relabel", MARKUP_LABEL)
    page.press_keys("xuu")
    assert read_decisions(images) == expected
    assert (get_current_name(page), page.get_text(".decision")) == ("dosa0", "kept")
    assert page.driver.get_log("browser") == []


def test_search_finds_other_names_and_typos_and_creates_classes(page, images):
    page.press_keys("r", Keys.ENTER, "dough", Keys.ENTER, "ridly", Keys.ENTER, "rx", Keys.ESCAPE)
    page.press_keys("ndos", Keys.ENTER, "r", Keys.ENTER)
    assert read_decisions(images) == {
        "dosa0": ("relabel", "07"),
        "dosa1": ("relabel", "idli"),
        "idli0": ("new_class", "dos"),
        "idli3": ("new_class", "dos"),
    }


def test_pairs_and_groups_take_one_decision(page, images):
    page.press_keys("qqk")
    assert "identical" in page.get_text("#status")
    page.press_keys("21qq", Keys.DOWN, Keys.SPACE, "nkhao soi", Keys.ENTER)
    assert read_decisions(images) == {
        "dosa2": ("relabel", "idli"),
        "idli1": KEEP,
        "vada1": ("relabel", "idli"),
        **dict.fromkeys(["new0", "new2", "new3"], ("new_class", "khao soi")),
    }
    assert get_current_name(page) == "new1"
    page.press_keys("u")
    assert read_decisions(images).keys() == {"dosa2", "idli1", "vada1"}


def test_keep_also_corrects_an_identical_file(page, images):
    page.press_keys("qkk")
    assert read_decisions(images) == {"markup0": KEEP, "dosa2": ("relabel", "dosa")}


def test_second_tab_overwrites_no_decision(page, images):
    driver, url, first_tab = page.driver, page.driver.current_url, page.driver.current_window_handle
    driver.switch_to.new_window("tab")
    ReviewPage(driver, url).press_keys("x")
    driver.close()
    driver.switch_to.window(first_tab)
    page.press_keys("k")
    assert "Not saved. Another tab" in page.get_text("#status")
    assert page.get_text(".decision") == "excluded"
    page.press_keys("sk")
    assert read_decisions(images) == {"dosa0": EXCLUDE, "dosa1": KEEP}


def test_decisions_that_a_spreadsheet_overwrote_can_be_restored(page, images):
    page.press_keys("k")
    older_copy = paths.CORRECTIONS.read_text("utf-8")
    page.press_keys("x")
    paths.CORRECTIONS.write_text(older_copy.replace("keep,", "relabel,idli"), "utf-8")
    wait_until(lambda: "no longer has 1 " in page.get_text("#lost"))
    page.driver.find_element("css selector", "[data-command=restoreLost]").click()
    page.wait_until_idle()
    assert read_decisions(images) == {"dosa0": ("relabel", "idli"), "dosa1": EXCLUDE}


def test_page_does_not_advance_without_the_server(driver, images):
    with serve_in_thread(create_review_app(10)) as url:
        page = ReviewPage(driver, url)
    page.press_keys("k")
    assert "Not saved. The server does not respond" in page.get_text("#status")
    assert get_current_name(page) == "dosa0"


def test_700_classes_and_100000_images(driver, monkeypatch):
    images = write_large_project(monkeypatch)
    with serve_in_thread(create_review_app(200)) as url:
        page = ReviewPage(driver, url)
        assert page.list_texts(".count") == ["5,000", "1,000", "0", "4,500", "201"]
        assert driver.execute_script("return document.querySelectorAll('*').length") < 300
        page.press_keys("rdish 654", Keys.ENTER)
        page.open_queue("unlabelled")
        page.press_keys("nkhao soi", Keys.ENTER)
    expected = {image["digest"]: ("new_class", "khao soi") for image in images[90_000:90_300]}
    expected[images[0]["digest"]] = ("relabel", "dish_654")
    assert read_corrections(paths.CORRECTIONS) == expected
