"""What `bisect` finds."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.ir.origin import Source
from ...engine.records import record
from .common import NodeInfo
from .judgement import Judged

Verdict: TypeAlias = Literal["agrees", "precision", "optimizer", "kernel", "refused", "crash"]


@record
class Bisected(Judged):
    """Who makes an engine get the model wrong. After Ctrl-C, as much as was known by then."""

    verdict: Verdict | None  # None only if it was interrupted.
    runtime: str  # With its version and device, or the user's file.
    symptom: str | None
    error: float | None  # Its size, as a relative L2 distance, if an output is wrong.
    error_elsewhere: float | None  # For `precision`: what is left when `nodes` are right.
    level: str | None  # The lowest level, or the first stage, at which it is wrong.
    optimizers: tuple[str, ...]  # A smallest set without which it is right.
    settings: Mapping[str, str]  # A smallest change to the engine's options that cures it.
    nodes: tuple[str, ...]
    places: tuple[NodeInfo, ...]  # The same nodes, with their ops, modules and source lines.
    source: Source | None
    ops: tuple[str, ...]  # For torch.compile: the fewest that it must compile, as it names them.
    workaround: str | None  # A line of Python, or for llama.cpp a command; confirmed by a run.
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
    # The kernels that ran in each precision, if the engine tells. Each is named after its nodes.
    precisions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # For more precision, if that cures it.
    settings: Mapping[str, str] = field(default_factory=dict)
    rounding: str | None = None  # How far the engine's own way of rounding moves an output.
