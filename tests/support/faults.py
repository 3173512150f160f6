"""Small graphs with a planted fault, and MiniLM with one."""

import numpy as np
import onnx
from onnx import numpy_helper

from support.graphs import open_graph
from support.models import minilm_path, save


def graph(body, x, weights="", outputs="y", functions="", **options):
    """A session on nodes in ONNX text. The input is `x`; a list of numbers is float32."""
    x = x if isinstance(x, np.ndarray) else np.array(x, np.float32)
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    shape = f"[{', '.join(map(str, x.shape))}]" if x.ndim else ""
    weights = weights and f"<{weights}>"
    functions = functions and f'<domain: "local", opset_import: ["": 18]>\n{functions}'
    text = f"g ({element}{shape} x) => ({outputs}) {weights} {{\n{body}\n}}\n{functions}"
    return open_graph(text, {"x": x}, **options)


def halves(*numbers):
    return np.array(numbers, np.float16)


def loop(body, count, outputs="y, all"):
    """Carries `acc`, which starts as x, and stacks it. The body computes `after`."""
    return f"""
        n = Constant<value = int64 {{{count}}}>()
        [loop] {outputs} = Loop(n, "", x) <body = each (int64 i, bool go, acc)
                => (go, after, row) {{
            {body}
            [emit] row = Identity(after)
        }}>"""


def minilm_in_float16(folder):
    """Every float32 constant, weight and Cast turned to float16, as a naive converter does."""
    model = onnx.load(minilm_path())
    attributes = [each for node in model.graph.node for each in node.attribute]
    for tensor in [*model.graph.initializer, *(each.t for each in attributes)]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            with np.errstate(over="ignore"):
                narrow = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.FLOAT16
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    del model.graph.value_info[:]
    return save(model, folder)
