"""Answers all that the page asks about a run, as plain data. The position stays as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

from ...engine.errors import GraphdbgError
from ...engine.execution.edits import Edits
from ...engine.ir.graph import Node
from ..breakpoints.points import Breakpoints
from ..diagnose.scan.scanner import scan
from ..diagnose.trends import training_of
from ..results.capture import Capture
from ..results.common import callers_of
from ..results.comparison import Compared
from ..results.diagnosis import Diagnosis
from ..results.scan import ScanReport
from ..results.short_names import node_and_op
from ..results.training import Training
from ..results.why import Why
from ..run import Run
from .chains import chain_at, evident_chain, told_chain
from .details import details
from .inputs import described_inputs
from .moments import Moment, moment_of
from .outline import outline
from .readings import Reading, take_readings
from .verdict import Verdict, verdict_on

Data = dict[str, Any]


class _Measured(NamedTuple):
    """What runs aside have shown. It holds until the edits change."""

    edits: list[int]
    readings: dict[Node, Reading]
    scanned: ScanReport
    chain: Why | None


class Page:
    """`results` are the session's last `diagnose`, `compare` and `why`, and its capture."""

    def __init__(self, run: Run, points: Breakpoints) -> None:
        self._run, self._points = run, points
        self._working = run.working
        self._measured: _Measured | None = None
        self._own_diagnosis: Diagnosis | None = None

    @cached_property
    def outline(self) -> Data:
        return outline(self._run.target)

    def standing(self) -> Data:
        """The current node and the breakpoints. It computes nothing."""
        run, node, points = self._run, self._run.now.node, self._points.enabled("breakpoint")
        return {
            "current": node and node.index,
            "named": node and node_and_op(node.label, node.op),
            "frames": [*map(str, callers_of(run.now))],
            "clock": run.now.clock,
            "reason": run.halt.reason,
            "message": run.halt.message.partition("\n")[0],
            "breakpoints": sorted({at.index for point in points for at in point.nodes}),
            "edit_ids": [edit.id for edit in run.now.edits],
        }

    def breakpoints(self) -> list[Data]:
        """For the buttons that delete them. A plain one is on one node, and has no condition."""
        return [
            {
                "id": point.id,
                "what": point.what + (f" if {point.condition.text}" if point.condition else ""),
                "nodes": [node.index for node in point.nodes],
                "is_plain": len(point.nodes) == 1 and not point.condition,
            }
            for point in self._points.enabled("breakpoint")
        ]

    def verdict(self, results: Iterable[object] = ()) -> Verdict:
        return self._verdict(self._by_type(results))

    def _verdict(self, given: dict[type, Any]) -> Verdict:
        scanned = self._measure(given).scanned
        return verdict_on(self._run, self._diagnosis(given), scanned, given.get(Compared))

    def survey(self, results: Iterable[object] = (), *, is_shared: bool = False) -> Data:
        """The verdict and each node's figures."""
        given = self._by_type(results)
        _, readings, scanned, evident = self._measure(given)
        compared, chain = given.get(Compared), given.get(Why, evident)
        return self._verdict(given).told(self._run) | {
            "readings": [
                [node.index, found.types, found.seconds, found.peak, found.is_nonfinite]
                for node, found in readings.items()
            ],
            "origins": [
                [found.index, found.kind, found.harmful]
                for found in scanned.findings
                if found.index is not None and not found.harmless
            ],
            "failed": scanned.failure and scanned.failure.index,
            "errors": [
                [row.index, row.total, row.created, row.impact, row.estimated]
                for row in (compared.rows if compared else ())
                if row.index is not None
            ],
            "agrees": compared and not compared.has_finding,
            "inputs": described_inputs(self._run, compared.inputs if compared else (), is_shared),
            "captured": Capture in given and given[Capture].name,  # Its file is named by `exec`.
            "training": Training in given and asdict(given[Training]),
            "why": chain and told_chain(chain, is_asked=Why in given),
        }

    def _by_type(self, results: Iterable[object]) -> dict[type, Any]:
        """The last of each, with the comparison of a diagnosis and the training of a capture."""
        found: dict[type, Any] = {}
        for result in results:
            found[type(result)] = result
            if isinstance(result, Diagnosis) and result.compared:
                found[Compared] = result.compared
            elif isinstance(result, Capture) and result.history:
                found[Training] = training_of(result.history)
        return found

    def _diagnosis(self, given: dict[type, Any]) -> Diagnosis:
        """The session's, or else one of its own. Either is of the model without the edits."""
        from ..diagnose.checks.command import Case, diagnose  # Slow to import, for a notebook.

        if found := given.get(Diagnosis, self._own_diagnosis):
            return found
        unedited = self._run.aside(self._run.now.restarted(Edits()))
        with self._working():
            found = diagnose(Case(unedited, capture=given.get(Capture)))
        if found.scan is None:  # It was paused before it knew anything.
            raise KeyboardInterrupt
        self._own_diagnosis = found
        return found

    def _measure(self, given: dict[type, Any]) -> _Measured:
        run, edits = self._run, [edit.id for edit in self._run.now.edits]
        if self._measured is None or self._measured.edits != edits:
            with self._working():
                readings = take_readings(run.timeline)
                scanned = None if edits else self._diagnosis(given).scan
                scanned = scanned or scan(run.timeline, run.size_advice, "harm")
                self._measured = _Measured(edits, readings, scanned, evident_chain(run, scanned))
        return self._measured

    def moment(self, index: int) -> Moment:
        """The run of a node that `node` and `why` are about."""
        with self._working():
            return moment_of(self._run.timeline, self._run.target.running.nodes[index])

    def node(self, index: int) -> Data:
        run, node = self._run, self._run.target.running.nodes[index]
        try:
            with self._working():
                moment = self.moment(index)
                return details(run, node, moment.machine, moment.depth) | {"when": moment.when}
        except GraphdbgError as error:
            return details(run, node) | {"note": f"No values: {error}."}

    def why(self, index: int) -> Data:
        with self._working():
            return told_chain(chain_at(self._run, self.moment(index)), is_asked=True)
