"""Drives the page in a headless Chromium, which is kept off the network."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

_FLAGS = """
headless disable-gpu disable-quic no-first-run disable-background-networking
disable-component-update disable-sync disable-dev-shm-usage no-proxy-server hide-scrollbars
"""
_PATIENCE = 120
_CAN_SEE = """
const found = document.querySelector(arguments[0]);
const { left, right, top, bottom } = found.getClientRects()[0] ?? {};
const [x, y] = [(left + right) / 2, (top + bottom) / 2];
const points = [[left + 3, y], [right - 3, y], [x, top + 3], [x, bottom - 3]];
return right > left && points.every((point) => found.contains(document.elementFromPoint(...point)));
"""


class Browser:
    def __init__(self):
        program, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (program and driver):
            missing = "chromium and chromedriver must be on the PATH"
            assert not os.environ.get("GRAPHDBG_CI"), missing
            pytest.skip(missing)
        options = webdriver.ChromeOptions()
        options.binary_location = program
        for flag in _FLAGS.split():
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # As root, it does not start otherwise.
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))

    def open(self, url, width=1400, height=860, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(url)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)"
        return self.driver.execute_script(script, selector)

    def wait_until(self, condition, what=""):
        wait = WebDriverWait(self.driver, _PATIENCE, 0.02, [StaleElementReferenceException])
        return wait.until(lambda _: condition(), what)

    def wait_for(self, selector, text=""):
        """Waits until an element that matches holds the text."""
        self.wait_until(lambda: any(text in held for held in self.texts(selector)), selector)

    def click(self, selector, text=""):
        def clicked():
            found = [at for at, held in enumerate(self.texts(selector)) if text in held]
            return bool(found) and self.all(selector)[found[0]].click() is None

        self.wait_until(clicked, selector)

    def type(self, keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(keys).perform()

    def press(self, key, holding=None):
        chain = webdriver.ActionChains(self.driver, duration=0)
        chain = chain.key_down(holding) if holding else chain
        chain.send_keys(key)
        (chain.key_up(holding) if holding else chain).perform()

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def can_see(self, selector):
        """Whether the first element that matches is on the screen, with nothing over it."""
        return self.driver.execute_script(_CAN_SEE, selector)

    def screenshot(self, path):
        self.driver.save_screenshot(str(path))

    def console(self):
        """What has been logged since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]
