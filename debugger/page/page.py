"""Answers all that the page asks about a run, as plain data. The position stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.ir.control import Enter
from ...engine.ir.graph import Node
from ..breakpoints.points import Breakpoints
from ..diagnose.scan.scanner import scan
from ..diagnose.why.questions import why
from ..history.timeline import Reporter, Timeline
from ..results.comparison import Compared
from ..results.diagnosis import Diagnosis
from ..results.judgement import Finding, Judgement
from ..results.scan import ScanReport
from ..results.stops import Halt
from ..results.training import Training
from ..results.why import Why
from ..run import Run
from ..tensors.nonfinite import is_finite
from .derivation import Derivation
from .details import details
from .outline import outline
from .readings import Reader, Reading
from .redaction import Redaction

MOST_DETAILED = 3000  # The nodes of a report that have statistics and pictures.

Data = dict[str, Any]


class Page:
    def __init__(self, run: Run, points: Breakpoints) -> None:
        self._run, self._points = run, points
        self._working = run.working
        self._surveyed: tuple[object, ScanReport, dict[Node, Reading], Why | None] | None = None

    @cached_property
    def outline(self) -> Data:
        return outline(self._run.target)

    def standing(self) -> Data:
        """The current node and the breakpoints. It computes nothing."""
        run, points = self._run, self._points.enabled("breakpoint")
        return {
            "current": run.now.node and run.now.node.index,
            "clock": run.now.clock,
            "reason": run.halt.reason,
            "message": run.halt.message.partition("\n")[0],
            "breakpoints": sorted({node.index for point in points for node in point.nodes}),
        }

    def judgement(self, results: Collection[object] = ()) -> Judgement:
        """That of a diagnosis in `results`, or else of a scan; and that of a `compare` there."""
        given = self._by_type(results)
        diagnosis, compared = given.get(Diagnosis), given.get(Compared)
        if diagnosis:
            found, compared = diagnosis.judgement, compared is not diagnosis.compared and compared
        else:
            found = self._survey(given.get(ScanReport))[0].judgement
            found += Judgement(not_checked=("all else that `diagnose` looks for",))
        return found + compared.judgement if compared else found

    def survey(self, results: Collection[object] = ()) -> Data:
        """The verdict and each node's figures, with those of a `compare` or `why` in `results`."""
        given = self._by_type(results)
        scanned, readings, evident = self._survey(given.get(ScanReport))
        compared, chain = given.get(Compared), given.get(Why, evident)
        judgement = self.judgement(results)
        return {
            "headline": headline(judgement),
            "findings": [*map(_told, judgement.findings)],
            "notes": [*map(_told, judgement.notes)],
            "checked": judgement.checked,
            "not_checked": judgement.not_checked,
            "readings": [
                [node.index, found.type, found.seconds, found.peak, found.is_nonfinite]
                for node, found in readings.items()
            ],
            "origins": [
                [found.index, found.kind, found.harmful]
                for found in scanned.findings
                if found.index is not None and not found.harmless
            ],
            "failed": scanned.failure and scanned.failure.index,
            "errors": [
                [row.index, row.total, row.created, row.impact]
                for row in (compared.rows if compared else ())
                if row.index is not None
            ],
            "training": Training in given and asdict(given[Training]),
            "why": chain
            and {
                "question": chain.question,
                "is_asked": Why in given,
                "links": [
                    {"node": k.index, "name": k.node, "op": k.op, "text": k.text}
                    | {"passes_on": k.passes_on}
                    for k in chain.chain
                ],
            },
        }

    def _by_type(self, results: Iterable[object]) -> dict[type, Any]:
        """The last of each, with those that a diagnosis has run. It does not hold for edits."""
        found = {}
        for result in results:
            if not isinstance(result, Diagnosis):
                found[type(result)] = result
            elif not len(self._run.now.edits):
                found |= {type(part): part for part in (result.scan, result.compared, result)}
        return found

    def _survey(self, scanned: ScanReport | None) -> tuple[ScanReport, dict[Node, Reading], Any]:
        """It holds until the edits change."""
        run, edits = self._run, [edit.id for edit in self._run.now.edits]
        if self._surveyed is None or self._surveyed[0] != edits:
            with self._working():
                scanned = scanned or run.with_next_commands(scan(run.timeline, run.size_advice))
                reader = Reader()
                walk_to_end(run.now.restarted(), reader, Reporter(run.timeline, "measuring"))
                self._surveyed = edits, scanned, reader.readings, _explain(run, scanned)
        return self._surveyed[1:]

    def node(self, index: int) -> Data:
        """As it runs now, or else as it last ran, or else as it next will."""
        run, timeline = self._run, self._run.timeline
        node = run.target.running.nodes[index]
        try:
            with self._working():
                machine = run.now.fork() if run.now.node is node else None
                machine = machine or timeline.last_write({node}, run.now.clock, None)
                return details(node, machine or timeline.look_ahead(node), None)
        except GraphdbgError as error:
            return details(node, None, None) | {"note": f"No values: {error}."}

    def frozen(self, results: Collection[object] = ()) -> Data:
        """All of the above at once, to be shared: without the weights, or anything private."""
        run, drawn, survey = self._run, self.outline, self.survey(results)
        told, chain = [*survey["findings"], *survey["notes"]], survey["why"]
        named = [finding["node"] for finding in told]
        named += [link["node"] for link in (chain or {}).get("links", ())]
        named += [row[0] for row in (*survey["origins"], *survey["errors"])]
        every = dict.fromkeys([*named, *range(len(run.target.running.nodes))])
        chosen = [run.target.running.nodes[index] for index in every if index is not None]
        machine = run.now.restarted()
        derivation = Derivation(machine, run.inputs.generated)
        describer = _Describer(derivation, chosen[:MOST_DETAILED])
        with self._working():
            walk_to_end(machine, derivation, describer, Reporter(run.timeline, "drawing"))
        for reading in survey["readings"]:
            if reading[0] in derivation.withholding:
                reading[3] = None  # Its largest magnitude.
        nodes = {node.index: found for node, found in describer.found.items()}
        data = {"outline": drawn, "standing": self.standing(), "survey": survey, "nodes": nodes}
        Redaction(run, derivation.lone_numbers).apply_to(data)
        return data


