"""A model of one node, under names that make equal nodes give equal models."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import defs

from ....ir.graph import Model, Node
from ....tracing.tensor import Tensor
from ....values import Value
from ..exporter import model_of_graph, type_proto


def schema_of(node: Node) -> defs.OpSchema | None:
    """The standard's definition of the node's op, at the node's opset."""
    try:
        return defs.get_schema(node.op, node.opset, node.domain)
    except (defs.SchemaError, TypeError):
        return None


def input_names(node: Node) -> list[str]:
    """The inputs' names in the model: `$in0` and so on.

    A value that a body captures keeps the name by which it is used there.
    """
    count = len(node.parsed.input)
    return [*(f"$in{position}" for position in range(count)), *node.inputs[count:]]


def feeds_of(node: Node, values: Sequence[Value]) -> dict[str, Value]:
    """The values to feed to the model, by name. An empty optional counts as omitted."""
    return {name: value for name, value in zip(input_names(node), values) if value is not None}


def types_of(
    node: Node, values: Sequence[Value], *, sized: bool = True
) -> dict[str, onnx.TypeProto]:
    declared = dict(zip(input_names(node), map(node.graph.types.get, node.inputs)))
    feeds = feeds_of(node, values).items()
    return {name: type_proto(value, declared[name], sized=sized) for name, value in feeds}


def signature(types: Mapping[str, onnx.TypeProto]) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, proto.SerializeToString()) for name, proto in types.items())


def single_node_model(
    model: Model, node: Node, types: Mapping[str, onnx.TypeProto]
) -> onnx.ModelProto:
    """A model of the node, with the inputs in `types` and the outputs that it does not omit."""
    graph = onnx.GraphProto(name="node")
    inputs = input_names(node)[: len(node.parsed.input)]
    outputs = [name and f"$out{position}" for position, name in enumerate(node.outputs)]
    graph.node.add(
        op_type=node.op,
        domain=node.domain,
        input=[name if name in types else "" for name in inputs],
        output=outputs,
        attribute=node.parsed.attribute,
    )
    graph.input.extend(onnx.helper.make_value_info(*pair) for pair in types.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    return model_of_graph(model, graph, {node.domain: node.opset})


def by_position(node: Node, results: Sequence[Tensor]) -> list[Tensor | None]:
    """The results of a single-node model, with None where the node omits an output."""
    remaining = iter(results)
    return [next(remaining) if name else None for name in node.outputs]
