from pathlib import Path

import pytest
from api_client import API_KEY, create_test_app
from browser import open_browser, requires_browser
from live_server import serve_in_thread, wait_until
from sample_model import create_jpeg, write_sample_model
from selenium.webdriver.common.by import By

import foodtail

pytestmark = requires_browser

DROP_SCRIPT = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


@pytest.fixture(scope="module")
def driver():
    with open_browser() as driver:
        yield driver


def open_page(driver, url, width):
    viewport = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", viewport)
    driver.get(url)


def get_texts(driver, selector):
    return [element.text for element in driver.find_elements(By.CSS_SELECTOR, selector)]


def wait_for_results(driver, count):
    wait_until(lambda: len(get_texts(driver, "article[aria-busy=false]")) == count)


@pytest.mark.parametrize(
    ("width", "input_id", "threshold", "expected_title"),
    [(1280, "file-input", -1e9, "Pizza"), (360, "camera-input", 1e9, "Not sure, perhaps Pizza")],
    ids=["desktop", "phone"],
)
def test_page_shows_prediction(driver, width, input_id, threshold, expected_title):
    directory = write_sample_model(Path("model"), bias_shift=100, sure_above=threshold)
    (file := Path(f"<b>{'long' * 30}.jpg").absolute()).write_bytes(create_jpeg(0))
    (expected,) = foodtail.load(directory).predict(file)
    with serve_in_thread(create_test_app(directory)) as url:
        open_page(driver, url, width)
        driver.find_element(By.ID, input_id).send_keys(str(file))
        wait_for_results(driver, 1)
        assert get_texts(driver, "h2") == [expected_title]
        assert get_texts(driver, ".name") == [each.details["display_name"] for each in expected.top]
        assert get_texts(driver, ".probability")[0] == f"{expected.probability:.1%}"
        assert get_texts(driver, "dt, dd") == ["code", "007"]
        assert get_texts(driver, "figcaption") == [file.name]
        assert driver.find_element(By.ID, "camera-button").is_displayed() == (width < 600)
        assert driver.execute_script("return document.documentElement.scrollWidth") <= width
        resources = driver.execute_script("return performance.getEntriesByType('resource')")
        assert {resource["name"].startswith(url) for resource in resources} == {True}
        assert driver.get_log("browser") == []


def test_page_asks_for_api_key_and_reports_unreadable_drop(driver):
    app = create_test_app(write_sample_model(Path("model")), api_key=API_KEY)
    with serve_in_thread(app) as url:
        open_page(driver, url, 1280)
        wait_until((key_input := driver.find_element(By.ID, "api-key")).is_displayed)
        key_input.send_keys(f"{API_KEY}\n")
        wait_until(lambda: "5 classes" in get_texts(driver, "#model-summary")[0])
        driver.execute_script(DROP_SCRIPT, list(create_jpeg(0)), "a.jpg")
        driver.execute_script(DROP_SCRIPT, list(b"text"), "b.txt")
        wait_for_results(driver, 2)
        assert len(get_texts(driver, "li")) == 5
        assert get_texts(driver, ".failed .note") == [
            "The file cannot be read: it is not an image in a known format."
        ]
    driver.get_log("browser")  # discard the expected 401 and 422
