"""Makes the page's data stand alone, to be shared: with the nodes' details, and no secret."""

from collections.abc import Sequence
from typing import Any

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.ir.graph import Node
from ..history.timeline import Reporter
from ..results.common import callers_of
from ..run import Run
from ..tensors.nonfinite import is_finite
from .derivation import Derivation
from .details import details
from .figures import coarse
from .quotes import Quotes
from .redaction import Redaction

MOST_DETAILED = 3000  # The nodes of a report that have statistics and pictures.


def shareable(run: Run, data: dict[str, Any]) -> dict[str, Any]:
    """`data` has the outline, the standing and the survey, and is changed in place."""
    survey, standing, every = data["survey"], data["standing"], run.target.running.nodes
    told, chain = [*survey["findings"], *survey["notes"]], survey["why"] or {"links": []}
    named = [item["node"] for item in (*told, *chain["links"])]
    named += [row[0] for row in (*survey["origins"], *survey["errors"])]
    chosen = [every[at] for at in dict.fromkeys([*named, *range(len(every))]) if at is not None]
    machine = run.now.restarted()
    derivation = Derivation(machine, run.inputs.generated)
    describer = _Describer(run, derivation, chosen[:MOST_DETAILED], told, standing["frames"])
    quotes = Quotes(machine, derivation, data)
    with run.working():
        walk_to_end(machine, derivation, quotes, describer, Reporter(run.timeline, "drawing"))
    for reading in survey["readings"]:  # Its largest magnitude.
        reading[3] = None if reading[0] in derivation.withholding else coarse(reading[3])
    for row in survey["errors"]:
        row[1:4] = map(coarse, row[1:4])
    for curve in survey["training"]["curves"] if survey["training"] else ():
        if curve["kind"] == "weights":  # A module may have only one.
            curve |= {end: coarse(curve[end]) for end in ("first", "last")}
            curve["values"] = [*map(coarse, curve["values"])]
    for link in chain["links"]:
        if link["op"] == "literal":  # Its name is its value.
            link["name"] = ""
    data["nodes"] = {node.index: found for node, found in describer.found.items()}
    data["shown_clock"] = standing["clock"] if describer.clock is None else describer.clock
    quotes.leave_out(data["nodes"])
    Redaction(run, derivation.lone_numbers).apply_to(data)
    return data


class _Describer(Observer):
    """Takes each node's details in its most telling run, and of equals in the first."""

    def __init__(
        self,
        run: Run,
        derivation: Derivation,
        nodes: Sequence[Node],
        findings: Sequence[dict[str, Any]],
        standing_in: list[str],
    ) -> None:
        self._run, self._derivation = run, derivation
        unreached = {"note": "The run does not reach it."}
        self.found = {node: details(run, node, derivation=derivation) | unreached for node in nodes}
        self._ranks: dict[Node, tuple[bool, ...]] = dict.fromkeys(nodes, ())
        self._blamed = {found["node"]: found["frames"] for found in reversed(findings)}
        self._lead = next((found for found in findings if found["frames"]), None)
        self._focus = self._lead["frames"] if self._lead else standing_in
        self.clock: int | None = None  # Of the first finding that is inside a body.

    def before(self, machine: Machine, node: Node) -> None:
        if node not in self._ranks or (rank := self._rank(machine, node)) <= self._ranks[node]:
            return
        self._ranks[node] = rank
        self.found[node] = details(self._run, node, machine, machine.depth, self._derivation)
        if self._lead and self._lead["node"] == node.index:
            self.clock = machine.clock

    def _rank(self, machine: Machine, node: Node) -> tuple[bool, ...]:
        """It fails; it is blamed in this pass; the pass is the one in focus; it is not finite."""
        try:
            outcome = machine.evaluate().outcome
        except NodeError:
            return (True,)
        frames = [*map(str, callers_of(machine))]
        is_in_focus = bool(self._focus) and all(map(str.__eq__, frames, self._focus))
        is_done = isinstance(outcome, tuple)  # As opposed to entering its body.
        is_bad = is_done and not is_finite(outcome)
        return False, frames == self._blamed.get(node.index), is_in_focus, is_done, is_bad
