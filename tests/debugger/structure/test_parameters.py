"""Which tensors count as parameters."""

import numpy as np
from onnx import helper, numpy_helper

from support.command_line import batch
from support.models import parse, save


def with_constants(folder):
    proto = parse("""g (float[1, 2] x) => (float[3] y) {
        ["/fc/bias"] b = Constant<value_floats=[1.0, 2.0, 3.0]>()
        shape = Constant<value=int64[1] {3}>() half = Constant<value=float {0.5}>()
        ["/fc/Gemm"] h = Gemm(x, w, b) flat = Reshape(h, shape) y = Mul(flat, half) }""")
    weight = numpy_helper.from_array(np.ones((2, 3), np.float32))
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weight))
    return save(proto, folder)


def test_weights_in_constant_nodes_are_parameters_but_shapes_and_scalars_are_not(tmp_path):
    graph, memory, tree = batch(
        with_constants(tmp_path), "info graph", "info memory", "tree"
    ).replies
    assert (graph["graph"]["parameters"], memory["memory"]["weights"]) == (9, 36)
    assert {row["path"]: row["parameters"] for row in tree["modules"]} == {"": 9, "fc": 9}