def headline(judgement: Judgement) -> str:
    return judgement.findings[0].headline if judgement.findings else "No fault in what was checked"


def _told(finding: Finding) -> Data:
    words = {"headline": finding.headline, "message": finding.message.rstrip(".") + "."}
    words |= {"cure": finding.cure, "next": finding.next}
    return words | {"kind": finding.kind, "node": finding.index}


class _Describer(Observer):
    """Takes a node's details the first time that it runs, or that it gives a NaN or an Inf."""

    def __init__(self, derivation: Derivation, nodes: Iterable[Node]) -> None:
        self._derivation = derivation
        unreached = {"note": "The run does not reach it."}
        self.found = {node: details(node, None, derivation) | unreached for node in nodes}
        self._unseen, self._finite = set(self.found), set(self.found)

    def before(self, machine: Machine, node: Node) -> None:
        if node in self._unseen:
            self.found[node] = details(node, machine, self._derivation)
        if node not in self._finite or isinstance(results := machine.evaluate().outcome, Enter):
            return
        if isinstance(results, tuple) and not is_finite(results):
            self._finite.remove(node)
            if node not in self._unseen:
                self.found[node] = details(node, machine, self._derivation)
        self._unseen.discard(node)


def _explain(run: Run, scanned: ScanReport) -> Why | None:
    """`why` for the failure, or for an output's NaN or Inf, asked on a run of its own."""
    if not scanned.failure and not any(f.reaches_output and f.harmful for f in scanned.findings):
        return None
    aside, ours = copy.copy(run), run.timeline
    aside.timeline = Timeline(
        run.now.restarted(), ours.checkpoints.budget, ours.progress, ours.pause
    )
    aside.timeline.run_to(())  # No run has this place, so it goes to the end or to the failure.
    aside.halt = Halt("error", scanned.failure.message) if scanned.failure else Halt("finished")
    try:
        return why(aside, aside.scope(), "")
    except GraphdbgError:
        return None
