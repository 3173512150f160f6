"""Models for the page, and a live session to serve it from."""

import itertools
import json
import re
from contextlib import contextmanager

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphdbg.cli.config import Config
from graphdbg.cli.main import run as run  # Importing it fills the table of commands.
from graphdbg.cli.output.streams import TextOutput
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell

MARKUP = "</script><b>"
ONES = {"x": np.ones((2, 4), np.float16)}
ENDLESS = """endless (float[2] x) => (float[2] y) {
    yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = turn (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Neg(a)
    }>
}"""


def model_of(nodes, weights=None, dtype=TensorProto.FLOAT):
    """From `x` to the last node's result."""
    x, y = (helper.make_tensor_value_info(n, dtype, [2, 4]) for n in ("x", nodes[-1].output[0]))
    stored = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "model", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def layered(gains=(2, 2, 100, 1)):
    """Layers in float16 that scale, square and add. From ones, layer 2 squares 1600."""
    nodes, weights, last = [], {}, "x"
    for at, gain in enumerate(gains):
        weights |= {f"gain{at}": np.float16(gain), f"two{at}": np.float16(2)}
        steps = [
            ("mlp", "Mul", [last, f"gain{at}"]),
            ("mlp", "Relu", [f"Mul{at}"]),
            ("norm", "Pow", [f"Relu{at}", f"two{at}"]),
            ("norm", "Sqrt", [f"Pow{at}"]),
            ("", "Add", [f"Sqrt{at}", f"Relu{at}"]),
        ]
        for module, op, inputs in steps:
            name = f"/layers.{at}/{module}/{op}".replace("//", "/")
            nodes.append(helper.make_node(op, inputs, [last := f"{op}{at}"], name))
    return model_of(nodes, weights, TensorProto.FLOAT16)


def chain(length):
    names = ["x", *(f"t{at}" for at in range(length))]
    return model_of([helper.make_node("Neg", [a], [b]) for a, b in itertools.pairwise(names)])


def marked_up():
    """Has markup in every place that holds text, and a NaN so that a verdict quotes it."""
    log = helper.make_node("Log", ["negative"], [f"{MARKUP}<!--$data"], MARKUP)
    last = helper.make_node("Neg", log.output, ["<img src=x>"], f"/<i>/{MARKUP.replace('/', '')}")
    nodes = [helper.make_node("Abs", ["x"], ["a"]), helper.make_node("Neg", ["a"], ["negative"])]
    return model_of([*nodes, log, last])


@contextmanager
def watching(browser, model, *inputs, **options):
    """As `viewing`, with the page open and its first verdict drawn."""
    with viewing(model, *inputs, **options) as shell:
        browser.open(shell.server.url)
        browser.wait_for("#verdict .basis")
        try:
            yield shell
        finally:
            browser.driver.get("about:blank")


def choose(browser, name):
    """Selects a node, by a search. A move that the page heard of later would select its own."""
    is_current = "ask('standing/0').then(({ version }) => version === state.standing.version)"
    browser.wait_until(lambda: browser.evaluate(f"!data.live || {is_current}"), "the last move")
    browser.type(f"/{name}\n")
    browser.wait_for("#details p.mono", name)


def open_report(browser, session, folder, against=None, **window):
    session.report(folder / "report.html", against)
    browser.open((folder / "report.html").as_uri(), **window)


def data_in(report):
    return json.loads(re.search(r'application/json">(.*?)</script>', report.read_text())[1])


@contextmanager
def viewing(model, *inputs, **options):
    """A shell in this process, whose page is served at `shell.server.url`."""
    shell = Shell(Launch(str(model), inputs, **options), TextOutput(Config()))
    shell.open(shell.options)
    assert not shell.execute("view").error
    try:
        yield shell
    finally:
        shell.server.close()
