"""What `exec` keeps of a program: its calls, or a step of its training."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from ...engine.records import record
from .common import UNLISTED
from .judgement import Judged
from .training import TrainingHistory

# As in a new SessionOptions.
_DEFAULTS = ("ORT_ENABLE_ALL", "ORT_SEQUENTIAL", "DEFAULT")
# A capture may be a stranger's, and must not have onnxruntime read or write a file.
_NAMES_A_FILE = ("file", "path", "folder", "dir", "ep.context", "save", "dump")
_VERDICTS = {"load": "did not load", "error": "failed", "when": "met the condition"}


@record
class StackFrame:
    file: str
    line: int
    function: str
    text: str


@record
class Caught:
    """The first call, or step of training, that went wrong."""

    kind: Literal["load", "error", "nan", "inf", "when"]
    message: str
    method: str
    call: int  # From 1, over all the models of its process. A load is 0. In training, the update.
    stack: tuple[StackFrame, ...]  # Outermost first.
    inputs: Path | None
    phase: Literal["forward", "backward", "update"] | None = None  # Only in training.
    variables: Mapping[str, int] = field(default_factory=dict)  # The script's own, such as `step`.
    rank: int | None = None

    @property
    def verdict(self) -> str:
        """Completes "call 3 of model.onnx"."""
        value = "NaN" if self.kind == "nan" else "Inf"
        return _VERDICTS.get(self.kind) or f"{'gave' if self.phase else 'returned'} {value}"


@record
class Capture:
    """The kept calls of one model."""

    folder: Path
    name: str  # Of the model's file, or of the PyTorch module's class.
    model: Path | None  # None if PyTorch's run could not be kept as a graph.
    session: Mapping[str, Any] | None  # The providers and options, in onnxruntime's own names.
    caught: Caught | None
    calls: tuple[Path, ...]
    changed: tuple[Path, ...]  # The model's files that are no longer as they were.
    notes: tuple[str, ...] = ()  # How it falls short of what the program ran.
    interpreter: Mapping[str, Any] | None = None  # In place of a session, how LiteRT was set up.
    history: TrainingHistory | None = field(default=None, metadata=UNLISTED)

    @property
    def inputs(self) -> Path | None:
        """Those that it opens on: of the caught call, or else of the first."""
        return self.caught.inputs if self.caught else next(iter(self.calls), None)

    @property
    def engine(self) -> str | None:
        """The one that the program ran the model on, unless that is PyTorch."""
        return "onnxruntime" if self.session else "litert" if self.interpreter else None

    @property
    def settings(self) -> dict[str, str]:
        """What the program had changed in onnxruntime's session."""
        if not self.session:
            return {}
        changed = {
            name: value
            for name, value in self.session["options"].items()
            if value not in _DEFAULTS and value != name.startswith("enable_")
        }
        changed |= self.session["config"]
        if disabled := self.session["disabled_optimizers"]:
            changed["disabled_optimizers"] = ",".join(disabled)
        return {name: str(value) for name, value in changed.items()}

    @property
    def engine_options(self) -> dict[str, str]:
        """The options that make its engine run as it did in the program."""
        if self.interpreter:
            return {key: str(self.interpreter[key]) for key in ("kernels", "num_threads")}
        first = next(iter(self.session["providers"] if self.session else ()), "CPU")
        options = {} if first.startswith(("CPU", "Azure")) else {"provider": first}
        safe = (name for name in self.settings if not any(word in name for word in _NAMES_A_FILE))
        return options | {name: self.settings[name] for name in safe}


@record
class Watched(Judged):
    exit_code: int  # The program's; negative if a signal ended it.
    caught: Caught | None
    captures: tuple[Capture, ...]  # The one with the fault, or else the most calls, comes first.
