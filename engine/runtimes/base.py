"""What an engine is. It needs only a name and `execute`; other hooks let `bisect` say more."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from ..errors import GraphdbgError, OpError
from ..execution.dispatch import Dispatcher
from ..execution.kernel_calls import KernelCalls
from ..execution.machine import Machine
from ..host.child import Child, Crashed, TimedOut
from ..ir.cutting import Cutter
from ..ir.graph import Model, Node
from ..ir.traced import TracedOp
from ..values import Array, Value

# It would not load the model; it failed while running; one of those two, and it cannot tell which;
# it took its process down; or it never ended.
FailureKind: TypeAlias = Literal["refuses", "fails", "raises", "crashes", "hangs"]


@dataclass(frozen=True, eq=False)
class Attempt:
    """How one run ended: with outputs, or with a failure."""

    outputs: Mapping[str, Value] = field(default_factory=dict)
    failure: FailureKind | None = None
    reason: str = ""  # For the failure, in the words of whoever failed.
    # The optimisers that ran, in order, and whether each changed the graph.
    optimizers: Mapping[str, bool] = field(default_factory=dict)
    precisions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The kernels of each.
    gaps: Sequence[str] = ()  # What this run did not show, as `Engine.gaps` has it.
    engine: "Engine | None" = field(default=None, repr=False)  # Whose attempt it was.
    # The rest is from a compiler of modules.
    second_outputs: Mapping[str, Value] = field(default_factory=dict)  # Of one more call.
    ops: tuple[TracedOp, ...] = ()  # In the order in which it met them.
    suspect: TracedOp | None = None  # Where it failed, or first departed from the code.


class Leeway:
    """How an engine may round a node by design. Each method adds noise of about that size."""

    def operands(
        self, node: Node, operands: Sequence[Value], random: np.random.Generator
    ) -> Mapping[int, Array]:
        """Those that it narrows before it computes, by position."""
        return {}

    def results(
        self, node: Node, results: tuple[Value, ...], random: np.random.Generator
    ) -> tuple[Value, ...]:
        return results


class Engine:
    """Something that runs model files, with its options. It judges nothing."""

    name = ""
    format, noun = "onnx", "an ONNX model"  # What it runs, as that `Format` says it.

    def __init__(self, options: Mapping[str, str] = {}) -> None:
        self.options = dict(options)
        self.child = Child()

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        """Runs a file, in the child process. An OpError says that a value cannot be handed over."""
        raise NotImplementedError

    def run(self, model_path: Path, inputs: Mapping[str, Value], **limits: Any) -> Attempt:
        """Has the child process `execute`. `limits` are the keywords of `Child.call`."""
        try:
            return replace(self.child.call(self.execute, model_path, inputs, **limits), engine=self)
        except Crashed as end:
            return Attempt(failure="crashes", reason=f"it {end}")
        except TimedOut as end:
            return Attempt(failure="hangs", reason=f"it {end}")

    def close(self) -> None:
        """Ends the child process. Another run would start it again."""
        self.child.close()

    def with_options(self, options: Mapping[str, str]) -> Self:
        changed = copy(self)
        changed.options = {**self.options, **options}
        return changed

    def ready_for(self, ours: Dispatcher) -> Self:
        """The engine as it will run our model. Refuses a model or option that it cannot take."""
        if (theirs := ours.model.format).name != self.format:
            own = theirs.engine or "compile" * theirs.is_exported_from
            advice = f"; use the engine {own}" if own and own != self.name else ""
            raise GraphdbgError(f"{self.name} needs {self.noun}, and this is {theirs.noun}{advice}")
        return self

    def runs_parts(self, cutter: Cutter) -> bool:
        return not cutter.runs_in_place or cutter.model.format.engine == self.name

    def require_tensors(self) -> None:
        """Refuses a command that compares the tensors inside a run, if it cannot show them."""

    @property
    def argument(self) -> str:
        """What a command takes to find it."""
        return self.name

    @property
    def title(self) -> str:
        """The name, with the version and the device if those are known."""
        return self.name

    def files(self) -> list[Path]:
        """Those of the user's that decide its results."""
        return []

    @property
    def patience(self) -> float:
        """The seconds that it may take to load a small model. Some compile for minutes."""
        return 600

    @property
    def float16_caveat(self) -> str:
        """How it departs from float16's rounding, if it does."""
        return ""

    def leeway(self, model: Model) -> Leeway | None:
        """None if it computes each node of this model as exactly as its dtypes allow."""
        return None

    def gaps(self) -> list[str]:
        """What its users may meet, and a run here does not show."""
        return []

    def node_by_node(self, ours: Dispatcher) -> Dispatcher | None:
        """The other side for a comparison of each node. None if it can run only whole files."""
        return None

    def probed(self, model: Model, names: Collection[str], whole: Collection[str]) -> Any:
        """For `sweep`, in this process: the model with a probe on these tensors, or an OpError."""
        raise OpError(f"{self.name} has no probes")

    def profile(self, start: Machine, runs: int) -> KernelCalls:
        """For `profile --runtime`, which asks only a format's own engine."""
        raise NotImplementedError

    # What `bisect` tries, in this order, to get a right result.

    def exact_options(self) -> Mapping[str, str]:
        """The options that make it compute in full precision, the likeliest cure first."""
        return {}

    def levels(self) -> Mapping[str, Self]:
        """The engine at each of its levels or stages, from the plainest up to its present one."""
        return {}

    def plainest(self) -> Self | None:
        return next(iter(self.levels().values()), None)

    def without(self, optimizers: Collection[str]) -> Self | None:
        """The engine with some of `Attempt.optimizers` off. None if they cannot be turned off."""
        return None

    def hidden_optimizers(self, inside: str = "") -> Iterable[Sequence[str]]:
        """Ever longer lists of names that no attempt reports: of all, or inside one optimiser."""
        return ()

    def switches(self) -> Iterable[Self]:
        """Other settings, such as another device, for a fault that every level has."""
        return ()

    def rewritten(
        self, nodes: Sequence[Node], run: Callable[[Self], Attempt], scratch: Path
    ) -> Collection[Node]:
        """Those of a part's nodes that its optimisers change. `run` runs that part."""
        return nodes

    # For `repro`.

    def for_reproducer(self) -> Self:
        """With the options under which it shows best what a node's own kernel does."""
        return self

    @property
    def absence(self) -> str:
        """Says so, if its library is not installed though the model could be opened."""
        return ""

    def read_failure(self, text: str) -> tuple[str, bool]:
        """An error of its library's in fewer words, and whether it means that it lacks the op."""
        return text, False

    # The same engine in the user's own code.

    def opening_code(self, model_code: str) -> str:
        """One line that opens a model with these options. `model_code` is Python for its path."""
        return " ".join(f"{key}={value}" for key, value in self.options.items())

    def running_code(self) -> str:
        """For a reproducer: the body of `run(model_path, inputs)`, which names its outputs."""
        return (
            f"from {__package__} import find_engine\n"
            f"attempt = find_engine({self.name!a}, {self.options!a}).execute(model_path, inputs)\n"
            "return sys.exit(attempt.reason) if attempt.failure else attempt.outputs"
        )


class Compiler(Engine):
    """An engine that compiles the user's own module. It is given that file, and never a part."""

    saved_files: Sequence[str] = ()  # Those that `confined_to` saves ops in.

    def require_tensors(self) -> None:
        advice = f"use `bisect --engine {self.argument}`"
        raise GraphdbgError(f"{self.title} shows no tensor inside a run; {advice}")

    def variants(self) -> Mapping[str, Self]:
        """The ways in which its users call it, under words for each. The usual one has none."""
        return {"": self}

    def confined_to(self, ops: Collection[TracedOp], saving: Path | None = None) -> Self:
        """It compiles only these, and runs the others as written. `saving` is a folder for them."""
        raise NotImplementedError

    def tracing(self) -> Self | None:
        """At a level that only captures ops: the same, with a `suspect` in its attempts."""
        return None

    def write_script(self, script: Path, model_path: Path, *, is_whole: bool) -> None:
        """A reproducer of the ops that are saved beside it, or else of the whole module."""
        raise NotImplementedError

    def run_script(self, script: Path) -> str | None:
        """Runs that, in a child. A fault is told in words that start "it fails" or "it differs"."""
        raise NotImplementedError
