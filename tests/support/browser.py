"""Headless Chromium, and what every page must do in it."""

import contextlib
import json
import os
import shutil

import pytest
from selenium import webdriver

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--mute-audio"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost , EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def chromium(profile):
    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in (*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given a driver, selenium never starts the manager that downloads one and sends statistics.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get("about:blank")
        yield Browser(browser)


class Browser:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, path, width=380):
        """Checks that the page asks for no other file, logs no error and fits the width."""
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.requests(), self.errors()
        self.driver.get(path.resolve().as_uri())
        assert self.requests() == {path.resolve().as_uri()}
        assert self.errors() == []
        assert self.run("const page = document.documentElement; return page.scrollWidth - page.clientWidth") == 0

    def requests(self):
        """Since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
        return {url for url in urls if not url.startswith("data:")}

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression):
        """`expression` is JavaScript about the element `e`."""
        return self.run(f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "e.textContent")]

    def table(self, selector):
        """Its rows below the header, by their first cell."""
        rows = self.each(f"{selector} tr:not(:first-child)", "[...e.cells].map(cell => cell.textContent.trim())")
        return {name: [cell for cell in cells if cell] for name, *cells in rows}
