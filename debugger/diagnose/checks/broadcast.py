"""`broadcast`: a column [N, 1] must not meet a row [N] by mistake, which pairs each with each."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np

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
        for column, row in permutations(operands[:3], 2):
            pairs = {column, row} & data and _all_pairs(shapes[column], shapes[row])
            if pairs and node.outputs and shapes.get(node.outputs[0]) in (pairs, ()):
                yield node, column, row


def _all_pairs(column: Shape, row: Shape) -> Shape | None:
    """The shape that they broadcast to, if they hold as many elements but are not aligned."""
    if len(column) <= len(row) or math.prod(column) != math.prod(row):
        return None
    try:
        shape = np.broadcast_shapes(column, row)
    except ValueError:
        return None
    return shape if math.prod(shape) > math.prod(row) else None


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
    is_made = len(shapes.get(source, ())) == len(shapes[row])
    if is_made and (len(shapes[row]) > 1 or (column in learned) == (row in learned)):
        return True  # It was made a column for this, and is no prediction that meets its target.
    # In |a|² + |b|² - 2 a b, the pairs go on to meet a product's.
    pairs, own = shapes.get(node.outputs[0]), downstream(case.model, node.outputs)
    products = (n for n in case.survey.ran if n.traits.product and not n.origin.gradient_of)
    made = (n.outputs[0] for n in products if learned.issuperset(n.inputs[:2]))
    others = downstream(case.model, [name for name in made if shapes.get(name) == pairs])
    return any(shapes.get(name) == pairs for name in own & others - {node.outputs[0]})


def _judge(case: Case, node: Node, column: str, row: str) -> Judgement:
    shapes, graph = case.survey.shapes, case.model.graph
    count, outputs = next(size for size in shapes[row] if size > 1), forward_outputs(case.model)
    losses = [name for name in outputs if math.prod(shapes.get(name, (0,))) == 1]
    is_loss = not upstream(graph, losses).isdisjoint(node.outputs)
    message = (
        f"In {named(node)}, {column} {format_shape(shapes[column])} meets {row} "
        f"{format_shape(shapes[row])}, which makes {count} x {count} pairs of rows and not {count}"
    )
    message += ", and they are all reduced to one number" * is_loss
    cure = (
        f"give both one shape: squeeze {column} to {format_shape(shapes[row])}, or unsqueeze {row}"
    )
    finding = case.finding(
        "broadcast", "A broadcast pairs every row with every other", message, node, cure
    )
    is_kept = any(shapes.get(name, ())[:2] == (count, count) for name in outputs)
    if is_loss or (not is_kept and case.has_backward_pass):
        case.explained.update(n for n in graph.nodes if n is node or node.outputs[0] in n.inputs)
        return Judgement((finding,))
    return Judgement(notes=(finding,))
