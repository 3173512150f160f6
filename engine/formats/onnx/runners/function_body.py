"""Runs an op through the function body that the ONNX standard gives for it.

The body is inlined: its nodes' instructions become the instructions of the one node.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from ....errors import LoadError, OpError
from ....execution.runners import Operands, Prepared, Runner, Unsupported, call
from ....ir.control import Control, Enter
from ....ir.definition import Definition
from ....ir.graph import Graph, Model, Node
from ....tracing.tensor import Tensor
from ....values import Value
from ..importer import Importer, opsets_of
from ..weights import WeightStore
from .single_node import schema_of, signature, single_node_model, types_of

# A loop whose shapes grow would otherwise keep a body for every iteration.
_KEPT_BODIES = 8


class FunctionBodyRunner(Runner):
    def __init__(self, node: Node, model: Model, define: Callable[[Node], Definition]) -> None:
        super().__init__(node)
        self._model, self._define = model, define
        self._bodies: dict[Any, _InlineBody] = {}

    def check(self) -> None:
        schema = schema_of(self.node)
        if schema is None or not _body_versions(schema):
            raise Unsupported

    def prepare(self, values: Sequence[Value]) -> Prepared:
        types = types_of(self.node, values)
        key = signature(types)
        if key not in self._bodies:
            if len(self._bodies) == _KEPT_BODIES:
                self._bodies.clear()
            self._bodies[key] = _InlineBody(self._graph(types), self._define)
        body, count = self._bodies[key], len(self.node.parsed.input)
        captures = self.node.inputs[count:]
        return lambda operands: body.run(operands[:count], dict(zip(captures, operands[count:])))

    def _graph(self, types: Mapping[str, onnx.TypeProto]) -> Graph:
        proto = single_node_model(self._model, self.node, types)
        caller = proto.graph.node[0]
        _require_operands(self.node, caller)
        try:
            function = _function(self.node, caller, types)
            importer = Importer(proto, WeightStore(None))
            return importer.function_body(function, caller, opsets_of(proto.opset_import))
        except (LoadError, RuntimeError, ValueError, IndexError) as error:
            raise Unsupported(f"Its function body cannot be built: {error}") from None


def _require_operands(node: Node, caller: onnx.NodeProto) -> None:
    """Checks the node's inputs first, so that the error is not about some node deep in the body."""
    schema: Any = schema_of(node)
    for position, formal in enumerate(schema.inputs[: schema.min_input]):
        is_given = any(caller.input[position : position + 1])
        if not is_given and formal.option != schema.FormalParameterOption.Optional:
            raise OpError(f"input {position} ({formal.name}) is required")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in node.attrs and name not in node.bodies:
            raise OpError(f"the attribute {name} is required")


def _body_versions(schema: Any) -> list[int]:
    return sorted(
        {*schema.function_opset_versions, *schema.context_dependent_function_opset_versions}
    )


def _function(
    node: Node, caller: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]
) -> onnx.FunctionProto:
    schema: Any = schema_of(node)
    versions = _body_versions(schema)
    version = max((since for since in versions if since <= node.opset), default=versions[0])
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in caller.input]
        build = schema.get_context_dependent_function_with_opset_version
        data = build(version, caller.SerializeToString(), given)
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise ValueError("the standard gives none for these inputs and attributes")
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


class _InlineBody:
    def __init__(self, graph: Graph, define: Callable[[Node], Definition]) -> None:
        self._graph = graph
        self._definitions = {node: define(node) for node in Model(graph).nodes}
        for node, definition in self._definitions.items():
            if definition.runs_on == "nothing":
                raise Unsupported(f"Its function body needs {node.qualified_op}")

    def run(self, operands: Operands, captured: Mapping[str, Tensor | None]) -> Operands:
        return self._run_graph(self._graph, operands, ChainMap(dict(captured)))

    def _run_graph(
        self, graph: Graph, arguments: Operands, outer: ChainMap[str, Tensor | None]
    ) -> Operands:
        scope = outer.new_child({name: Tensor(value) for name, value in graph.constants.items()})
        scope.update(zip(graph.inputs, [*arguments, *[None] * len(graph.inputs)]))
        for node in graph.nodes:
            definition = self._definitions[node]
            operands = [scope[name] if name else None for name in node.inputs]
            if isinstance(definition.run, Control):
                results = self._drive(definition.run, node, operands, scope)
            else:
                results = call(definition, node, operands)
            scope.update(zip(node.outputs, results))
            for name in node.frees:
                scope.pop(name, None)
        return [scope[name] for name in graph.outputs]

    def _drive(
        self, control: Control, node: Node, operands: Operands, scope: ChainMap[str, Tensor | None]
    ) -> Operands:
        """Runs a node with bodies to its end, inside the function body.

        A control works on plain values, so those that it only passes on are given their slots back.
        """
        sources: dict[int, Tensor] = {}

        def unwrapped(tensors: Operands) -> tuple[Value, ...]:
            sources.update((id(x.value), x) for x in tensors if x is not None)
            return tuple(None if x is None else x.read() for x in tensors)

        def wrapped(values: Sequence[Value]) -> Operands:
            return [None if x is None else sources.get(id(x), Tensor(x)) for x in values]

        outcome = control.start(node, unwrapped(operands))
        while isinstance(outcome, Enter):
            arguments = wrapped(outcome.arguments)
            sources.clear()
            results = self._run_graph(outcome.graph, arguments, scope)
            outcome = control.resume(node, outcome.state, unwrapped(results), None)
        if not isinstance(outcome, tuple):
            raise OpError(f"{node.op} cannot jump out of a function body")
        return wrapped(outcome)
