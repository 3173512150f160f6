"""The pieces of which new ONNX models are built around the nodes of a loaded one."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

from ... import dtypes
from ...ir.graph import Model, ValueType
from ...values import Array, Value
from .importer import domain_of, function_key, functions_by_key, opsets_of
from .weights import WeightStore, stored_size

# Before this IR version, every initializer has to be an input too.
FIRST_IR_WITH_CONSTANTS = 4
_LARGE_TENSOR = 1024  # Shape inference reads small constants, and only inside the model.
_ALIGNMENT = 4096


def model_of_graph(
    model: Model, graph: onnx.GraphProto, opsets: Mapping[str, int]
) -> onnx.ModelProto:
    """Wraps a graph in a model, with the functions, opsets and external tensors that it needs.

    `opsets` override the model's, because a node from a function has that function's.
    """
    proto = onnx.ModelProto(graph=graph, producer_name="graphdbg")
    proto.ir_version = max(model.parsed.ir_version, FIRST_IR_WITH_CONSTANTS)
    versions = add_functions(model, proto) | opsets_of(model.parsed.opset_import) | {**opsets}
    used, store = {""} & set(versions), WeightStore.of(model)
    for owner in (proto.graph, *proto.functions):
        used.update(domain_of(node.domain) for node in nested_nodes(owner.node))
    for tensor in tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(array_of(tensor, store), tensor.name))
    proto.opset_import.extend(
        helper.make_opsetid(domain, versions.get(domain, 1)) for domain in sorted(used)
    )
    return proto


def add_functions(model: Model, proto: onnx.ModelProto) -> dict[str, int]:
    """Copies in those of the model's functions that `proto` calls. Returns their opsets."""
    functions, opsets = functions_by_key(model.parsed), {}
    for node in (pending := list(nested_nodes(proto.graph.node))):
        if function := functions.pop(function_key(node.domain, node.op_type, node), None):
            proto.functions.append(function)
            opsets = opsets_of(function.opset_import) | opsets
            pending += nested_nodes(function.node)
    return opsets


def type_proto(
    value: Value, declared: ValueType | None = None, *, sized: bool = True
) -> onnx.TypeProto:
    """The type of a value. `declared` fills in what an empty sequence or optional cannot show."""
    if isinstance(value, np.ndarray):
        shape = value.shape if sized else [None] * value.ndim
        return helper.make_tensor_type_proto(dtypes.ONNX_CODE[value.dtype], shape)
    if isinstance(value, dict):
        key, item = next(iter(value.items()), ("", 0.0))
        key_type = TensorProto.STRING if isinstance(key, str) else TensorProto.INT64
        item_type = TensorProto.STRING if isinstance(item, str) else TensorProto.FLOAT
        return helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(item_type, []))
    declared = declared or ValueType()
    dtype = dtypes.FLOAT32 if declared.dtype is None else declared.dtype
    element = helper.make_tensor_type_proto(dtypes.ONNX_CODE[dtype], None)
    if value is None:
        is_sequence = declared.kind == "sequence"
        return helper.make_optional_type_proto(type_proto([], declared) if is_sequence else element)
    if value:
        element = type_proto(value[0], sized=False)
        if len({getattr(item, "ndim", 0) for item in value}) > 1:
            element.tensor_type.ClearField("shape")
    return helper.make_sequence_type_proto(element)


def inferred_outputs(proto: onnx.ModelProto) -> list[onnx.TypeProto]:
    """The outputs' types, empty where ONNX cannot tell: the nodes may well be faulty."""
    try:
        inferred = onnx.shape_inference.infer_shapes(proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = proto.graph
    types = {info.name: info.type for info in (*inferred.output, *inferred.value_info)}
    return [types[output.name] for output in proto.graph.output]


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_nodes(attribute.g.node)


def tensors_in(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from proto.graph.initializer
    for owner in (proto.graph, *proto.functions):
        for node in nested_nodes(owner.node):
            for attribute in node.attribute:
                yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)


def array_of(tensor: TensorProto, store: WeightStore) -> Array:
    return store.reader(tensor, f"the tensor {tensor.name}")()


def stored_tensor(array: Array, name: str, data: BinaryIO | None) -> TensorProto:
    """A weight as a file holds it. A large one is added to `data`, the file beside the model."""
    if data is None or not is_large(array):
        return onnx.numpy_helper.from_array(array, name)
    tensor, raw = split_tensor(array, name)
    tensor.data_location = TensorProto.EXTERNAL
    data.write(bytes(-data.tell() % _ALIGNMENT))
    entries = {"location": Path(data.name).name, "offset": data.tell(), "length": len(raw)}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    data.write(raw)
    return tensor


def is_large(array: Array) -> bool:
    return stored_size(array.dtype, array.shape) >= _LARGE_TENSOR and array.dtype != dtypes.STRING


def split_tensor(array: Array, name: str) -> tuple[TensorProto, bytes | memoryview]:
    """The tensor without its data, and that data, which is not copied unless it must be packed."""
    tensor = TensorProto(name=name, data_type=dtypes.ONNX_CODE[array.dtype], dims=array.shape)
    if stored_size(array.dtype, array.shape) < array.nbytes:
        return tensor, onnx.numpy_helper.from_array(array).raw_data
    return tensor, array.ravel().view("u1").data
