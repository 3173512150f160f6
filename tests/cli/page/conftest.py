import numpy as np
import pytest

from support.browser import Browser
from support.models import save
from support.pages import ONES, layered, watching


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


@pytest.fixture
def overflowing(browser, tmp_path):
    """A shell on `layered`, with its page open."""
    np.savez(tmp_path / "ones.npz", **ONES)
    with watching(browser, save(layered(), tmp_path), str(tmp_path / "ones.npz")) as shell:
        yield shell
