"""Breakpoints, catches, watches and displays."""

from functools import partial

from ...debugger.results.breakpoints import PointInfo, Watched
from ...engine.errors import GraphdbgError
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..language.words import ids, integer, split_condition
from ..render.points import show_deleted, show_point, show_points, show_watched, show_watches
from ..shell.shell import Shell

stop = partial(command, group="Stop")
breaking = partial(stop, show=show_point, key="breakpoint", usage="LOC [if EXPR]")
following = partial(stop, show=show_watched, key="watch", usage="EXPR")
changing = partial(stop, usage="[ID...]", key="points")


def _point_ids(shell: Shell, text: str) -> list[int]:
    return ids(text, lambda: [point.id for point in shell.session.points()])


@breaking("break", aliases=("b",), example="break Softmax if $in0.max() > 10")
def break_(shell: Shell, text: str) -> PointInfo:
    """Stop before each node at a location.

    `help locations` lists the forms; with none, it is the current node. A condition sees the
    node's $in0 and $out. One that cannot be evaluated stops the run and says why.
    """
    return shell.session.break_(*split_condition(text))


@breaking("tbreak", aliases=("tb",), example="tbreak @3")
def tbreak(shell: Shell, text: str) -> PointInfo:
    """Like break, but deleted once it has stopped the run."""
    return shell.session.break_(*split_condition(text), temporary=True)


@following("watch", usage="EXPR [if EXPR]", aliases=("w",), example="watch probs.max()")
def watch(shell: Shell, text: str) -> Watched:
    """Stop when a value changes, and show the old and the new.

    A value that is not computed yet is pending, and its first value is a change. NaN equals NaN.
    With a condition, it stops only at the changes after which that is true.
    """
    return shell.session.watch(*split_condition(text))


@following("display", example="display $out.shape")
def display(shell: Shell, expression: str) -> Watched:
    """Show a value at every stop."""
    return shell.session.display(expression)


@stop("catch", show=show_point, key="breakpoint", usage="nan|inf", example="catch nan")
def catch(shell: Shell, kind: str) -> PointInfo:
    """Stop before a node that creates a NaN or an Inf.

    A node creates a NaN when its output holds one and no input does, and an Inf when its output
    holds one and its inputs are all finite. `stepi` then goes inside.
    """
    return shell.session.catch(kind)


_CONDITION = Usage(Parameter("ID", missing="a breakpoint's number"), "[EXPR]")


@stop(
    "condition",
    show=show_point,
    key="breakpoint",
    usage=_CONDITION,
    example="condition 1 x.size > 1",
)
def condition(shell: Shell, number: str, expression: str | None = None) -> PointInfo:
    """Set the condition of a breakpoint, catch or watch, or remove it."""
    return shell.session.condition(integer(number), expression)


@stop("ignore", show=show_point, key="breakpoint", usage="ID N", example="ignore 1 5")
def ignore(shell: Shell, text: str) -> PointInfo:
    """Pass the next N hits without stopping."""
    numbers = [integer(word) for word in text.replace(",", " ").split()]
    if len(numbers) != 2:
        raise GraphdbgError("give a breakpoint's number and a count: ignore ID N")
    return shell.session.ignore(*numbers)


@changing("enable", show=show_points, example="enable 1")
def enable(shell: Shell, numbers: str = "") -> tuple[PointInfo, ...]:
    """Turn breakpoints, catches or watches on; by default all."""
    return shell.session.enable(*_point_ids(shell, numbers))


@changing("disable", show=show_points, example="disable 1")
def disable(shell: Shell, numbers: str = "") -> tuple[PointInfo, ...]:
    """Turn breakpoints, catches or watches off; by default all."""
    return shell.session.disable(*_point_ids(shell, numbers))


@changing("delete", show=show_deleted, aliases=("d",), example="delete 1")
def delete(shell: Shell, numbers: str = "") -> tuple[PointInfo, ...]:
    """Delete breakpoints, catches or watches; by default all.

    Here and in enable, disable, unwatch and undo, an ID may be a range, such as 1-3.
    """
    return shell.session.delete(*_point_ids(shell, numbers))


@changing("clear", show=show_deleted, usage="[LOC]", example="clear *")
def clear(shell: Shell, location: str = "") -> tuple[PointInfo, ...]:
    """Delete the breakpoints at a location, by default the current node.

    One that covers other nodes too is deleted whole.
    """
    return shell.session.clear(location)


@changing("unwatch", show=show_deleted, aliases=("undisplay",))
def unwatch(shell: Shell, text: str = "") -> tuple[PointInfo, ...]:
    """Delete watches or displays; by default all."""
    points = [point for point in shell.session.points() if point.kind in ("watch", "display")]
    named = [point.id for point in points if point.what == text]
    return shell.session.unwatch(*(named or ids(text, lambda: [point.id for point in points])))


@stop("breakpoints", show=show_points, key="breakpoints", aliases=("info breakpoints",))
def breakpoints(shell: Shell) -> tuple[PointInfo, ...]:
    """List the breakpoints and catches, with their hit counts."""
    return shell.session.breakpoints()


@stop("watches", show=show_watches, key="watches", aliases=("info watchpoints", "info display"))
def watches(shell: Shell) -> tuple[Watched, ...]:
    """List the watches and displays, with their values."""
    return shell.session.watches()
