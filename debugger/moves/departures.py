"""Tells when an edit takes a recorded run where Python, which ran only once, cannot follow."""

import numpy as np

from ...engine.execution.machine import Evaluation, Machine
from ...engine.ir.graph import Node
from ...engine.values import format_shape, same_values


def may_depart(machine: Machine) -> bool:
    return bool(machine.model.edit_caveat and machine.edits.node_indices)


def departure(machine: Machine, node: Node, evaluation: Evaluation) -> str | None:
    """A warning, if the step gives a number or a size that Python has seen otherwise."""
    results = evaluation.outcome if isinstance(evaluation.outcome, tuple) else ()
    where = f"{node.label} at {node.origin.source}" if node.origin.source else node.label
    for name, value in zip(node.outputs, results):
        if not isinstance(value, np.ndarray) or name not in node.graph.types:
            continue
        seen, shape = machine.model.read_by_python.get(name), node.graph.types[name].shape
        if seen is not None and not same_values(seen, value):
            change = f"{value} in place of {seen}" if not value.ndim else "other values"
            return (
                f"with the edits, {where} gives {change}. Python ran once, so its branches and "
                "numbers stay as recorded: what follows may not be what the module would do"
            )
        if shape not in (None, value.shape) and _has_recorded_sizes(node, evaluation):
            return (
                f"with the edits, the size of {where} changes from {format_shape(shape or ())} to "
                f"{format_shape(value.shape)}. A size that Python or a gradient has read "
                "stays as recorded: what follows may be wrong, or fail"
            )
    return None


def _has_recorded_sizes(node: Node, evaluation: Evaluation) -> bool:
    types = node.graph.types
    given = zip(node.inputs, evaluation.inputs)
    return all(np.shape(value) == types[name].shape for name, value in given if name in types)
