"""Builds a self-contained ONNX model around some nodes of a loaded one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from ... import dtypes
from ...errors import GraphdbgError
from ...ir.graph import Model, Node, ValueType
from ...values import Value
from .importer import domain_of, function_key, opsets_of
from .weights import WeightStore

# Before this IR version, every initializer has to be an input too.
_FIRST_IR_WITH_CONSTANTS = 4


def model_of_nodes(
    model: Model,
    nodes: Sequence[Node],
    inputs: Mapping[str, Value],
    outputs: Sequence[str],
    constants: Mapping[str, Value],
) -> onnx.ModelProto:
    """An ONNX model that runs just these nodes. Its inputs take their types from the values.

    Between them, `inputs` and `constants` must hold all that the nodes read (`Node.reads`) and do
    not write.
    """
    if not isinstance(model.parsed, onnx.ModelProto):
        raise GraphdbgError("only the nodes of an ONNX model can be written as ONNX")
    declared = nodes[0].graph.types if nodes else {}
    graph = helper.make_graph(
        [node.parsed for node in nodes],
        model.graph.name or "graph",
        [
            helper.make_value_info(name, type_proto(value, declared.get(name)))
            for name, value in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    proto = model_of_graph(model, graph, {node.domain: node.opset for node in nodes})
    for output, inferred in zip(proto.graph.output, inferred_outputs(proto)):
        dtype = declared.get(output.name, ValueType()).dtype
        if inferred.WhichOneof("value"):
            output.type.CopyFrom(inferred)
        elif dtype is not None and declared[output.name].kind == "tensor":
            output.type.tensor_type.elem_type = dtypes.ONNX_CODE[dtype]
    if all(_is_as_declared(value, declared.get(name)) for name, value in inputs.items()):
        _declare_dtypes(proto.graph, declared)
    return proto


def _is_as_declared(value: Value, declared: ValueType | None) -> bool:
    """After an edit or an earlier fault it may not be, and then later declarations do not hold."""
    if declared is None or declared.dtype is None or not isinstance(value, np.ndarray):
        return True
    return value.dtype == declared.dtype


def _declare_dtypes(graph: onnx.GraphProto, declared: Mapping[str, ValueType]) -> None:
    """As the file does, right or wrong: a runtime refuses a model for a wrong one."""
    outputs = {port.name: port for port in graph.output}
    for name in [name for node in graph.node for name in node.output if name in declared]:
        kind = declared[name]
        if kind.dtype is not None and kind.kind == "tensor" and not kind.optional:
            port = outputs[name] if name in outputs else graph.value_info.add(name=name)
            port.type.tensor_type.elem_type = dtypes.ONNX_CODE[kind.dtype]


def model_of_graph(
    model: Model, graph: onnx.GraphProto, opsets: Mapping[str, int]
) -> onnx.ModelProto:
    """Wraps a graph in a model, with the functions, opsets and external tensors that it needs.

    `opsets` override the model's, because a node from a function has that function's.
    """
    proto = onnx.ModelProto(graph=graph, producer_name="graphdbg")
    proto.ir_version = max(model.parsed.ir_version, _FIRST_IR_WITH_CONSTANTS)
    functions = {
        function_key(local.domain, local.name, local): local for local in model.parsed.functions
    }
    versions = {**opsets_of(model.parsed.opset_import), **opsets}
    used, store = {""} & set(versions), WeightStore.of(model)
    pending = list(_nested(proto.graph.node))
    for node in pending:
        used.add(domain_of(node.domain))
        _inline_tensors(node, store)
        if function := functions.pop(function_key(node.domain, node.op_type, node), None):
            proto.functions.append(function)
            versions = opsets_of(function.opset_import) | versions
            pending += _nested(proto.functions[-1].node)
    proto.opset_import.extend(
        helper.make_opsetid(domain, versions.get(domain, 1)) for domain in sorted(used)
    )
    return proto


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


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g.node)


def _inline_tensors(node: onnx.NodeProto, store: WeightStore) -> None:
    for attribute in node.attribute:
        for tensor in (attribute.t, *attribute.tensors, *attribute.g.initializer):
            if tensor.data_location == TensorProto.EXTERNAL:
                array = store.reader(tensor, f"the tensor {tensor.name}")()
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
