"""Holds inferred shapes against real ones. Python itself evaluates the formulas."""

from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.shapes import infer_shapes
from support.models import parse


def infer_text(graph_text, inputs=None, opset=18, **dims):
    model = model_from_proto(parse(graph_text, opset, local=1, custom=1))
    return infer_shapes(model, inputs or {}, dims)


def substituted(shape, sizes):
    return tuple(eval(dim, {}, sizes) if isinstance(dim, str) else dim for dim in shape)


def assert_agrees(shape, real, sizes):
    """What is unknown may be anything."""
    if shape is not None:
        stated = substituted(shape, sizes)
        assert len(stated) == len(real), (shape, real)
        assert all(a in (None, b) for a, b in zip(stated, real)), (shape, real, sizes)


def holds(constraint, sizes):
    left, is_one_or, right = constraint.text.partition(" is 1 or ")
    text = f"broadcastable({left}, {right})" if is_one_or else left
    return eval(text, {"broadcastable": lambda a, b: a == b or 1 in (a, b)}, sizes)
