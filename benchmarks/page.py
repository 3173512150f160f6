"""Times the page in Chromium, and draws docs/page.png: `python benchmarks/page.py [MODEL...]`.

For each model, by default MiniLM and a chain of 100,000 nodes, it gives the time from opening
to the first drawing, also as a multiple of loading the model with onnx, and the slowest redrawing
while nodes are revealed. Then it reports on flan-t5-small's encoder in float16, and pictures that.
Needs the dev extra, benchmarks/requirements.txt, chromium and chromedriver.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import measuring
import models
import numpy as np
import onnx

from graphdbg.debugger import Session

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from support.browser import Browser  # noqa: E402
from support.pages import chain, viewing  # noqa: E402

SLOWEST_REDRAW = """
data.live = false;  // The drawing alone, without a request for each node's values.
let slowest = 0;
for (let at = 0; at < 20; at++) {
  const started = performance.now();
  reveal(nodes[Math.floor((at * nodes.length) / 20)]);
  document.body.getBoundingClientRect();
  slowest = Math.max(slowest, performance.now() - started);
}
return slowest;
"""


def time_page(browser: Browser, model: Path) -> None:
    loading = measuring.timed(onnx.load, model)
    with viewing(model) as shell:
        started = perf_counter()
        browser.open(shell.server.url)
        browser.wait_for(".box")
        drawing, boxes = perf_counter() - started, len(browser.all(".box"))
        browser.wait_for("#measures button")
        redraw = browser.driver.execute_script(SLOWEST_REDRAW)
        browser.driver.get("about:blank")
    first = f"{boxes} boxes in {drawing:.2f} s ({drawing / loading:.1f}× onnx.load)"
    print(f"{model.name:<16}{first}, slowest redraw {redraw:.0f} ms", flush=True)


def picture(browser: Browser, folder: Path) -> None:
    import fix_models
    from onnxruntime.transformers.float16 import convert_float_to_float16

    original, half = folder / "t5.onnx", folder / "t5_f16.onnx"
    fix_models.export_t5(original)
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), half)
    np.savez(inputs := folder / "text.npz", **fix_models.tokens(fix_models.T5, fix_models.TEXT[:2]))
    report = Session(half, inputs).report(folder / "t5.html", original)
    print(f"{half.name:<16}a report of {report.bytes / 1e6:.1f} MB: {report.verdict}")
    browser.open(Path(report.file).as_uri(), 1280, 760)
    browser.driver.save_screenshot(ROOT / "docs" / "page.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    given, browser = parser.parse_args().models, Browser()
    with browser.driver, tempfile.TemporaryDirectory() as scratch:
        long_chain = Path(scratch, "chain.onnx")
        onnx.save(chain(100_000), long_chain)
        for path in given or [models.path("minilm"), long_chain]:
            time_page(browser, path)
        if not given:
            picture(browser, Path(scratch))
