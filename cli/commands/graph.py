"""Looking at the graph and the call stack."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from ...debugger.lookup.names import unquoted
from ...debugger.results.stops import FrameInfo
from ...debugger.results.structure import Disassembly, Found, Neighbours, NodeList
from ...engine.shapes import ShapeReport
from ..render.facts import show_lowered, show_shapes
from ..render.graph import show_consumers, show_disassembly, show_found, show_list, show_producers
from ..render.stops import show_frame, show_frames
from ..shell.arguments import integer, nothing, with_options
from ..shell.table import command

if TYPE_CHECKING:
    from ...engine.lowering.writing import Lowered
    from ..shell.shell import Shell

graph = partial(command, group="Graph")
at_location = partial(graph, usage="[LOC]", completes="location")
linked = partial(graph, usage="[LOC|TENSOR]", completes="tensor")


@at_location(
    "list",
    show=show_list,
    usage="[LOC] [--all] [--count N]",
    aliases=("l",),
    words=("--all", "--count"),
    example="list Softmax",
)
def list_(shell: Shell, text: str) -> NodeList:
    """List the nodes around a location, with declared and actual types.

    Constants and nodes that only work out sizes are folded away, unless --all is given.
    """
    location, options = with_options(text, valued=["count"], switches=["all"])
    count = integer(options.get("count", ""), 15)
    return shell.session.list(location, count=count, fold="all" not in options)


@at_location(
    "disasm", show=show_disassembly, aliases=("dis", "disassemble"), example="disasm Softmax"
)
def disasm(shell: Shell, text: str) -> Disassembly:
    """List a node's instructions, for the inputs that it has in this run.

    The text is a program that loads. In a program, this lists the function.
    """
    return shell.session.disasm(text)


@graph(
    "backtrace",
    show=show_frames,
    key="frames",
    aliases=("bt", "stack", "where"),
    example="backtrace",
)
def backtrace(shell: Shell, text: str) -> tuple[FrameInfo, ...]:
    """List the enclosing loops, branches and calls, innermost first."""
    nothing(text)
    return shell.session.backtrace()


@graph("up", show=show_frame, key="frame", usage="[N]", example="up")
def up(shell: Shell, text: str) -> FrameInfo:
    """Select an outer frame, for locals, list and expressions."""
    return shell.session.up(integer(text, 1))


@graph("down", show=show_frame, key="frame", usage="[N]", example="down")
def down(shell: Shell, text: str) -> FrameInfo:
    """Select an inner frame."""
    return shell.session.down(integer(text, 1))


@linked("producers", show=show_producers, example="producers")
def producers(shell: Shell, text: str) -> Neighbours:
    """Show where a tensor, or a node's inputs, come from."""
    return shell.session.producers(text)


@linked("consumers", show=show_consumers, example="consumers $in0")
def consumers(shell: Shell, text: str) -> Neighbours:
    """Show what reads a tensor, or a node's outputs."""
    return shell.session.consumers(text)


@graph("find", show=show_found, usage="GLOB", completes="location", example="find *max*")
def find(shell: Shell, text: str) -> Found:
    """Find nodes (by name, op or module) and tensors."""
    return shell.session.find(text)


@graph("shapes", show=show_shapes, usage="[GLOB]", completes="tensor", example="shapes")
def shapes(shell: Shell, text: str) -> ShapeReport:
    """Infer every tensor's shape, and the nodes that will fail, without running.

    Given inputs and --dim values bind symbols; generated inputs do not. A glob picks tensors.
    """
    report, pattern = shell.session.shapes(), unquoted(text)
    chosen = {
        name: shape
        for name, shape in report.shapes.items()
        if pattern in name or fnmatchcase(name, pattern)
    }
    return replace(report, shapes=chosen)


@graph("lower", show=show_lowered, usage="FILE.gir", completes="file", example="lower model.gir")
def lower(shell: Shell, text: str) -> Lowered:
    """Write the graph as an instruction program for the inputs' shapes.

    Large weights go into a file beside it. A node that cannot be lowered is named.
    """
    return shell.session.lower(shell.path_to_write(text))
