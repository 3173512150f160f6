"""The chains of `why` for the page. They are found on runs aside, so the position stays."""

from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.execution.failures import NodeError
from ...engine.execution.walk import last_evaluation
from ..diagnose.why.questions import why
from ..history.timeline import Reporter
from ..results.scan import ScanReport
from ..results.stops import Halt
from ..results.why import Why
from ..run import Run
from .moments import Moment


def evident_chain(run: Run, scanned: ScanReport) -> Why | None:
    """For the run's failure, or for an output's NaN or Inf."""
    harmful = [found for found in scanned.findings if found.harmful]
    if not scanned.failure and not any(found.reaches_output for found in harmful):
        return None
    aside = run.aside(run.now.restarted())
    aside.timeline.run_to(())  # No run has this place, so it goes to the end or to the failure.
    aside.halt = Halt("error", scanned.failure.message) if scanned.failure else Halt("finished")
    try:
        return why(aside, aside.scope(), "")
    except GraphdbgError:
        return None


def chain_at(run: Run, moment: Moment) -> Why:
    """For a node's result, or for the failure of that node or of one in its body."""
    machine, halt = moment.machine, Halt("step")
    try:
        last_evaluation(machine, moment.depth, Reporter(run.timeline, "looking ahead"))
    except NodeError as error:
        halt = Halt("error", str(error))
    aside = run.aside(machine)
    aside.halt = halt
    return why(aside, aside.scope(), "")


def told_chain(chain: Why, *, is_asked: bool) -> dict[str, Any]:
    links = [
        {"node": link.index, "name": link.node, "op": link.op, "text": link.text}
        | {"passes_on": link.passes_on}
        for link in chain.chain
    ]
    return {"question": chain.question, "is_asked": is_asked, "links": links}
