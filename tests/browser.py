"""Headless Chromium, for tests of HTML pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
DRIVER_PATH = shutil.which("chromedriver")
OFFLINE_FLAGS = ("--disable-background-networking", "--disable-component-update", "--disable-sync")

requires_browser = pytest.mark.skipif(
    not (CHROMIUM_PATH and DRIVER_PATH), reason="requires chromium and chromedriver on the PATH"
)


@contextmanager
def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM_PATH
    root_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in ("--headless", "--disable-gpu", "--disable-quic", *OFFLINE_FLAGS, *root_flags):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER_PATH)) as driver:
        yield driver


def load_page(driver, file, width):
    viewport = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", viewport)
    driver.get(file.absolute().as_uri())
