import pytest

from support.browser import Browser


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(chromium):
    """No test may leave anything in the console."""
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.console() == []
