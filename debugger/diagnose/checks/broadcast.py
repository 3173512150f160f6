"""`broadcast`: a column [N, 1] must not meet a row [N] by mistake, which pairs each with each."""

import math
from collections.abc import Iterator
from itertools import permutations

from ....engine.ir.graph import Node
from ....engine.values import format_shape
from ...results.judgement import Judgement
from .evidence.case import Case, forward_outputs, named
from .evidence.flow import downstream, upstream
from .evidence.survey import Shape


def check(case: Case) -> Judgement:
    verdict, met, behind = Judgement(checked=("broadcasts",)), set(), set()
    for node, column, row in _meetings(case):
        is_new = behind.isdisjoint(node.inputs) and (column, row) not in met
        if is_new and not _is_meant(case, node, column, row):
            verdict += _judge(case, node, column, row)
            met.add((column, row))
            behind |= downstream(case.model, node.outputs)
    return verdict


def _meetings(case: Case) -> Iterator[tuple[Node, str, str]]:
    shapes, data = case.survey.shapes, downstream(case.model, case.inputs)
    for node in case.survey.ran:
        if node.origin.gradient_of or node.traits.product or node.traits.moves or node.bodies:
            continue
        if case.used.isdisjoint(node.outputs) and node.graph is case.model.graph:
            continue
        operands = [_before_stretching(case, node, name) for name in node.inputs if name in shapes]
        for column, row in permutations([name for name in operands if name in data][:3], 2):
            pairs = _all_pairs(shapes[column], shapes[row])
            if pairs and node.outputs and shapes.get(node.outputs[0]) in (pairs, ()):
                yield node, column, row


def _all_pairs(column: Shape, row: Shape) -> Shape | None:
    """The shape that they broadcast to, if they hold as many elements but are not aligned."""
    if len(column) != len(row) + 1 or math.prod(row) < 2:
        return None
    if len(row) == 1 and column == (*row, 1):
        return row * 2
    # As for a picture, [N, 1, H, W] and [N, H, W].
    return (row[0], *row) if column == (row[0], 1, *row[1:]) and row[0] > 1 else None


def _before_stretching(case: Case, reader: Node, name: str) -> str:
    """An exporter spells a broadcast out, as a node that repeats its operand."""
    shapes = case.survey.shapes
    for node in reader.graph.producers.get(name, ())[:1]:
        source = node.inputs[0] if node.traits.moves == "first" and not node.traits.indices else ""
        if source in shapes and math.prod(shapes[source]) < math.prod(shapes[name]):
            return source
    return name


def _before_moving(reader: Node, name: str) -> str:
    graph = reader.graph
    while graph.in_order and (makers := graph.producers.get(name)):
        if not (makers[0].traits.passes_all_on and makers[0].traits.moves == "first"):
            break
        name = makers[0].inputs[0]
    return name


def _is_meant(case: Case, node: Node, column: str, row: str) -> bool:
    shapes, source = case.survey.shapes, _before_moving(node, column)
    if source == _before_moving(node, row):  # As in x[:, None] - x.
        return True
    weights = [name for name in case.model.graph.constants if len(shapes.get(name, ())) > 1]
    learned = downstream(case.model, weights)
    if len(shapes.get(source, ())) == len(shapes[row]) and (column in learned) == (row in learned):
        return True  # It was made a column for this, and is no prediction that meets its target.
    # In |a|² + |b|² - 2 a b, the pairs go on to meet a product's.
    pairs, own = shapes.get(node.outputs[0]), downstream(case.model, node.outputs)
    products = (n for n in case.survey.ran if n.traits.product and not n.origin.gradient_of)
    made = (n.outputs[0] for n in products if learned.issuperset(n.inputs[:2]))
    others = downstream(case.model, [name for name in made if shapes.get(name) == pairs])
    return any(shapes.get(name) == pairs for name in own & others - {node.outputs[0]})


def _judge(case: Case, node: Node, column: str, row: str) -> Judgement:
    shapes, graph = case.survey.shapes, case.model.graph
    count, outputs = shapes[row][0], forward_outputs(case.model)
    losses = [name for name in outputs if math.prod(shapes.get(name, (0,))) == 1]
    is_loss = not upstream(graph, losses).isdisjoint(node.outputs)
    message = (
        f"In {named(node)}, {column} {format_shape(shapes[column])} meets {row} "
        f"{format_shape(shapes[row])}, which makes {count} x {count} pairs of rows and not {count}"
    )
    message += ", and they are all reduced to one number" * is_loss
    axis = -1 if len(shapes[row]) == 1 else 1
    cure = f"give both one shape: squeeze({axis}) the first, or unsqueeze({axis}) the second"
    finding = case.finding("broadcast", "Each row meets each other row", message, node, cure)
    is_kept = any(shapes.get(name, ())[:2] == (count, count) for name in outputs)
    if is_loss or (not is_kept and case.has_backward_pass):
        case.explained.update(n for n in graph.nodes if n is node or node.outputs[0] in n.inputs)
        return Judgement((finding,))
    return Judgement(notes=(finding,))
