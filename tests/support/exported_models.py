"""Small models with the names and metadata that exporters, or the ill-disposed, leave in them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .models import save

HOSTILE_NAMES = [
    "x[i] [bold]",
    "a:smile:0",
    "注意/重み",
    "\x1b]0;owned\x07\x1b[31m",
    'a`b"\\N&lt;<b>',
]


def _saved(folder, nodes, weights=()):
    ends = nodes[0].input[0], nodes[-1].output[0]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in ends)
    graph = helper.make_graph(nodes, "main", [x], [y], weights)
    opsets = [helper.make_opsetid("", 18)]
    return save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder)


def chain(folder, names):
    """One Relu for each name, which its output has too."""
    links = zip(["x", *names], names)
    return _saved(folder, [helper.make_node("Relu", [a], [b], name=b) for a, b in links])


def annotated(folder, doc_string=None, **metadata):
    node = helper.make_node("Relu", ["x"], ["y"], name="relu", doc_string=doc_string)
    helper.set_metadata_props(node, metadata)
    return _saved(folder, [node])


def transformer(folder, layers=12):
    """Blocks `net.h.N` as torch.export leaves them: `attn` (16 weights) and `mlp` (4)."""
    nodes, weights = [], []

    def add(op, module, line, weight=None, shape=None):
        at = len(nodes)
        inputs = [f"t{at}", *filter(None, [weight])]
        node = helper.make_node(op, inputs, [f"t{at + 1}"], name=f"node_{at}")
        trace = 'File "/src/net.py", line 90, in forward\n    x = block(x)\n'
        trace += f'  File "/src/block.py", line {line}, in forward\n    x = {op.lower()}(x)'
        metadata = {"name_scopes": str(["", "net", module, op]), "stack_trace": trace}
        helper.set_metadata_props(node, {f"pkg.torch.onnx.{k}": v for k, v in metadata.items()})
        nodes.append(node)
        if weight:
            weights.append(numpy_helper.from_array(np.ones(shape, np.float32), weight))

    for layer in range(layers):
        add("MatMul", f"net.h.{layer}.attn", 10, f"val_{layer}", (4, 4))
        add("Softmax", f"net.h.{layer}.attn", 11)
        add("Add", f"net.h.{layer}.mlp", 20, f"net.h.{layer}.mlp.bias", 4)
    return _saved(folder, nodes, weights)
