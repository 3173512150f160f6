"""Writes a graph as a diagram, in Graphviz's DOT or in Mermaid. Every name stays text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Graph, Model, Node
from ...engine.records import record
from ...engine.storage.outputs import file_kind, starts_with
from ..results.printable import printable
from ..results.structure import Exported
from ..run import Run
from ..target import FilePath
from .listing import declared_type

_LONGEST_LABEL = 200
_CURRENT_COLOUR = "#ffd75f"
_DOT_START = """digraph model {
  node [shape=box, style=rounded, fontname="Helvetica", fontsize=11];"""
_MERMAID_START = f"flowchart TD\n  classDef current fill:{_CURRENT_COLOUR},color:#000"
_DIAGRAM = file_kind("a diagram from `export`", starts_with(_DOT_START, _MERMAID_START))


@record
class Box:
    key: str
    label: tuple[str, ...]  # Its lines.
    is_tensor: bool = False
    is_current: bool = False


@record
class Arrow:
    start: str
    end: str
    label: str = ""
    enters_body: bool = False


@dataclass(slots=True)
class Diagram:
    main: Graph
    boxes: dict[Graph, dict[str, Box]] = field(default_factory=dict)
    arrows: list[Arrow] = field(default_factory=list)


def diagram(model: Model, nodes: Sequence[Node], current: Node | None) -> Diagram:
    """The nodes, and as boxes of their own the tensors that enter or leave them."""
    drawn, chosen = Diagram(model.graph), set(nodes)
    outer = {body: node.graph for node in reversed(model.nodes) for body in node.bodies.values()}
    tensor_keys: dict[tuple[Graph, str], str] = {}

    def add(graph: Graph, box: Box) -> str:
        drawn.boxes.setdefault(graph, {})[box.key] = box
        return box.key

    def tensor(graph: Graph, name: str) -> str:
        key = tensor_keys.setdefault((graph, name), f"t{len(tensor_keys)}")
        return add(graph, Box(key, (name, declared_type(graph, name) or ""), is_tensor=True))

    for node in nodes:
        label = node.label, node.origin.text or node.qualified_op
        key = add(node.graph, Box(_key(node), label, is_current=node is current))
        for name in dict.fromkeys(filter(None, node.inputs)):
            graph = node.graph
            if name in graph.literals:  # The instruction's own text shows it.
                continue
            while name in graph.captures and graph in outer:
                graph = outer[graph]
            writers = [writer for writer in graph.producers.get(name, ()) if writer in chosen]
            arrows = [Arrow(_key(writer), key, name) for writer in writers]
            drawn.arrows += arrows or [Arrow(tensor(graph, name), key)]
        for name in filter(None, node.outputs):
            readers = node.graph.consumers.get(name, ())
            if name in node.graph.outputs or not chosen.issuperset(readers):
                drawn.arrows.append(Arrow(key, tensor(node.graph, name)))
        for role, body in node.bodies.items():
            if body.nodes and body.nodes[0] in chosen:
                drawn.arrows.append(Arrow(key, _key(body.nodes[0]), role, enters_body=True))
    return drawn


def _key(node: Node) -> str:
    return f"n{node.index}"


def _shortened(lines: Sequence[str]) -> list[str]:
    return [
        printable(text if len(text) <= _LONGEST_LABEL else f"…{text[-_LONGEST_LABEL:]}")
        for text in lines
        if text
    ]


def _dot_text(*lines: str) -> str:
    # Graphviz reads entities such as &lt; even in a plain string.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(text.translate(escapes) for text in _shortened(lines)) + '"'


def dot(drawn: Diagram) -> Iterator[str]:
    yield _DOT_START
    yield '  edge [fontname="Helvetica", fontsize=9];'
    for number, (graph, boxes) in enumerate(drawn.boxes.items()):
        is_body = graph is not drawn.main
        if is_body:
            yield f"  subgraph cluster_{number} {{"
            yield f"    label={_dot_text(graph.name)};"
        for box in boxes.values():
            look = ", shape=plaintext" * box.is_tensor
            look += f', style="rounded,filled", fillcolor="{_CURRENT_COLOUR}"' * box.is_current
            yield f"{'  ' * is_body}  {box.key} [label={_dot_text(*box.label)}{look}];"
        if is_body:
            yield "  }"
    for arrow in drawn.arrows:
        look = ", style=dashed" * arrow.enters_body
        yield f"  {arrow.start} -> {arrow.end} [label={_dot_text(arrow.label)}{look}];"
    yield "}"


def _mermaid_text(*lines: str) -> str:
    """Mermaid reads HTML and Markdown in labels, so all but the plainest text goes by number."""
    unsafe = re.compile(r"[^\w ,./]|(?<![^\W_])_|_(?![^\W_])")
    safe = (unsafe.sub(lambda match: f"#{ord(match[0])};", text) for text in _shortened(lines))
    return '"' + ("<br>".join(safe) or " ") + '"'


def mermaid(drawn: Diagram) -> Iterator[str]:
    yield _MERMAID_START
    for number, (graph, boxes) in enumerate(drawn.boxes.items()):
        is_body = graph is not drawn.main
        if is_body:
            yield f"  subgraph g{number} [{_mermaid_text(graph.name)}]"
        for box in boxes.values():
            text = _mermaid_text(*box.label)
            shape = f"([{text}])" if box.is_tensor else f"[{text}]"
            yield f"{'  ' * is_body}  {box.key}{shape}{':::current' * box.is_current}"
        if is_body:
            yield "  end"
    for arrow in drawn.arrows:
        label = f"|{_mermaid_text(arrow.label)}|" if arrow.label else ""
        yield f"  {arrow.start} {'-.->' if arrow.enters_body else '-->'}{label} {arrow.end}"


WRITERS: dict[str, Callable[[Diagram], Iterator[str]]] = {
    ".dot": dot,
    ".gv": dot,
    ".mmd": mermaid,
}


def export(run: Run, file: FilePath, module: str) -> Exported:
    output = run.output(file, _DIAGRAM)
    path = output.path
    writer = WRITERS.get(path.suffix.lower())
    if writer is None:
        raise GraphdbgError(f"{path}: the name must end in .dot or .gv, or in .mmd for Mermaid")
    nodes = run.target.locations.find(f"* in {module}") if module else run.model.nodes
    lines = writer(diagram(run.model, nodes, run.now.node))
    output.write_text("".join(f"{text}\n" for text in lines))
    return Exported(str(path), len(nodes))
