"""Takes a move's ordinary steps in compiled code, since Python would cost more than most of them.

A step is ordinary if its node has a recipe for these inputs, gives one result of the type that it
gave last time, and is no reason to stop. Such steps leave just what the move's own loop would.
"""

from collections.abc import Set
from time import perf_counter

from ...engine.compiled import native
from ...engine.execution.machine import Evaluation
from ...engine.execution.recipes import Recipes
from ..run import Run
from ..tensors.nonfinite import MOVING, is_array_finite


def can_glide(run: Run) -> bool:
    return native is not None and not run.now.edits and run.interrupt_at is None


def glide(run: Run, stops: Set[int], *, catches: bool) -> None:
    """Goes on in the present frame until a node in `stops`, or until the next report is due."""
    machine, timeline, accounts = run.now, run.timeline, run.accounts
    shortcuts, frames = machine.dispatcher.shortcuts, machine.frames
    if machine.node is None or not shortcuts[machine.node.index]:
        return
    frame = frames[-1]
    graph, first = frame.graph, frame.position
    in_sight = []
    for outer in reversed(frames):
        in_sight += outer.values, outer.graph.constants_read, outer.graph.packed
        if not outer.graph.captures:
            break
    checks = MOVING, is_array_finite if catches else None
    count, allocations, ending = native.glide(
        (graph.nodes, first, in_sight, frame.iteration, len(frames)),
        (shortcuts, Recipes),
        (stops, *checks, timeline.next_report - perf_counter()),
        accounts.ledgers(),
    )
    if count:
        accounts.count(count, allocations)
        timeline.note_taken(graph.nodes[first : first + count])
    if type(ending) is tuple:  # The next step is not ordinary, but has been worked out.
        machine.assume(Evaluation([*ending[0][:-1]], *ending[1:]))
    elif ending is not None and not isinstance(ending, Exception):  # `step` meets a failure again.
        raise ending
