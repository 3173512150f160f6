"""`info` and its subjects, and the account of the steps taken."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...debugger.results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, PrimitiveInfo
from ...debugger.results.timing import Stats, TakenStep
from ...debugger.session.facts import primitive_table
from ...engine.errors import GraphdbgError
from ..render import facts as render
from ..shell.arguments import integer, nothing
from ..shell.table import command

if TYPE_CHECKING:
    from ..shell.shell import Shell

info = partial(command, group="Graph")


@info("info graph", show=render.show_graph, key="graph", example="info graph")
def info_graph(shell: Shell, text: str) -> GraphInfo:
    """Show the model's inputs, outputs, opsets and size."""
    nothing(text)
    return shell.session.info_graph()


@info(
    "info node",
    show=render.show_node,
    usage="[LOC]",
    completes="location",
    example="info node Softmax",
)
def info_node(shell: Shell, text: str) -> NodeDetails:
    """Show a node's attributes, traits, types and source lines."""
    return shell.session.info_node(text)


@info("info ops", show=render.show_ops, key="ops", example="info ops")
def info_ops(shell: Shell, text: str) -> tuple[OpUse, ...]:
    """Count the model's ops, and say who runs each."""
    nothing(text)
    return shell.session.info_ops()


@info(
    "info primitives",
    show=render.show_primitives,
    key="primitives",
    recorded=False,
    example="info primitives",
)
def info_primitives(shell: Shell, text: str) -> tuple[PrimitiveInfo, ...]:
    """List the primitives that instructions are made of."""
    nothing(text)
    return primitive_table()


@info("info memory", show=render.show_memory_use, key="memory", example="info memory")
def info_memory(shell: Shell, text: str) -> MemoryInfo:
    """Show the memory of weights, live values and history, and the peak."""
    nothing(text)
    return shell.session.info_memory()


@command("stats", "Time", render.show_stats, usage="[reset]", words=("reset",), example="stats")
def stats(shell: Shell, text: str) -> Stats:
    """Count and time the steps taken, by op and by primitive.

    Going back and recomputing are not counted.
    """
    if text.lower() not in ("", "reset"):
        raise GraphdbgError(f"stats takes nothing or `reset`, not {text}")
    return shell.session.stats(reset=bool(text))


@command("trace", "Time", render.show_trace, key="steps", usage="[N]", example="trace 5")
def trace(shell: Shell, text: str) -> tuple[TakenStep, ...]:
    """List the last steps taken, of at most 1,000 that are kept."""
    return shell.session.trace(integer(text, 20))
