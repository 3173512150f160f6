"""Moves, forwards and back."""

from functools import partial

from ...debugger import Stop
from ..language.table import command
from ..language.usage import Parameter
from ..render.stops import show_stop
from ..shell.shell import Shell

forward = partial(command, group="Move", show=show_stop, key="stop", repeats=True)
backward = partial(forward, group="Move back")


@forward("step", usage="[N]", aliases=("s",), example="step 3")
def step(shell: Shell, count: int = 1) -> Stop:
    """Run one node, or enter its body.

    Steps into loops, branches, functions and fused groups, and passes over constants.
    """
    return shell.session.step(count)


@forward("next", usage="[N]", aliases=("n",))
def next_(shell: Shell, count: int = 1) -> Stop:
    """Run one node, with all of its body."""
    return shell.session.next(count)


@forward("next-line", usage="[N]", aliases=("nl",))
def next_line(shell: Shell, count: int = 1) -> Stop:
    """Run to the next line of your Python in this call.

    It passes over the calls that the line makes, and `down` goes into one. A line that runs no op
    is no stop. It needs a PyTorch model, or an export that has kept its source lines.
    """
    return shell.session.next_line(count)


@forward("stepi", usage="[N]", aliases=("si",))
def stepi(shell: Shell, count: int = 1) -> Stop:
    """Run one instruction of the current node.

    `disasm` lists the instructions, and `print %0` shows what the first one gave.
    """
    return shell.session.stepi(count)


@forward("finish", aliases=("out",))
def finish(shell: Shell) -> Stop:
    """Run to the end of the current call, loop or branch.

    Between instructions, it runs to the end of the node.
    """
    return shell.session.finish()


@forward("continue", usage="[N]", aliases=("c",))
def continue_(shell: Shell, count: int | None = None) -> Stop:
    """Run to the next breakpoint, catch, watch change or failure.

    With N, the breakpoint, catch or watch that caused this stop next stops at its Nth hit. Ctrl-C
    stops the run and keeps the session.
    """
    if count is not None and shell.session.stop.reason not in ("breakpoint", "watch", "nan", "inf"):
        shell.output.warn("no breakpoint caused this stop, so the count is ignored")
    return shell.session.continue_(count)


@forward("until", usage="[LOC]", aliases=("u",), example="until Softmax")
def until(shell: Shell, location: str = "") -> Stop:
    """Run to a location, or to an earlier stop.

    With none it is like next, but at the end of a loop's body it runs the rest of the loop.
    """
    return shell.session.until(location)


@forward("restart", repeats=False)
def restart(shell: Shell) -> Stop:
    """Return to the start, keeping breakpoints, watches and edits."""
    return shell.session.restart()


@forward("run", aliases=("r",), repeats=False)
def run(shell: Shell) -> Stop:
    """Restart, then continue."""
    return shell.session.run()


@backward("reverse-step", usage="[N]", aliases=("rs",))
def reverse_step(shell: Shell, count: int = 1) -> Stop:
    """Go back one node, into bodies too."""
    return shell.session.reverse_step(count)


@backward("reverse-next", usage="[N]", aliases=("rn",))
def reverse_next(shell: Shell, count: int = 1) -> Stop:
    """Go back one node, over bodies."""
    return shell.session.reverse_next(count)


@backward("reverse-line", usage="[N]", aliases=("rl",))
def reverse_line(shell: Shell, count: int = 1) -> Stop:
    """Go back to the previous line of your Python, or to the start of this one."""
    return shell.session.reverse_line(count)


@backward("reverse-stepi", usage="[N]", aliases=("rsi",))
def reverse_stepi(shell: Shell, count: int = 1) -> Stop:
    """Go back one instruction."""
    return shell.session.reverse_stepi(count)


@backward("reverse-continue", aliases=("rc",))
def reverse_continue(shell: Shell) -> Stop:
    """Go back to the previous breakpoint, catch or watch change.

    For a watch, the stop is before the node that changed it. Going back changes no hit count.
    """
    return shell.session.reverse_continue()


_TENSOR = Parameter("TENSOR", missing="a tensor's name")


@backward("goto", usage=_TENSOR, repeats=False, example="goto probs")
def goto(shell: Shell, tensor: str) -> Stop:
    """Go forward or back, to just before the node that produces a tensor.

    It goes back if the tensor has been computed, and forward if not. No breakpoint fires.
    """
    return shell.session.goto(tensor)
