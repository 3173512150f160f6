"""What `bisect` finds."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from ...engine.ir.origin import Source
from ...engine.records import record
from .common import NodeInfo
from .judgement import Judged

Verdict: TypeAlias = Literal["agrees", "optimizer", "kernel", "refused", "crash"]


@record
class Bisected(Judged):
    """Who makes an engine get the model wrong. After Ctrl-C, as much as was known by then."""

    verdict: Verdict | None  # None only if it was interrupted.
    runtime: str  # With its version and device, or the user's file.
    symptom: str | None
    level: str | None  # The lowest at which it is wrong: disabled, basic, extended, layout or all.
    optimizers: tuple[str, ...]  # A smallest set without which it is right.
    settings: Mapping[str, str]  # A smallest change to the engine's options that cures it.
    nodes: tuple[str, ...]
    places: tuple[NodeInfo, ...]  # The same nodes, with their ops, modules and source lines.
    source: Source | None
    workaround: str | None  # A line of Python, confirmed by a run.
    folder: str | None  # Of the reproducer, if one was written.
    files: tuple[str, ...]
    reproduced: bool | None  # Whether its script shows the fault.
    trials: int
    interrupted: bool
    notes: tuple[str, ...]


@record
class WholeRun:
    """One run of the whole model on an engine, with its optimisers on."""

    # `runs`: there is nothing to expect. `skipped`: a value cannot be handed to the engine.
    outcome: Literal["agrees", "differs", "fails", "runs", "skipped"]
    message: str | None
