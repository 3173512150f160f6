"""What `bisect` finds."""

from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.records import record
from .common import UNLISTED, NodeInfo
from .notebook import Displayed

Verdict: TypeAlias = Literal["agrees", "optimizer", "kernel", "refused", "crash"]


@record
class Bisected(Displayed):
    """Who makes a runtime get the model wrong. After Ctrl-C, as much as was known by then."""

    verdict: Verdict | None  # None only if it was interrupted.
    runtime: str  # With its version and provider, or the runner's file.
    symptom: str | None
    level: str | None  # The lowest at which it is wrong: disabled, basic, extended, layout or all.
    optimizers: tuple[str, ...]  # A smallest set without which it is right.
    nodes: tuple[str, ...]
    places: tuple[NodeInfo, ...]  # The same nodes, with their ops, modules and source lines.
    workaround: str | None  # A line of Python, confirmed by a run.
    folder: str | None  # Of the reproducer, if one was written.
    reproduced: bool | None  # Whether its script shows the fault.
    trials: int
    interrupted: bool
    notes: tuple[str, ...]

    @property
    def has_finding(self) -> bool:
        return self.verdict not in ("agrees", None)


@record
class WholeRun:
    """One run of the whole model on onnxruntime, with its optimisers on."""

    outcome: Literal["agrees", "differs", "fails", "runs"]  # `runs`: there is nothing to expect.
    message: str | None
    is_finding: bool = field(metadata=UNLISTED)  # Not if a habit or gap of onnxruntime explains it.
