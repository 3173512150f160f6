"""Breakpoints, catches, watches and displays."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...debugger.results.breakpoints import PointInfo, Watched
from ...engine.errors import GraphdbgError
from ..render.points import show_deleted, show_point, show_points, show_watched, show_watches
from ..shell.arguments import before_and_after, ids, nothing
from ..shell.table import command

if TYPE_CHECKING:
    from ..shell.shell import Shell

stop = partial(command, group="Stop")
breaking = partial(
    stop, show=show_point, key="breakpoint", usage="LOC [if EXPR]", completes="location"
)
following = partial(stop, show=show_watched, key="watch", usage="EXPR", completes="expression")
changing = partial(stop, usage="[ID...]", completes="id", key="points")


@breaking("break", aliases=("b",), example="break Softmax if $in0.max() > 10")
def break_(shell: Shell, text: str) -> PointInfo:
    """Stop before each node at a location.

    `help locations` lists the forms; with none, it is the current node. A condition sees the
    node's $in0 and $out. One that cannot be evaluated stops the run and says why.
    """
    return shell.session.break_(*before_and_after(text, "if"))


@breaking("tbreak", aliases=("tb",), example="tbreak @3")
def tbreak(shell: Shell, text: str) -> PointInfo:
    """Like break, but deleted once it has stopped the run."""
    return shell.session.break_(*before_and_after(text, "if"), temporary=True)


@following("watch", aliases=("w",), example="watch probs.max()")
def watch(shell: Shell, text: str) -> Watched:
    """Stop when a value changes, and show the old and the new.

    A value that is not computed yet is pending, and its first value is a change. NaN equals NaN.
    """
    return shell.session.watch(text)


@following("display", example="display $out.shape")
def display(shell: Shell, text: str) -> Watched:
    """Show a value at every stop."""
    return shell.session.display(text)


@stop(
    "catch",
    show=show_point,
    key="breakpoint",
    usage="nan|inf",
    words=("nan", "inf"),
    example="catch nan",
)
def catch(shell: Shell, text: str) -> PointInfo:
    """Stop before a node that creates a NaN or an Inf.

    A node creates a NaN when its output holds one and no input does, and an Inf when its output
    holds one and its inputs are all finite. `stepi` then goes inside.
    """
    return shell.session.catch(text)


@stop(
    "ignore", show=show_point, key="breakpoint", usage="ID N", completes="id", example="ignore 1 5"
)
def ignore(shell: Shell, text: str) -> PointInfo:
    """Pass the next N hits without stopping."""
    numbers = ids(text)
    if len(numbers) != 2:
        raise GraphdbgError("give a breakpoint's number and a count: ignore ID N")
    return shell.session.ignore(*numbers)


@changing("enable", show=show_points, example="enable 1")
def enable(shell: Shell, text: str) -> tuple[PointInfo, ...]:
    """Turn breakpoints, catches or watches on; by default all."""
    return shell.session.enable(*ids(text))


@changing("disable", show=show_points, example="disable 1")
def disable(shell: Shell, text: str) -> tuple[PointInfo, ...]:
    """Turn breakpoints, catches or watches off; by default all."""
    return shell.session.disable(*ids(text))


@changing("delete", show=show_deleted, aliases=("d",), example="delete 1")
def delete(shell: Shell, text: str) -> tuple[PointInfo, ...]:
    """Delete breakpoints, catches or watches; by default all."""
    return shell.session.delete(*ids(text))


@changing("unwatch", show=show_deleted, aliases=("undisplay",), example="unwatch")
def unwatch(shell: Shell, text: str) -> tuple[PointInfo, ...]:
    """Delete watches or displays; by default all."""
    named = [each.point.id for each in shell.session.watches() if each.point.what == text]
    return shell.session.unwatch(*(named or ids(text)))


@stop(
    "breakpoints",
    show=show_points,
    key="breakpoints",
    aliases=("info breakpoints",),
    example="breakpoints",
)
def breakpoints(shell: Shell, text: str) -> tuple[PointInfo, ...]:
    """List the breakpoints and catches, with their hit counts."""
    nothing(text)
    return shell.session.breakpoints()


@stop(
    "watches",
    show=show_watches,
    key="watches",
    aliases=("info watchpoints", "info display"),
    example="watches",
)
def watches(shell: Shell, text: str) -> tuple[Watched, ...]:
    """List the watches and displays, with their values."""
    nothing(text)
    return shell.session.watches()
