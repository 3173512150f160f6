"""Turns the subgraphs of a .tflite file into graphs, operator for operator."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema

from ...errors import LoadError, did_you_mean
from ...ir.definition import Definition
from ...ir.graph import MAX_NESTING, Format, Graph, Model, Node
from ...ir.origin import NodeOrigin
from ...ir.scheduling import build_graph, require_closed
from .control import CONTROLS, MAX_ITERATIONS
from .modules import module_of
from .ops.registry import find_definition
from .options import attributes_of, op_of
from .reading import File, damage_explained, integers, read_file, text_of
from .tensors import Weights, is_stored, type_of, unique_names
from .variables import connect_variables

_LONGEST_NAME = 60
_NUMBERED = re.compile(r"(args|output)_(\d+)")  # litert-torch's names for what has none.


class Operator(NamedTuple):
    subgraph: int
    number: int  # In its subgraph, as LiteRT's messages give it.
    table: Any  # The schema's OperatorT.


def import_model(path: Path, wanted: str, format: Format) -> Model:
    """Opens the signature of that name or, given none, the default one."""
    file = read_file(path)
    with damage_explained("it is damaged: its tables point to entries that it lacks"):
        signatures = {text_of(s.signatureKey): s for s in file.tree.signatureDefs or ()}
        key = _chosen(signatures, wanted)
        signature: Any = signatures.get(key) or schema.SignatureDefT()
        graph = _Importer(file).graph(signature.subgraphIndex, ())
        names = file.names[signature.subgraphIndex]
        inputs, outputs = (
            {text_of(port.name): names[port.tensorIndex] for port in ports or ()}
            for ports in (signature.inputs, signature.outputs)
        )
    graph.inputs, graph.outputs = _ordered(graph.inputs, inputs), _ordered(graph.outputs, outputs)
    for name in graph.inputs:
        if len(shape := graph.types[name].shape or ()) > 1 and shape[0] is None:
            graph.types[name] = replace(graph.types[name], shape=("batch", *shape[1:]))
    notes = []
    if len(signatures) > 1 and not wanted:
        others = [name for name in signatures if name != key]
        notes.append(
            f"this is the signature {key}; the file also has {', '.join(others)}, "
            f"which opens as {path.name}:{others[0]}"
        )
    if _keeps_state(file):
        notes.append("the model keeps a state from run to run; this run is like LiteRT's first")
    aliases = {alias: name for alias, name in (outputs | inputs).items() if alias not in names}
    description = text_of(file.tree.description)
    model = Model(graph, format, (path,), (), description, parsed=file, notes=notes)
    model.aliases, model.short_names = aliases, _short_names(model.nodes)
    return model


def _keeps_state(file: File) -> bool:
    tables = (file.tree.subgraphs[index].tensors or () for index in file.names)
    return any(x.isVariable or x.type == schema.TensorType.RESOURCE for xs in tables for x in xs)


def _short_names(nodes: Sequence[Node]) -> dict[str, str]:
    """A result goes by its node, and a weight by the first node that reads it."""
    short = {}
    for node in nodes:
        for at, name in enumerate(node.outputs):
            short.setdefault(name, f"{node.name}.out{at}" if at else node.name)
    for node in nodes:
        for at, name in enumerate(node.inputs):
            short.setdefault(name, f"{node.name}.in{at}")
    return {name: x for name, x in short.items() if len(name) > _LONGEST_NAME or ";" in name}


def _chosen(signatures: dict[str, Any], wanted: str) -> str:
    if wanted and wanted not in signatures:
        have = f"only {', '.join(signatures)}" if signatures else "nor any other"
        raise LoadError(f"it has no signature {wanted}, {have}{did_you_mean(wanted, signatures)}")
    default = "serving_default" if "serving_default" in signatures else next(iter(signatures), "")
    return wanted or default


def _ordered(ports: Sequence[str], aliases: dict[str, str]) -> tuple[str, ...]:
    """In the order of the source's arguments or results, where the signature numbers them."""
    found = {name: _NUMBERED.fullmatch(alias) for alias, name in aliases.items()}
    numbers = {name: int(match[2]) for name, match in found.items() if match}
    return tuple(sorted(ports, key=lambda name: numbers.get(name, len(ports))))


class _Importer:
    def __init__(self, file: File) -> None:
        self._file = file
        self._graphs: dict[int, Graph] = {}
        self._initialisers: set[int] = set()  # The subgraphs that CALL_ONCE runs.

    def graph(self, index: int, callers: tuple[int, ...]) -> Graph:
        if index in callers or len(callers) > MAX_NESTING:
            raise LoadError(f"subgraph {index} calls itself, or lies over {MAX_NESTING} calls deep")
        if index not in self._graphs:
            self._graphs[index] = graph = self._build(index, (*callers, index))
            self._file.subgraph_of[graph] = index
            require_closed(graph)
        return self._graphs[index]

    def _build(self, index: int, path: tuple[int, ...]) -> Graph:
        file, subgraph = self._file, self._file.tree.subgraphs[index]
        tensors = subgraph.tensors or []
        file.names[index] = names = unique_names(tensors)
        title = text_of(subgraph.name) or f"subgraph_{index}"

        def named(numbers: Any) -> tuple[str, ...]:
            return tuple(names[number] if number >= 0 else "" for number in integers(numbers))

        prefix = f"{title}." if len(path) > 1 else ""
        nodes = []
        for number, table in enumerate(subgraph.operators or ()):
            op, ports = op_of(file, table), (named(table.inputs), named(table.outputs))
            node = Node(number, f"{prefix}{op}_{number}", op, *ports, attributes_of(file, table))
            node.parsed = Operator(index, number, table)
            nodes.append(node)
        inputs, outputs = named(subgraph.inputs), named(subgraph.outputs)
        made = {*inputs, *(name for node in nodes for name in node.outputs)}
        used = {*made, *outputs, *(name for node in nodes for name in node.inputs)}
        tables = {name: tensor for name, tensor in zip(names, tensors) if name in used}
        types = {name: type_of(file, tensor, tensors) for name, tensor in tables.items()}
        stored = {
            name: tensor
            for name, tensor in tables.items()
            if name not in made and (is_stored(file, tensor) or 0 in integers(tensor.shape))
        }
        for node in nodes:
            weights = [name for name in node.inputs if name in stored]
            node.origin = NodeOrigin(module_of(node.op, "".join(node.outputs[:1]), weights))
            node.definition = self._control(node, path)
        held = connect_variables(nodes, types)
        for node in nodes:
            node.definition = node.definition or find_definition(node, types)
            if node.definition is None:  # A converter does not know the shapes of a custom op.
                types |= {y: replace(types[y], shape=types[y].shape or None) for y in node.outputs}
        if index in self._initialisers:
            outputs = tuple(held.values())
        return build_graph(title, inputs, outputs, nodes, Weights(file, stored), types)

    def _control(self, node: Node, path: tuple[int, ...]) -> Definition | None:
        if node.op not in CONTROLS:
            return None
        control, bodies = CONTROLS[node.op]
        if node.op == "CALL_ONCE":
            self._initialisers.add(node.attrs[bodies["body"]])
        node.bodies = {role: self.graph(node.attrs.pop(key), path) for role, key in bodies.items()}
        if "condition" in bodies:
            node.attrs["max_iterations"] = MAX_ITERATIONS
        return Definition(control)
