"""Looking at the graph and the call stack."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from ...debugger.lookup.names import unquoted
from ...debugger.results.stops import FrameInfo
from ...debugger.results.structure import Disassembly, Found, Lowered, Neighbours, NodeList
from ...engine.errors import GraphdbgError
from ...engine.ir.shape_report import ShapeReport
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.facts import show_lowered, show_shapes
from ..render.graph import show_consumers, show_disassembly, show_found, show_list, show_producers
from ..render.stops import show_frame, show_frames
from ..shell.shell import Shell

graph = partial(command, group="Graph")
at_location = partial(graph, usage="[LOC]")
linked = partial(graph, usage=Parameter("[LOC|TENSOR]", like="TENSOR"))
_LIST = Usage(
    "[LOC]", Parameter("[--all]", name="unfolded"), "[--count N]", "[--source]", "[--nodes]"
)


@graph("list", show=show_list, usage=_LIST, aliases=("l",), example="list Softmax")
def list_(
    shell: Shell,
    location: str = "",
    *,
    unfolded: bool = False,
    count: int = 15,
    source: bool = False,
    nodes: bool = False,
) -> NodeList:
    """List the nodes or the source around a location, with their types.

    It shows the source in a recorded PyTorch run, at a line, and for FILE.py:LINE; --source and
    --nodes choose. Constants and nodes that only work out sizes are folded away, unless --all is
    given.
    """
    listing = shell.session.list(location, count=count, fold=not unfolded)
    if source and not listing.lines:
        raise GraphdbgError("the model has kept no source for this place")
    return replace(
        listing, shows_source=source or (listing.shows_source and not (nodes or unfolded))
    )


@at_location(
    "disasm", show=show_disassembly, aliases=("dis", "disassemble"), example="disasm Softmax"
)
def disasm(shell: Shell, location: str = "") -> Disassembly:
    """List a node's instructions, for the inputs that it has in this run.

    The text is a program that loads. In a program, this lists the function.
    """
    return shell.session.disasm(location)


@graph("backtrace", show=show_frames, key="frames", aliases=("bt", "stack", "where"))
def backtrace(shell: Shell) -> tuple[FrameInfo, ...]:
    """List the enclosing calls, loops and branches, innermost first."""
    return shell.session.backtrace()


@graph("frame", show=show_frame, key="frame", usage="[N]", aliases=("f",), example="frame 0")
def frame(shell: Shell, level: int | None = None) -> FrameInfo:
    """Show the selected frame, or select the one that backtrace numbers N."""
    return shell.session.frame(level)


@graph("up", show=show_frame, key="frame", usage="[N]")
def up(shell: Shell, count: int = 1) -> FrameInfo:
    """Select an outer frame, for locals, list and expressions."""
    return shell.session.up(count)


@graph("down", show=show_frame, key="frame", usage="[N]")
def down(shell: Shell, count: int = 1) -> FrameInfo:
    """Select an inner frame.

    At a line that is about to call one of your modules or functions, it goes into that call.
    """
    return shell.session.down(count)


@linked("producers", show=show_producers)
def producers(shell: Shell, subject: str = "") -> Neighbours:
    """Show where a tensor, or a node's inputs, come from."""
    return shell.session.producers(subject)


@linked("consumers", show=show_consumers, example="consumers $in0")
def consumers(shell: Shell, subject: str = "") -> Neighbours:
    """Show what reads a tensor, or a node's outputs."""
    return shell.session.consumers(subject)


@graph("find", show=show_found, usage=Parameter("GLOB", like="LOC"), example="find *max*")
def find(shell: Shell, glob: str) -> Found:
    """Find nodes (by name, op or module) and tensors."""
    return shell.session.find(glob)


@graph("shapes", show=show_shapes, usage=Parameter("[GLOB]", like="TENSOR"))
def shapes(shell: Shell, glob: str = "") -> ShapeReport:
    """Infer every tensor's shape, and the nodes that will fail, without running.

    Given inputs and --dim values bind symbols; generated inputs do not. A glob picks tensors.
    """
    report, pattern = shell.session.shapes(), unquoted(glob)
    chosen = {
        name: shape
        for name, shape in report.shapes.items()
        if pattern in name or fnmatchcase(name, pattern)
    }
    return replace(report, shapes=chosen)


@graph("lower", show=show_lowered, usage="FILE.gir", example="lower model.gir")
def lower(shell: Shell, file: str) -> Lowered:
    """Write the graph as an instruction program for the inputs' shapes.

    Large weights go into a file beside it. A node that cannot be lowered is named.
    """
    return shell.session.lower(shell.path_to_write(file))
