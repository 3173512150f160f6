"""Runs parts of the model on the runtime under test, and counts the runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine
from ....engine.execution.walk import walk_to_end
from ....engine.formats.onnx.parts import PartWriter
from ....engine.formats.onnx.runners.runtime import CPU, binary_file
from ....engine.formats.onnx.runners.whole_model import Attempt, RuntimeSetup, UserRunner
from ....engine.host.child import Child
from ...history.timeline import Timeline
from .reference import Part, Reference

# Up to this, a part holds its weights itself, as not every runner reads external data.
_INLINE_BYTES = 16 << 20
# A search has no known length. The bar is half full after this many trials, and never full.
_HALFWAY_TRIALS = 12
_SECONDS_ON_CPU, _SECONDS_ELSEWHERE = 30, 600  # Other engines may compile for minutes.
_TIMES_OUR_RUN = 20


@dataclass(frozen=True, slots=True)
class NodeByNode:
    """onnxruntime's CPU kernels, each on its own, so that every result is rounded to its dtype."""


Target: TypeAlias = RuntimeSetup | UserRunner | NodeByNode


def default_seconds(target: Target, reference: Reference) -> float:
    """The time limit of one trial."""
    on_cpu = isinstance(target, RuntimeSetup) and target.provider == CPU
    least = _SECONDS_ON_CPU if on_cpu else _SECONDS_ELSEWHERE
    return round(least + _TIMES_OUR_RUN * reference.seconds)


def _require_feedable(part: Part) -> None:
    """A limit of onnxruntime's Python side must not pass for a fault in the model."""
    for name, value in part.inputs.items():
        if isinstance(value, dict):
            declared = part.whole.graph.types.get(name)
            if not value or (declared and declared.map_values != dtypes.FLOAT32):
                raise GraphdbgError(
                    f"onnxruntime cannot be given {name}: from Python it takes only maps of "
                    "float32 that are not empty"
                )


class Trials:
    def __init__(
        self,
        reference: Reference,
        child: Child,
        folder: Path,
        seconds: float,
        timeline: Timeline,
    ) -> None:
        self.folder = folder  # For scratch files.
        self.count = 0
        self.activity = "running the whole model"
        self._reference, self._child = reference, child
        self._seconds, self._timeline = seconds, timeline
        self._writer = PartWriter(reference.model, folder, _INLINE_BYTES)
        self._written: tuple[Part, Path] | None = None

    def run(self, target: Target, part: Part) -> Attempt:
        self.count += 1
        self._report()
        if isinstance(target, NodeByNode):
            return self._run_node_by_node(part)
        if isinstance(target, RuntimeSetup):
            _require_feedable(part)
        file = self._file_of(part)
        return target.run(
            self._child, file, part.inputs, seconds=self._seconds, waiting=self._report
        )

    def _report(self) -> None:
        self._timeline.pause.check()
        share = self.count / (self.count + _HALFWAY_TRIALS)
        self._timeline.progress(f"trial {self.count}: {self.activity}", share)

    def _file_of(self, part: Part) -> Path:
        if part.is_whole and (file := binary_file(part.whole)):
            if not file.is_file():
                raise GraphdbgError(f"{file} is no longer there; load the model again")
            return file.absolute()
        if self._written is None or self._written[0] is not part:
            if self._written:
                self._written[1].unlink()
            # Each has a name of its own, since a runner may keep what it builds by the path.
            self._written = part, self._writer.write(part.proto, f"part{self.count}.onnx")
        return self._written[1]

    def _run_node_by_node(self, part: Part) -> Attempt:
        machine = Machine(Dispatcher(part.model, "onnxruntime"), part.inputs)
        if error := walk_to_end(machine, self._reference.reporter):
            return Attempt(failure="fails", reason=error.reason)
        return Attempt(machine.outputs())
