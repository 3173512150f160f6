"""Sums up the outcomes as they come. Only the failures take much memory."""

import re
from array import array
from dataclasses import dataclass
from statistics import median

from ..results.comparison import ComparedSamples
from ..results.sweep import InputFailure
from .ranges import Span, widen
from .work import Case, Fault, Outcome


@dataclass(slots=True)
class Group:
    """Like faults, with the smallest case that has one."""

    case: Case
    fault: Fault
    size: int
    position: int
    count: int = 0


class Tally:
    def __init__(self) -> None:
        self.inputs = self.failed = 0
        self.failures: list[InputFailure] = []
        self.groups: dict[object, Group] = {}
        self.spans: dict[str, Span] = {}
        self.passing: dict[str, Span] = {}  # For each dimension, the sizes of the inputs that pass.
        self.notes: dict[str, None] = {}
        self.not_checked: dict[str, str] = {}  # One of those that differ only in their numbers.
        self._errors, self._worst = array("d"), (-1.0, "")
        self._metric, self._same_class, self._rows = "l2", 0, 0

    def samples(self) -> ComparedSamples | None:
        """How far the outputs are from the other side's, over all inputs."""
        if not self._errors:
            return None
        errors, agreement = self._errors, self._same_class / self._rows if self._rows else None
        return ComparedSamples(
            len(errors), median(errors), *self._worst, agreement, None, None, self._metric
        )

    def add(self, case: Case, outcome: Outcome) -> Outcome:
        """Returns the outcome with only those ranges and notes that are news."""
        position = self.inputs
        for fault in outcome.faults:
            self.failures.append(
                InputFailure(case.name, position, fault.kind, fault.node, fault.op, fault.message)
            )
            new = Group(case, fault, outcome.size, position)
            group = self.groups.setdefault(fault.likeness, new)
            if outcome.size < group.size:
                new.count = group.count
                group = self.groups[fault.likeness] = new
            group.count += 1
        if outcome.error is not None:
            self._errors.append(outcome.error)
            self._worst = max(self._worst, (outcome.error, case.name))
            self._metric = outcome.metric
            self._same_class += outcome.same_class[0]
            self._rows += outcome.same_class[1]
        for dim, size in () if outcome.faults else case.dims.items():
            widen(self.passing, dim, ("", size, size))
        self.inputs, self.failed = position + 1, self.failed + bool(outcome.faults)
        ranges = {
            name: span for name, span in outcome.ranges.items() if widen(self.spans, name, span)
        }
        notes = tuple(note for note in outcome.notes if note not in self.notes)
        self.notes |= dict.fromkeys(notes)
        gaps = {re.sub(r"\d[\d.e+-]*", "", gap): gap for gap in outcome.not_checked}
        news = {like: gap for like, gap in gaps.items() if like not in self.not_checked}
        self.not_checked |= news
        return outcome._replace(ranges=ranges, notes=notes, not_checked=(*news.values(),))
