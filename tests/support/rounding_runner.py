"""An engine that rounds every float32 result, as a CPU with bfloat16 or a GPU with float16 does."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnx import TensorProto, helper

NARROW = {"bf16": TensorProto.BFLOAT16, "f16": TensorProto.FLOAT16}


def run(model_path, inputs, precision="bf16", sine="Sin"):
    model = onnx.load(model_path)
    typed = onnx.shape_inference.infer_shapes(model).graph
    floats = {
        info.name
        for info in (*typed.value_info, *typed.output)
        if info.type.tensor_type.elem_type == TensorProto.FLOAT and precision != "f32"
    }
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        node.op_type = sine if node.op_type == "Sin" else node.op_type
        if (name := node.output[0]) in floats:
            node.output[0] = f"wide {name}"
            nodes += [
                helper.make_node("Cast", node.output[:1], [f"narrow {name}"], to=NARROW[precision]),
                helper.make_node("Cast", [f"narrow {name}"], [name], to=TensorProto.FLOAT),
            ]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs)))
