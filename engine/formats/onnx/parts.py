"""Makes a model of some nodes of one graph, as close to the original as a part can be.

An optimiser acts on what it sees, so a part keeps the file's versions, declared types, constants
and functions. Its large weights stay references until a `PartWriter` saves it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from ... import dtypes
from ...errors import GraphdbgError
from ...ir.graph import Graph, Model, Node
from ...values import Value
from .exporter import (
    FIRST_IR_WITH_CONSTANTS,
    add_functions,
    array_of,
    stored_tensor,
    tensors_in,
    type_proto,
)
from .importer import opsets_of
from .weights import WeightStore, stored_size, text_of

WEIGHTS_FILE = "weights.bin"


def part_proto(
    model: Model,
    nodes: Sequence[Node],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    constants: Mapping[str, Value] | None = None,
) -> onnx.ModelProto:
    """`inputs` holds what the nodes read, weights aside. None marks an output of unknown type.

    Nodes of a body, or of an edited run, need `constants`: the weights that are not the main
    graph's own. The file's sizes need not hold there, so such a part declares only its dtypes.
    """
    whole, source = model.parsed.graph, nodes[0].graph if nodes else model.graph
    proto = _empty_like(model, {node.domain: node.opset for node in nodes})
    graph = proto.graph
    graph.node.extend(node.parsed for node in nodes)
    written = {name for node in nodes for name in node.outputs}
    read = {name for node in nodes for name in node.reads} | set(outputs)
    if constants is None:
        graph.input.extend(port for port in whole.input if text_of(port.name) in read)
        declared = {text_of(info.name): info for info in (*whole.value_info, *whole.output)}
    else:
        read -= {*written, *inputs, *constants}
        proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_CONSTANTS)
        graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
        declared = _declared_dtypes(source, inputs)
    graph.initializer.extend(tensor for tensor in whole.initializer if text_of(tensor.name) in read)
    graph.sparse_initializer.extend(
        tensor for tensor in whole.sparse_initializer if text_of(tensor.values.name) in read
    )
    graph.input.extend(
        helper.make_value_info(name, type_proto(value, source.types.get(name)))
        for name, value in inputs.items()
        if constants is not None or name not in model.graph.inputs
    )
    for name, value in outputs.items():
        port = graph.output.add(name=name)
        if value is not None and (constants is not None or name not in declared):
            port.type.CopyFrom(type_proto(value, sized=False))
        if name in declared:
            port.type.MergeFrom(declared[name].type)
    inner = written - set(outputs)
    graph.value_info.extend(info for name, info in declared.items() if name in inner)
    add_functions(model, proto)
    return proto


def _declared_dtypes(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, onnx.ValueInfoProto]:
    """As the file has them, right or wrong, since an engine refuses a model for a wrong one."""
    known = {
        name: kind.dtype
        for name, kind in graph.types.items()
        if kind.dtype is not None and kind.kind == "tensor" and not kind.optional
    }
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    if any(known.get(name, array.dtype) != array.dtype for name, array in arrays.items()):
        return {}  # After an edit or an earlier fault, later declarations do not hold.
    return {
        name: helper.make_tensor_value_info(name, dtypes.ONNX_CODE[dtype], None)
        for name, dtype in known.items()
    }


def probe_proto(model: Model, weight: np.ndarray | None) -> onnx.ModelProto:
    """The model's versions around `y = x @ weight`, or with no weight, the scalar `y = x`."""
    op, shape = ("Identity", ()) if weight is None else ("MatMul", weight.shape)
    weights = {} if weight is None else {"weight": weight}
    proto = _empty_like(model)
    if "" not in opsets_of(proto.opset_import):
        proto.opset_import.add(domain="", version=13)
    if weights:
        proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_CONSTANTS)
    proto.graph.node.add(op_type=op, input=["x", *weights], output=["y"])
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    proto.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    proto.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, shape))
    return proto


def _empty_like(model: Model, opsets: Mapping[str, int] = {}) -> onnx.ModelProto:
    """`opsets` override the model's, because a node from a function has that function's."""
    proto = onnx.ModelProto(ir_version=model.parsed.ir_version)
    versions = opsets_of(model.parsed.opset_import) | {**opsets}
    proto.opset_import.extend(map(helper.make_opsetid, versions, versions.values()))
    proto.graph.name = "part"
    return proto


class PartWriter:
    """Saves parts of one model in one folder.

    A part with more than `inline_bytes` of weights refers to a file beside it. All parts share that
    file, so each weight is written once, and protobuf's limit of 2 GB does not apply.
    """

    def __init__(self, model: Model, folder: Path, inline_bytes: int) -> None:
        self._store, self._folder, self._inline_bytes = WeightStore.of(model), folder, inline_bytes
        self._stored: dict[object, TensorProto] = {}

    def write(self, proto: onnx.ModelProto, name: str) -> Path:
        saved = onnx.ModelProto()
        saved.CopyFrom(proto)
        tensors = list(tensors_in(saved))
        is_small = sum(map(_size, tensors)) <= self._inline_bytes
        try:
            for tensor in tensors:
                if tensor.data_location == TensorProto.EXTERNAL:
                    tensor.CopyFrom(self._inline(tensor) if is_small else self._shared(tensor))
            (self._folder / name).write_bytes(saved.SerializeToString())
        except OSError as error:
            raise GraphdbgError(f"cannot write in {self._folder}: {error.strerror}") from None
        return self._folder / name

    def _inline(self, tensor: TensorProto) -> TensorProto:
        return stored_tensor(array_of(tensor, self._store), tensor.name, None)

    def _shared(self, tensor: TensorProto) -> TensorProto:
        if (origin := tensor.SerializeToString()) not in self._stored:
            array = array_of(tensor, self._store)
            with (self._folder / WEIGHTS_FILE).open("ab") as data:
                self._stored[origin] = stored_tensor(array, tensor.name, data)
        return self._stored[origin]


def _size(tensor: TensorProto) -> int:
    dtype = dtypes.BY_ONNX_CODE.get(tensor.data_type)
    return 0 if dtype is None else stored_size(dtype, tensor.dims)
