"""One small model for each kind of node with a body, in each format.

Each takes x, of two numbers, and gives y. The node `block` has a body that doubles its input.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from graphdbg.debugger import Session
from support.graph_files import body, constant, graph, node
from support.graphs import model_file

_FOLDER = tempfile.TemporaryDirectory()


def _onnx(nodes, functions=""):
    functions = functions and f'<domain: "local", opset_import: ["": 18]> {functions}'
    weights = "<int64 two = {2}, bool yes = {1}>"
    return f"g (float[2] x) => (y) {weights} {{ {nodes} }} {functions}"


def _doubling(*last):
    return body(node("add", "v v", "w", "double"), *last, inputs="v", outputs="w")


def _block(op, inputs="x", **fields):
    return graph(
        constant("yes", True), constant("eight", 8.0), node(op, inputs, "y", "block", **fields)
    )


_BRANCH = body(node("add", "x x", "w", "double"), outputs="w")
_BELOW_EIGHT = body(
    node("sum", "v", "total"), node("lt", "total eight", "more"), inputs="v", outputs="more"
)

CONTROL_FLOW = {
    "If": _onnx("""[block] y = If(yes) <then_branch = t () => (w) { [double] w = Add(x, x) },
        else_branch = e () => (n) { n = Neg(x) }>"""),
    "Loop": _onnx("""[block] y = Loop(two, "", x) <body = b (int64 i, bool go, v) => (go, w) {
        [double] w = Add(v, v) }>"""),
    "Scan": _onnx("""[block] y = Scan(x) <num_scan_inputs = 1, body = b (v) => (w) {
        [double] w = Add(v, v) }>"""),
    "SequenceMap": _onnx("""xs = SplitToSequence(x)
        [block] ys = SequenceMap(xs) <body = b (v) => (w) { [double] w = Add(v, v) }>
        y = ConcatFromSequence<axis = 0>(ys)"""),
    "function": _onnx("[block] y = local.F(x)", "F (v) => (w) { [double] w = Add(v, v) }"),
    "nested": _onnx("""y = Loop(two, "", x) <body = b (int64 i, bool go, v) => (go, u) {
        [block] u = If(yes) <then_branch = t () => (w) { [double] w = Add(v, v) },
            else_branch = e () => (n) { n = Neg(v) }> }>"""),
    "if": _block(
        "if", "yes", **{"then": _BRANCH, "else": _BRANCH | {"nodes": [node("nop", "x", "w")]}}
    ),
    "for": _block("for", attrs={"end": 2}, body=_doubling()),
    "while": _block("while", condition=_BELOW_EIGHT, body=_doubling()),
    "break": _block("for", attrs={"end": 2}, body=_doubling(node("break", "w"))),
    "return": _block("block", attrs={"kind": "function"}, body=_doubling(node("return", "w"))),
    "fused": _block("fused", body=_doubling()),
    "call": """version 1
        func main($x: float32[2]) -> (y) {
          %0 = call block($x)
          return %0
        }
        func block($v) -> (w) {
          %0 = add $v, $v
          return %0
        }""",
}


def open_control(kind, **options):
    source = CONTROL_FLOW[kind]
    if isinstance(source, dict) or kind == "call":
        file = Path(_FOLDER.name, f"{kind}.gir" if kind == "call" else f"{kind}.json")
        file.write_text(source if kind == "call" else json.dumps(source))
    else:
        file = model_file(source)
    return Session(file, {"x": np.float32([1, 2])}, **options)
