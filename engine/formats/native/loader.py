"""Builds a model from a graph file. Each error says which node and which field it is about."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ...errors import LoadError, did_you_mean
from ...execution.custom import custom_names, find_custom
from ...ir.graph import MAX_NESTING, MAX_NODES, Format, Graph, Model, Node
from ...ir.scheduling import build_graph, require_closed
from ...shapes.constraints import validate
from ...storage.files import read_text
from . import rules
from .attributes import Attribute
from .control_flow import named_values
from .declarations import Declarations
from .definitions import definition_of
from .rules import Nesting, counted
from .schema import BODIES
from .table import NATIVE_OPS, PARAMETER_FIELDS, NativeOp
from .validation import Checker, inside, parse
from .weights import Weights

Fields: TypeAlias = dict[str, Any]


def read_model(path: Path, format: Format) -> Model:
    try:
        return _Loader(path).model(parse(read_text(path)), format)
    except RecursionError:
        raise LoadError(
            f"it is nested too deeply; bodies and lists may each go {MAX_NESTING} deep"
        ) from None


class _Loader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._checker = Checker()
        self._weights = Weights(path.parent)
        self._node_count = 0

    def model(self, file: Fields, format: Format) -> Model:
        self._checker.check("file", file)
        declared = Declarations()
        for name in self._values(file, "inputs", declared):
            declared.add_input(name)
        for position, parameter in enumerate(file.get("parameters") or ()):
            with inside(_place("parameter", position, parameter)):
                self._checker.check("parameter", parameter)
                fields = _converted(PARAMETER_FIELDS, parameter)
                self._add_parameter(parameter["name"], fields, declared)
        nodes = self._nodes(file["nodes"], declared, Nesting({"return": len(file["outputs"])}))
        outputs = self._values(file, "outputs", declared)
        declared.default_input_dtypes()
        graph = _graph(file.get("name") or self._path.stem, declared, nodes, outputs)
        require_closed(graph)
        constraints = tuple(file.get("constraints") or ())
        for position, constraint in enumerate(constraints):
            with inside(f"constraints[{position}]"):
                validate(constraint, condition=True)
        files = (self._path, *self._weights.files)
        return Model(graph, format, files, constraints, file.get("description") or "")

    def _values(self, owner: Fields, key: str, declared: Declarations) -> tuple[str, ...]:
        """The names in a list of inputs or outputs. Their types go to `declared`."""
        names = []
        for position, value in enumerate(owner.get(key) or ()):
            if not (value and isinstance(value, str)):
                with inside(_place(key.removesuffix("s"), position, value)):
                    self._checker.check("value", value)
                    declared.add_type(value["name"], value)
            names.append(value if isinstance(value, str) else value["name"])
        return tuple(names)

    def _add_parameter(self, name: str, fields: Fields, declared: Declarations) -> None:
        declared.add_parameter(name, self._weights.parameter(name, fields), fields["trainable"])

    def _nodes(self, listed: Sequence[Any], declared: Declarations, scope: Nesting) -> list[Node]:
        self._node_count += len(listed)
        if self._node_count > MAX_NODES:
            raise LoadError(f"it has more than {MAX_NODES} nodes, which is the limit")
        nodes = []
        for position, written in enumerate(listed):
            try:
                nodes.append(self._node(position, written, declared, scope))
            except LoadError as error:
                raise LoadError(f"{_place('node', position, written)}: {error}") from None
        return nodes

    def _node(self, position: int, written: Fields, declared: Declarations, scope: Nesting) -> Node:
        self._checker.check("node_fields", written)
        inputs = tuple([name or "" for name in written.get("inputs") or ()])
        outputs = self._values(written, "outputs", declared)
        attrs = written.get("attrs") or {}
        node = Node(position, written.get("name") or "", written["op"], inputs, outputs, attrs)
        op = NATIVE_OPS.get(node.op.lower())
        if op is None:
            node.definition = find_custom(node.op)
            if node.definition is None:
                hint = did_you_mean(node.op, [*NATIVE_OPS, *custom_names()])
                advice = " A custom" if hint else "; a custom"
                raise LoadError(f"unknown op {node.op}{hint}{advice} op needs --ops FILE.py")
        for key in BODIES:
            if key in written and (op is None or key not in op.bodies):
                hint = "; it goes in attrs" if op and key in op.attributes else ""
                raise LoadError(f"the op has no body called {key}{hint}")
        if op is not None:
            self._apply(op, node, written, declared, scope)
        return node

    def _apply(
        self, op: NativeOp, node: Node, written: Fields, declared: Declarations, scope: Nesting
    ) -> None:
        """Checks a node against its op, and gives it its attributes, definition and bodies."""
        if op.name == "constant":
            node.attrs = _tensor_unpacked(node.attrs)
        self._checker.check_attributes(op.name, node.attrs)
        given = [key for key, value in node.attrs.items() if value is not None]
        node.op, node.attrs = op.name, _converted(op.attributes, node.attrs)
        node.definition = definition_of(node)
        rules.check_arity(op, node)
        rules.check_agreement(node, given)
        if op.name == "constant":
            node.attrs = {"value": self._weights.constant(node.attrs)}
        elif op.name in ("input", "parameter"):
            self._source(node, declared, scope)
        elif rules.is_exit(node):
            scope.check_exit(node)
        for key in op.bodies:
            if key in written:
                with inside(key):
                    node.bodies[key] = self._body(node, key, written[key], scope.within(node, key))
            elif key in rules.required_bodies(node):
                raise LoadError(f"the field {key} is missing")
        node.inputs += tuple(named_values(node))

    def _source(self, node: Node, declared: Declarations, scope: Nesting) -> None:
        """Declares an `input` or `parameter` node's value.

        The node then only reads it, and writes it again only if it gives it another name.
        """
        fields = node.attrs
        name = next(filter(None, (*node.inputs, fields["name"], *node.outputs)))
        if node.op == "input":
            if name not in declared and not scope.depth and not any(node.inputs):
                declared.add_input(name)
        elif any(fields[key] is not None for key in fields.keys() - {"name", "dtype", "shape"}):
            self._add_parameter(name, fields, declared)
        declared.add_type(name, fields)
        node.attrs, node.inputs = {}, (name,)
        if node.outputs == node.inputs:
            node.outputs = ()

    def _body(self, node: Node, key: str, written: Fields, scope: Nesting) -> Graph:
        if scope.depth > MAX_NESTING:
            raise LoadError(f"bodies are nested more than {MAX_NESTING} deep, which is the limit")
        self._checker.check("body", written)
        declared, arguments = Declarations(), () if node.op == "if" else node.inputs
        inputs = self._values(written, "inputs", declared) if "inputs" in written else arguments
        if len(inputs) != len(arguments):
            raise LoadError(
                f"inputs: it is given {counted(len(arguments), 'value')}, not {len(inputs)}"
            )
        for name in (node.attrs["index"], *inputs) if node.op == "for" else inputs:
            declared.add_input(name)
        nodes = self._nodes(written["nodes"], declared, scope)
        outputs = self._body_outputs(node, key, written, declared, nodes)
        body = _graph(f"{node.name or node.op}.{key}", declared, nodes, outputs)
        if "outputs" not in written:
            for name in outputs:
                if not body.defines(name):
                    raise LoadError(f"it lists no outputs, and none of its nodes gives {name}")
        if node.attrs.get("kind") == "parallel":
            rules.check_independent(body)
        return body

    def _body_outputs(
        self, node: Node, key: str, written: Fields, declared: Declarations, nodes: list[Node]
    ) -> tuple[str, ...]:
        if "outputs" not in written:
            if key == "condition":
                raise LoadError("the field outputs is missing")
            return () if rules.always_exits(nodes) else node.outputs
        outputs = self._values(written, "outputs", declared)
        wanted = 1 if key == "condition" else len(node.outputs)
        if len(outputs) != wanted and not rules.always_exits(nodes):
            raise LoadError(f"outputs: it must give {counted(wanted, 'value')}, not {len(outputs)}")
        return outputs


def _graph(name: str, declared: Declarations, nodes: list[Node], outputs: Sequence[str]) -> Graph:
    inputs = tuple(declared.inputs)
    graph = build_graph(name, inputs, outputs, nodes, declared.constants, declared.types)
    rules.check_order(graph, nodes)
    return graph


def _tensor_unpacked(attrs: Fields) -> Fields:
    """Unpacks a constant's value that is written as an object with data, dtype and shape."""
    tensor = attrs.get("value")
    if len(attrs) > 1 or not isinstance(tensor, dict) or "data" not in tensor:
        return attrs
    return {"value" if key == "data" else key: field for key, field in tensor.items()}


def _converted(attributes: Mapping[str, Attribute], written: Fields) -> Fields:
    converted = {}
    for key, attribute in attributes.items():
        if written.get(key) is None:
            converted[key] = attribute.default
        else:
            with inside(key, " "):
                converted[key] = attribute.convert(written[key])
    return converted


def _place(noun: str, position: int, written: Any) -> str:
    """Names a part of the file for an error: `node fc (linear)`, or failing that `nodes[3]`."""
    fields = written if isinstance(written, dict) else {}
    name, op = (fields[key] if isinstance(fields.get(key), str) else "" for key in ("name", "op"))
    return (f"{noun} {name}" if name else f"{noun}s[{position}]") + (f" ({op})" if op else "")
