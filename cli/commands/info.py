"""`info` and its subjects, and the account of the steps taken."""

from functools import partial

from ...debugger.results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, PrimitiveInfo
from ...debugger.results.timing import Stats, TakenStep
from ...debugger.structure.facts import primitive_table
from ...engine.errors import GraphdbgError
from ..language.table import command
from ..render import facts as render
from ..shell.shell import Shell

info = partial(command, group="Graph")


@info("info graph", show=render.show_graph, key="graph")
def info_graph(shell: Shell) -> GraphInfo:
    """Show the model's inputs, outputs, opsets and size."""
    return shell.session.info_graph()


@info("info node", show=render.show_node, usage="[LOC]", example="info node Softmax")
def info_node(shell: Shell, location: str = "") -> NodeDetails:
    """Show a node's attributes, types and source lines."""
    return shell.session.info_node(location)


@info("info ops", show=render.show_ops, key="ops")
def info_ops(shell: Shell) -> tuple[OpUse, ...]:
    """Count the model's ops, and say who runs each."""
    return shell.session.info_ops()


@info("info primitives", show=render.show_primitives, key="primitives", recorded=False)
def info_primitives(shell: Shell) -> tuple[PrimitiveInfo, ...]:
    """List the basic operations that all ops are built from, as `stepi` runs them."""
    return primitive_table()


@info("info memory", show=render.show_memory_use, key="memory")
def info_memory(shell: Shell) -> MemoryInfo:
    """Show the memory of weights, live values and history, and the peak."""
    return shell.session.info_memory()


@command("stats", "Time", render.show_stats, usage="[reset]")
def stats(shell: Shell, action: str = "") -> Stats:
    """Count and time the steps taken, by op and by the instructions inside ops.

    Going back and recomputing are not counted.
    """
    if action.lower() not in ("", "reset"):
        raise GraphdbgError(f"stats takes nothing or `reset`, not {action}")
    return shell.session.stats(reset=bool(action))


@command("trace", "Time", render.show_trace, key="steps", usage="[N]", example="trace 5")
def trace(shell: Shell, count: int = 20) -> tuple[TakenStep, ...]:
    """List the last steps taken, of at most 1,000 that are kept."""
    return shell.session.trace(count)
