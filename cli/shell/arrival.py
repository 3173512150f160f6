"""Takes a session that was opened on a capture to the node at fault."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.diagnose.scan.ways import way_to
from ...debugger.results.short_names import shortened
from ..render.diagnosis import show_scan
from ..render.lines import Line, prose
from ..render.stops import show_stop
from ..render.styles import WARNING
from ..render.training import show_training
from .shell import Shell, guarded

if TYPE_CHECKING:
    from ...debugger.results.capture import Caught

_ONLY_THERE = "the fault does not show here, node by node; `bisect` looks for it in the engine"


def go_to_fault(shell: Shell) -> list[Line]:
    """Returns what it found, and where it stands. It moves by commands, for a recording's sake."""
    caught = shell.capture and shell.capture.caught
    found, error = guarded(lambda: _move(shell, caught) if caught else [])
    found = prose(str(error), shell.output.view, WARNING) if error else found
    if shell.capture and shell.capture.history:
        from ...debugger.diagnose.trends import training_of

        training = training_of(shell.capture.history)
        found = [*show_training(training, shell.output.view, by_module=False), *found]
    stop = shortened(shell.session.stop, shell.session.short_names)
    return [*found, *show_stop(stop, shell.output.view)]


def _move(shell: Shell, caught: Caught) -> list[Line]:
    view, session = shell.output.view, shell.session
    if caught.kind == "load":
        reply = shell.run("validate", aliases=False)
        return (
            list(reply.command.show(reply.result, view)) if reply.command and reply.result else []
        )
    if caught.inputs is None or not session.info_graph().nodes:
        return []
    if caught.kind == "when":
        loss = session.info_graph().outputs[0].name
        shell.run(f"goto {session.vocabulary.quoted(loss)}", aliases=False)
        return []
    unseen = [] if caught.phase else prose(_ONLY_THERE, view, WARNING)
    if caught.kind == "error":
        shell.run("continue", aliases=False)
        if session.position.failed:
            return []
        shell.run("restart", aliases=False)
        # The banner has said which inputs had to be converted or generated, which is the cause.
        graph = session.info_graph()
        is_bad_feed = graph.notes or any(port.generated for port in graph.inputs)
        return [] if is_bad_feed else unseen
    report = session.scan()
    reaching = [found for found in report.findings if found.reaches_output]
    finding = min(reaching, key=lambda found: found.kind != caught.kind, default=None)
    for text in way_to(finding) if finding else ["continue"] * bool(report.failure):
        shell.run(text, aliases=False)
    is_seen = finding or report.failure
    return show_scan(report, view) if is_seen else unseen
