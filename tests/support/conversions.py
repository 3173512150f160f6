"""Tiny models, converted by the real tools, and their errors as onnxruntime measures them."""

import logging
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel


def build(text, opset=17, **weights):
    """A model from a graph in ONNX text. Each node is named after its first output, in capitals."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}')
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    for graph in graphs_of(model.graph):
        for node in graph.node:
            node.name = node.output[0].upper()
    return model


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def saved(model, path, **options):
    onnx.save(deepcopy(model), path, **options)
    return path


def halved(model, **options):
    half = OnnxModel(
        convert_float_to_float16(deepcopy(model), **{"keep_io_types": True, **options})
    )
    half.topological_sort()
    return half.model


def quantised(model, folder, inputs, **options):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    source, target = saved(model, folder / "float.onnx"), folder / "quantised.onnx"
    logging.disable(logging.WARNING)
    try:
        if inputs is None:
            quantization.quantize_dynamic(source, target, **options)
        else:
            quantization.quantize_static(source, target, Reader(), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(target)


def anonymous(model):
    """With every inner name replaced, so that only the structure is left to go by."""
    model = deepcopy(model)
    names = {"": ""} | {port.name: port.name for port in (*model.graph.input, *model.graph.output)}

    def renamed(name):
        return names.setdefault(name, f"t{len(names)}")

    for graph in graphs_of(model.graph):
        for named in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            named.name = renamed(named.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
            node.name = f"n_{node.output[0]}"
    return model


def run(model, inputs):
    """The first output. Optimisers are off, or they would fuse and skip roundings."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    half = {port.name for port in session.get_inputs() if "float16" in port.type}
    feeds = {name: np.float16(value) if name in half else value for name, value in inputs.items()}
    return session.run(None, feeds)[0]


def run_rounded(model, inputs):
    """The first output by onnx's own evaluator, which really computes in float16."""
    from onnx.reference import ReferenceEvaluator

    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    types = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
    feeds = {k: v.astype(helper.tensor_dtype_to_np_dtype(types[k])) for k, v in inputs.items()}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)[0]


def error(model, original, inputs, runner=run):
    ours, theirs = np.float64(runner(model, inputs)), np.float64(run(original, inputs))
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return distance if np.isfinite(distance) else np.inf


def ops_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return [node.op_type for graph in graphs_of(model.graph) for node in graph.node]


def rms_norm(gain=300.0):
    """The squares overflow float16, and the output becomes zero."""
    return build(
        """(float[n, 32] x) => (float[n, 32] y) {
            h = MatMul(x, w1)
            square = Mul(h, h)
            mean = ReduceMean<axes = [-1]>(square)
            root = Sqrt(mean)
            unit = Div(h, root)
            z = MatMul(unit, w2)
            y = Tanh(z)
        }""",
        w1=normal(32, 32, seed=1, scale=gain / 32**0.5),
        w2=normal(32, 32, seed=2, scale=0.1),
    )


X = {"x": normal(8, 32)}
