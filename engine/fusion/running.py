"""Computes a group at once, and presents the result as one step for each of its nodes."""

from ..execution.learning import Inspector
from ..execution.machine import Evaluation, Machine
from .plan import Group


def evaluate_group(
    machine: Machine, group: Group, inspector: Inspector | None = None
) -> list[Evaluation] | None:
    """Evaluates the group that the machine stands before, and leaves the machine as it is.

    Gives an evaluation for each node of the span. Inner results are stand-ins, so take all the
    steps before anyone looks at the machine. Gives None if a node is edited or fails, or the
    inspector objects: the caller then takes single steps to find where.
    """
    edited = machine.edits.node_indices
    if machine.edits.wide or (edited and any(node.index in edited for node in group.span)):
        return None
    return group.recipes.evaluate(machine, inspector)
