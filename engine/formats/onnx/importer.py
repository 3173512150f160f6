"""Builds graphs from ONNX protos as they are: no version conversion, no simplification."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto

from ... import dtypes
from ...errors import LoadError
from ...ir.control import Call, Control
from ...ir.definition import Definition
from ...ir.graph import MAX_NESTING, MAX_NODES, Format, Graph, Model, Node, ValueType
from ...ir.scheduling import build_graph, require_closed
from ...ops.registry import find_traits, own_definition
from .fused_modules import place_fused_nodes
from .origins import origin_of
from .weights import LazyArrays, WeightStore, text_of

_CALL = Definition(Call())


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text_of(name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        if not 0 <= version < 1 << 31:
            raise LoadError(f"the opset of {domain or 'ai.onnx'} cannot be {version}")
    return opsets


def function_key(
    domain: str, name: str, proto: onnx.NodeProto | onnx.FunctionProto
) -> tuple[str, str, str]:
    """The key by which a call finds its function: domain, name and overload."""
    return domain_of(domain), name, proto.overload


def functions_by_key(model: onnx.ModelProto) -> dict[tuple[str, str, str], onnx.FunctionProto]:
    return {function_key(proto.domain, proto.name, proto): proto for proto in model.functions}


def value_type(proto: onnx.TypeProto) -> ValueType:
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else text_of(dim.dim_param) or None
                for dim in tensor.shape.dim
            )
            dtype = dtypes.BY_ONNX_CODE.get(tensor.elem_type)
            return ValueType(dtype, shape if tensor.HasField("shape") else None)
        case "sequence_type":
            element = value_type(proto.sequence_type.elem_type)
            return ValueType(element.dtype, element.shape, "sequence")
        case "optional_type":
            element = value_type(proto.optional_type.elem_type)
            return ValueType(element.dtype, element.shape, element.kind, optional=True)
        case "map_type":
            return ValueType(kind="map", map_values=value_type(proto.map_type.value_type).dtype)
    return ValueType()


class Importer:
    def __init__(self, proto: onnx.ModelProto, store: WeightStore) -> None:
        self._proto = proto
        self._store = store
        self._functions = functions_by_key(proto)
        self._instances: dict[tuple[Any, ...], Graph] = {}
        self._open_functions: list[tuple[str, str, str]] = []
        self._node_count = 0

    def model(self, format: Format) -> Model:
        proto = self._proto
        if not proto.HasField("graph"):
            raise LoadError("the file holds no graph: it is cut short, or not an ONNX model")
        if not proto.opset_import and proto.ir_version >= 3:
            raise LoadError("the file names no opset: it is cut short (truncated) or incomplete")
        if not proto.graph.output and not proto.graph.node:
            raise LoadError("the graph is empty: it has no nodes and no outputs")
        graph = self._graph(proto.graph, opsets_of(proto.opset_import) or {"": 1}, 0)
        require_closed(graph)
        model = Model(
            graph,
            format,
            self._store.paths,
            description=text_of(proto.doc_string or proto.graph.doc_string),
            opsets={entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
            parsed=proto,
        )
        self._store.serve(model)
        _infer_on_demand(model)
        return model

    def function_body(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        opsets: Mapping[str, int],
        depth: int = 0,
    ) -> Graph:
        """The function as a graph, with the call's attributes put in for its references."""
        given = {attr.name: attr for attr in (*function.attribute_proto, *call.attribute)}
        body = onnx.GraphProto(name=text_of(function.name), node=function.node)
        body.input.extend(onnx.ValueInfoProto(name=text_of(name)) for name in function.input)
        body.output.extend(onnx.ValueInfoProto(name=text_of(name)) for name in function.output)
        body.value_info.extend(function.value_info)
        _bind_attributes(body, given)
        return self._graph(body, {**opsets, **opsets_of(function.opset_import)}, depth + 1)

    def _graph(self, proto: onnx.GraphProto, opsets: Mapping[str, int], depth: int) -> Graph:
        self._node_count += len(proto.node)
        if depth > MAX_NESTING:
            raise LoadError(f"bodies and functions are nested more than {MAX_NESTING} deep")
        if self._node_count > MAX_NODES:
            raise LoadError(f"it has more than {MAX_NODES} nodes, which is the limit")
        types, readers = {}, {}
        for tensor in proto.initializer:
            name = text_of(tensor.name)
            readers[name] = self._store.reader(tensor, f"the weight {name}")
            types[name] = ValueType(dtypes.BY_ONNX_CODE[tensor.data_type], tuple(tensor.dims))
        for sparse in proto.sparse_initializer:
            name = text_of(sparse.values.name)
            dense = self._store.sparse(sparse, name)
            readers[name], types[name] = dense.view, ValueType(dense.dtype, dense.shape)
        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.HasField("type") and info.name not in readers:
                types[text_of(info.name)] = value_type(info.type)
        inputs = [text_of(info.name) for info in proto.input]
        for name, count in Counter(inputs).items():
            if name and count > 1:
                raise LoadError(f"graph {text_of(proto.name)} has {count} inputs named {name}")
        graph = build_graph(
            text_of(proto.name),
            inputs,
            [text_of(info.name) for info in proto.output],
            [self._node(index, node, opsets, depth) for index, node in enumerate(proto.node)],
            LazyArrays(readers) if readers else {},
            types,
        )
        for name, info in zip(inputs, proto.input):
            if name in readers and (declared := value_type(info.type)).dtype is not None:
                graph.override_types[name] = declared
        place_fused_nodes(graph)
        return graph

    def _node(
        self, index: int, proto: onnx.NodeProto, opsets: Mapping[str, int], depth: int
    ) -> Node:
        domain = domain_of(proto.domain)
        inputs, outputs = tuple(map(text_of, proto.input)), tuple(map(text_of, proto.output))
        node = Node(index, text_of(proto.name), text_of(proto.op_type), inputs, outputs)
        node.parsed, node.origin = proto, origin_of(proto)
        node.domain, node.opset = domain, opsets.get(domain, 1)
        node.op_traits = find_traits(node.op)
        for attribute in proto.attribute:
            name = text_of(attribute.name)
            if attribute.type == AttributeProto.GRAPH:
                node.bodies[name] = self._graph(attribute.g, opsets, depth + 1)
                _drop_weight_inputs(node.bodies[name], node)
            else:
                node.attrs[name] = self._attribute(attribute, node)
        key = function_key(domain, proto.op_type, proto)
        if key in self._functions:
            node.bodies = {"body": self._instance(key, proto, opsets, depth)}
            node.definition = _CALL
        elif not domain and domain not in opsets:
            raise LoadError(f"{node.label} is a standard op, but the file names no opset for those")
        elif node.bodies and not _enters_bodies(node):
            # It runs in one piece, so the outer values that its bodies use become operands.
            captures = [name for body in node.bodies.values() for name in body.captures]
            node.inputs += tuple(dict.fromkeys(captures))
        return node

    def _instance(
        self, key: tuple[str, str, str], call: onnx.NodeProto, opsets: Mapping[str, int], depth: int
    ) -> Graph:
        """The graph of a called function. Calls with equal attributes share one."""
        if key in self._open_functions:
            raise LoadError(f"the function {key[1]} calls itself: a cycle, which ONNX forbids")
        signature = (*key, *(attribute.SerializeToString() for attribute in call.attribute))
        if signature not in self._instances:
            self._open_functions.append(key)
            function = self._functions[key]
            self._instances[signature] = self.function_body(function, call, opsets, depth)
            require_closed(self._instances[signature])
            self._open_functions.pop()
        return self._instances[signature]

    def _attribute(self, attribute: AttributeProto, node: Node) -> Any:
        match attribute.type:
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.INTS:
                return tuple(attribute.ints)
            case AttributeProto.FLOAT:
                return attribute.f
            case AttributeProto.FLOATS:
                return tuple(attribute.floats)
            case AttributeProto.STRING:
                return text_of(attribute.s)
            case AttributeProto.STRINGS:
                return tuple(map(text_of, attribute.strings))
            case AttributeProto.TYPE_PROTO:
                return value_type(attribute.tp)
        label = f"the attribute {attribute.name} of {node.label}"
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._store.reader(attribute.t, label)()
            case AttributeProto.TENSORS:
                return tuple(self._store.reader(tensor, label)() for tensor in attribute.tensors)
            case AttributeProto.GRAPHS | AttributeProto.SPARSE_TENSORS | AttributeProto.TYPE_PROTOS:
                return None  # No known op has these, so the node fails only when it is reached.
            case AttributeProto.SPARSE_TENSOR:
                return self._store.sparse(attribute.sparse_tensor, label)
        raise LoadError(f"{label} has no type")


def _drop_weight_inputs(body: Graph, node: Node) -> None:
    """Up to IR version 3, a body lists its initializers as inputs too. Its node gives none."""
    given = 0 if node.op == "If" else len(node.inputs)
    if len(body.inputs) > given:
        body.inputs = tuple(name for name in body.inputs if name not in body.constants)


def _infer_on_demand(model: Model) -> None:
    """Lets each body ask for the types of its outputs. Inference runs once, if one ever does."""

    @cache
    def inferred() -> dict[Graph, dict[str, ValueType]]:
        from ...shapes.bodies import infer_output_types

        return infer_output_types(model)

    for body in model.graphs[1:]:
        body.infer_outputs = lambda body=body: inferred().get(body, {})


def _enters_bodies(node: Node) -> bool:
    ours = own_definition(node)
    return ours is not None and isinstance(ours.run, Control)


def _bind_attributes(graph: onnx.GraphProto, given: Mapping[str, AttributeProto]) -> None:
    for node in graph.node:
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = text_of(name)
            elif reference:
                del node.attribute[position]
            elif attribute.type == AttributeProto.GRAPH:
                _bind_attributes(attribute.g, given)
