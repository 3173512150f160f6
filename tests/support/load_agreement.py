"""Holds `validate` against onnxruntime's own load, on the ONNX node cases and on other dtypes."""

import warnings
from functools import cache

import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests

from graphdbg.debugger.diagnose.validate import validate_model
from graphdbg.engine import dtypes
from graphdbg.engine.formats import load_model


def refusal(model):
    """Why onnxruntime does not load a proto or a file, or None."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    try:
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:
        return str(error)
    return None


@cache
def node_cases():
    """The models of the ONNX suite, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        return {case.name: case.model for case in load_model_tests(kind="node")}


def dtype_grid(opset=21):
    """Each op's first case at an opset, once for each dtype in the place of its first input's."""
    seen = set()
    for model in node_cases().values():
        node, *others = model.graph.node
        if others or node.op_type in seen or not model.graph.input:
            continue
        seen.add(node.op_type)
        original = model.graph.input[0].type.tensor_type.elem_type
        for code, dtype in dtypes.BY_ONNX_CODE.items():
            variant = onnx.ModelProto()
            variant.CopyFrom(model)
            variant.ir_version = 10
            for entry in variant.opset_import:
                entry.version = entry.version if entry.domain else opset
            for port in variant.graph.input:
                if original and port.type.tensor_type.elem_type == original:
                    port.type.tensor_type.elem_type = code
            for port in variant.graph.output:
                port.ClearField("type")
            yield f"{node.op_type} on {dtypes.name_of(dtype)}", variant


def disagreement(model):
    """How `validate` is wrong about a model, or None."""
    reason, result = refusal(model), validate_model(load_model(model))
    if result.loads != (reason is None) or bool(result.problems) != bool(reason):
        found = [problem.message for problem in result.problems]
        return f"onnxruntime says: {reason or 'it loads'}; validate says: {found or 'no problems'}"
    return None
