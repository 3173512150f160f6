"""Symbolic shapes: what every tensor's shape will be, and which nodes will fail, before a run."""

from collections.abc import Mapping

from ..ir.graph import Model
from ..ir.shape_report import Constraint, Problem, ShapeReport
from ..values import Value

__all__ = ["Constraint", "Problem", "ShapeReport", "infer_shapes"]


def infer_shapes(model: Model, inputs: Mapping[str, Value], dims: Mapping[str, int]) -> ShapeReport:
    """`inputs` are those that the user gave, if any; `dims` are sizes for symbols."""
    from .inference import infer

    return infer(model, inputs, dims)
