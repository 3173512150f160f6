"""Moves, forwards and back."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...debugger import Stop
from ..render.stops import show_stop
from ..shell.arguments import integer, nothing, required
from ..shell.table import command

if TYPE_CHECKING:
    from ..shell.shell import Shell

forward = partial(command, group="Move", show=show_stop, key="stop", repeats=True)
backward = partial(forward, group="Move back")


@forward("step", usage="[N]", aliases=("s",), example="step 3")
def step(shell: Shell, text: str) -> Stop:
    """Run one node, or enter its body.

    Steps into loops, branches, functions and fused groups, and passes over constants.
    """
    return shell.session.step(integer(text, 1))


@forward("next", usage="[N]", aliases=("n",), example="next")
def next_(shell: Shell, text: str) -> Stop:
    """Run one node, with all of its body."""
    return shell.session.next(integer(text, 1))


@forward("stepi", usage="[N]", aliases=("si",), example="stepi")
def stepi(shell: Shell, text: str) -> Stop:
    """Run one instruction of the current node.

    `disasm` lists the instructions, and `print %0` shows what the first one gave.
    """
    return shell.session.stepi(integer(text, 1))


@forward("finish", aliases=("out",), example="finish")
def finish(shell: Shell, text: str) -> Stop:
    """Run to the end of the current loop, branch or function.

    Between instructions, it runs to the end of the node.
    """
    nothing(text)
    return shell.session.finish()


@forward("continue", aliases=("c",), example="continue")
def continue_(shell: Shell, text: str) -> Stop:
    """Run to the next breakpoint, catch, watch change or failure.

    Ctrl-C stops the run and keeps the session.
    """
    nothing(text)
    return shell.session.continue_()


@forward("until", usage="LOC", aliases=("u",), completes="location", example="until Softmax")
def until(shell: Shell, text: str) -> Stop:
    """Run to a location, or to an earlier stop."""
    return shell.session.until(text)


@forward("restart", repeats=False, example="restart")
def restart(shell: Shell, text: str) -> Stop:
    """Return to the start, keeping breakpoints, watches and edits."""
    nothing(text)
    return shell.session.restart()


@forward("run", aliases=("r",), repeats=False, example="run")
def run(shell: Shell, text: str) -> Stop:
    """Restart, then continue."""
    nothing(text)
    return shell.session.run()


@backward("reverse-step", usage="[N]", aliases=("rs",), example="reverse-step")
def reverse_step(shell: Shell, text: str) -> Stop:
    """Go back one node, into bodies too."""
    return shell.session.reverse_step(integer(text, 1))


@backward("reverse-next", usage="[N]", aliases=("rn",), example="reverse-next")
def reverse_next(shell: Shell, text: str) -> Stop:
    """Go back one node, over bodies."""
    return shell.session.reverse_next(integer(text, 1))


@backward("reverse-stepi", usage="[N]", aliases=("rsi",), example="reverse-stepi")
def reverse_stepi(shell: Shell, text: str) -> Stop:
    """Go back one instruction."""
    return shell.session.reverse_stepi(integer(text, 1))


@backward("reverse-continue", aliases=("rc",), example="reverse-continue")
def reverse_continue(shell: Shell, text: str) -> Stop:
    """Go back to the previous breakpoint, catch or watch change.

    For a watch, the stop is before the node that changed it. Going back changes no hit count.
    """
    nothing(text)
    return shell.session.reverse_continue()


@backward("goto", usage="TENSOR", completes="tensor", repeats=False, example="goto probs")
def goto(shell: Shell, text: str) -> Stop:
    """Stand before the node that produces a tensor.

    It goes back if the tensor has been computed, and forward if not. No breakpoint fires.
    """
    return shell.session.goto(required(text, "a tensor's name"))
