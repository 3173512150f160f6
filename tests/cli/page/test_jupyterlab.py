"""A notebook, run in a JupyterLab that the test starts on this machine, and seen in Chromium."""

import json
import os
import subprocess
import sys

import nbformat
import pytest

from support.models import save
from support.pages import layered

CELLS = [
    "import numpy as np\nfrom graphdbg.debugger import Session\n"
    "session = Session(MODEL, {'x': np.ones((2, 4), np.float16)})\n"
    "session.until('/layers.2/norm/Pow')\nsession",
    "session.disasm('/layers.0/Add')",
    "session.break_('Add', 'max($in0) > max($in1)')",
    "session.scan()",
    "from IPython.display import HTML\nHTML('<p>$a$, so MathJax is at work</p>')",
]
# Nothing may ask for news, updates or extensions.
_OPTIONS = """
--no-browser --allow-root --ip=127.0.0.1 --port=0 --LabApp.expose_app_in_browser=True
--LabApp.news_url=None --LabApp.extension_manager=readonly
--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate
"""
_DISABLED = "@jupyterlab/apputils-extension:announcements", "@jupyterlab/extensionmanager-extension"
_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@pytest.fixture(scope="module")
def notebook(chromium, tmp_path_factory):
    """The browser, on a notebook whose cells have all run."""
    home = tmp_path_factory.mktemp("jupyter")
    model = repr(str(save(layered(), home)))
    cells = [nbformat.v4.new_code_cell(cell.replace("MODEL", model)) for cell in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), home / "n.ipynb")
    (config := home / "config/labconfig").mkdir(parents=True)
    disabled = {"disabledExtensions": dict.fromkeys(_DISABLED, True)}
    (config / "page_config.json").write_text(json.dumps(disabled))
    folders = {f"JUPYTER_{x.upper()}_DIR": str(home / x) for x in ("config", "data", "runtime")}
    folders["IPYTHONDIR"] = str(home / "ipython")
    command = [sys.executable, "-m", "jupyterlab", *_OPTIONS.split()]
    with subprocess.Popen(command, cwd=home, env=os.environ | folders) as server:
        try:
            _run_all(chromium, home, server)
            yield chromium
        finally:
            chromium.driver.get("about:blank")
            server.terminate()


def _run_all(browser, home, server):
    def announcements():
        assert server.poll() is None, "JupyterLab has ended"
        return [file for file in home.glob("runtime/jpserver-*.json") if file.stat().st_size]

    about = json.loads(browser.wait_until(announcements)[0].read_text())
    browser.open(f"{about['url']}doc/tree/n.ipynb?token={about['token']}", 1100, 1500)
    browser.wait_until(lambda: browser.evaluate(f"{_KERNEL}?.status") == "idle")
    assert '"news": {"disabled": true}' in browser.driver.page_source
    browser.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    browser.wait_until(lambda: browser.all(".jp-OutputArea mjx-container"), "the last cell")


def test_a_session_has_its_graph_inside_its_frame(notebook):
    notebook.driver.switch_to.frame(notebook.all(".jp-OutputArea iframe")[0])
    try:
        notebook.wait_until(lambda: notebook.can_see(".box.node.current > .head"))
        assert notebook.texts(".box.node.current b") == ["Pow"]
        notebook.click("#search")
        notebook.type("layers.0 relu\n")
        assert notebook.texts(".selected b") == ["Relu"] and notebook.can_see(".selected > .head")
    finally:
        notebook.driver.switch_to.default_content()


def test_mathjax_leaves_dollars_alone(notebook):
    _, instructions, point, *_ = notebook.texts(".jp-OutputArea-output")
    assert "$in0" in instructions and "$in1" in instructions
    assert "max($in0) > max($in1)" in point
    assert len(notebook.all(".jp-OutputArea mjx-container")) == 1


def test_a_scan_shows_its_summary_and_its_fields_on_a_click(notebook):
    scan = notebook.texts(".jp-OutputArea-output")[3]
    assert scan.startswith("/layers.2/norm/Pow creates Inf")
    assert "reaches_output" not in scan
    notebook.all(".jp-OutputArea-output summary")[-1].click()
    assert "reaches_output" in notebook.texts(".jp-OutputArea-output")[3]
