"""Writes tiny .tflite files, and runs them on LiteRT.

net = Subgraph()
x = net.input("x", (1, 4))
y = net.op("FULLY_CONNECTED", [x, np.ones((2, 4), "float32"), None], Out("y", (1, 2)),
           fused_activation_function="RELU")
path = write_tflite(tmp_path / "net.tflite", net.returning(y))
expected = run_on_litert(path, {"x": ...})
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

# The ops whose table of options is not named after them.
_OPTIONS = {
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], "Reducer"),
    **dict.fromkeys(["REDUCE_ANY", "REDUCE_ALL"], "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
}
_ENUMS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
}
KERNELS = {
    "reference": OpResolverType.BUILTIN_REF,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}


@dataclass
class Out:
    """A tensor to declare. A size of -1 is dynamic, and several scales run along `axis`."""

    name: str
    shape: tuple = ()
    dtype: Any = "float32"
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0


class Subgraph:
    """Tensors are given as their numbers; an array among an op's inputs becomes a weight.

    With a `signature` it can be opened as FILE:SIGNATURE. `aliases` are its names for tensors.
    """

    def __init__(self, name="main", signature=None, aliases=None):
        self.table = schema.SubGraphT()
        self.table.name = name
        self.table.tensors, self.table.operators = [], []
        self.table.inputs, self.table.outputs = [], []
        self.signature, self.aliases = signature, aliases or {}
        self.data, self.ops = {}, []

    def declare(self, out):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.hasRank = out.name, [abs(n) for n in out.shape], True
        kind = out.dtype if out.dtype in ("resource", "string") else np.dtype(out.dtype).name
        tensor.type = getattr(schema.TensorType, kind.upper())
        tensor.shapeSignature = list(out.shape) if -1 in out.shape else None
        if out.scale is not None:
            tensor.quantization = how = schema.QuantizationParametersT()
            how.scale = np.float32(out.scale).ravel()
            how.zeroPoint = np.resize(np.int64(out.zero_point), how.scale.size)
            how.quantizedDimension = out.axis
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def input(self, name, shape, dtype="float32", scale=None, zero_point=0):
        self.table.inputs.append(self.declare(Out(name, tuple(shape), dtype, scale, zero_point)))
        return self.table.inputs[-1]

    def weight(self, array, name=None, scale=None, zero_point=0, axis=0):
        """With a scale, the array holds the codes."""
        name = name or f"weight_{len(self.table.tensors)}"
        number = self.declare(Out(name, array.shape, array.dtype, scale, zero_point, axis))
        data = np.frombuffer(array.tobytes(), np.uint8)
        if array.dtype.name == "int4":
            data = np.append(data & 15, np.uint8([0] * (data.size % 2)))
            data = data[::2] | data[1::2] << 4
        self.data[number] = data
        return number

    def op(self, op, inputs, outputs, **options):
        """Options have the schema's names in snake case. A name that is not builtin is custom."""
        operator = schema.OperatorT()
        operator.inputs = [
            -1 if x is None else x if isinstance(x, int) else self.weight(np.asarray(x))
            for x in inputs
        ]
        several = isinstance(outputs, list)
        operator.outputs = [self.declare(out) for out in (outputs if several else [outputs])]
        if not hasattr(schema.BuiltinOperator, op):
            operator.customOptions = list(options.pop("raw", None) or flexbuffers.Dumps(options))
        elif options:
            _set_options(operator, op, options)
        self.table.operators.append(operator)
        self.ops.append(op)
        return operator.outputs if several else operator.outputs[0]

    def returning(self, *outputs):
        self.table.outputs = list(outputs)
        return self


def _set_options(operator, op, options):
    wanted = f"{_OPTIONS.get(op, op)}Options".replace("_", "").lower()
    kind = next(name for name in vars(schema) if name.lower() == wanted)
    table = getattr(schema, f"{kind}T")()
    for name, value in options.items():
        field = re.sub("_(.)", lambda match: match[1].upper(), name)
        assert hasattr(table, field), f"{kind} has no {field}"
        if isinstance(value, str) and name != "name" and "_name" not in name:
            value = getattr(_ENUMS.get(name, schema.TensorType), value)
        setattr(table, field, value)
    if hasattr(schema.BuiltinOptions, kind):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        operator.builtinOptions = table
    else:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
        operator.builtinOptions2 = table


def tflite_bytes(*subgraphs):
    model = schema.ModelT()
    model.version, model.buffers, model.signatureDefs = 3, [schema.BufferT()], []
    model.subgraphs = [subgraph.table for subgraph in subgraphs]
    ops = list(dict.fromkeys(op for subgraph in subgraphs for op in subgraph.ops))
    model.operatorCodes = list(map(_operator_code, ops))
    for index, subgraph in enumerate(subgraphs):
        for operator, op in zip(subgraph.table.operators, subgraph.ops):
            operator.opcodeIndex = ops.index(op)
        for number, data in subgraph.data.items():
            subgraph.table.tensors[number].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = data
        if subgraph.signature:
            model.signatureDefs.append(_signature(subgraph, index))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write_tflite(path, *subgraphs):
    Path(path).write_bytes(tflite_bytes(*subgraphs))
    return Path(path)


def _operator_code(op):
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = 2 if op == "BROADCAST_TO" else 1  # It has no first one.
    code.customCode = None if hasattr(schema.BuiltinOperator, op) else op
    return code


def _signature(subgraph, index):
    def port(number):
        entry, name = schema.TensorMapT(), subgraph.table.tensors[number].name
        entry.name, entry.tensorIndex = subgraph.aliases.get(name, name), number
        return entry

    signature = schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex = subgraph.signature, index
    signature.inputs = list(map(port, subgraph.table.inputs))
    signature.outputs = list(map(port, subgraph.table.outputs))
    return signature


def run_on_litert(path, inputs, kernels="reference"):
    """The outputs of the first subgraph, by name. Quantised tensors go in and out as codes."""
    interpreter = Interpreter(
        model_content=Path(path).read_bytes(), experimental_op_resolver_type=KERNELS[kernels]
    )
    ports = interpreter.get_input_details()
    for port in ports:
        interpreter.resize_tensor_input(port["index"], inputs[port["name"]].shape)
    interpreter.allocate_tensors()
    for port in ports:
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}
