"""onnxruntime as an engine.

Its options go by onnxruntime's own names: `provider`, `disabled_optimizers` (with commas between
them), those of `_SESSION_OPTIONS`, and any entry of the session's config, which has a dot in it.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import onnx

from .. import dtypes
from ..errors import GraphdbgError, OpError, did_you_mean
from ..execution.dispatch import Dispatcher
from ..execution.kernel_calls import KernelCalls
from ..execution.machine import Machine
from ..formats.onnx.exporter import nested_nodes
from ..formats.onnx.runners import runtime
from ..formats.onnx.runners.probing import ProbedModel
from ..formats.onnx.runners.runtime_profile import profile_whole_model
from ..host.threads import thread_count
from ..ir.graph import Model, Node
from ..values import Value
from .base import Attempt, Engine

_PROVIDER, _LEVEL, _DISABLED = "provider", "graph_optimization_level", "disabled_optimizers"
_ENUMS = {
    _LEVEL: "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}
_SESSION_OPTIONS = (
    *_ENUMS,
    *("intra_op_num_threads", "inter_op_num_threads", "use_deterministic_compute"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
)
_SAVE_AS = "optimized_model_filepath"
_INFO = 1  # The level of the log at which each optimiser says whether it changed the graph.
_LOGGED_OPTIMIZER = re.compile(r"GraphTransformer (\S+) modified: (\d)(?: with status: (\w+))?")
# What it says when it lacks the op or its version, whatever the inputs.
_UNSUPPORTED = ("NOT_IMPLEMENTED", "is not a registered function/op", "is under development")
_WORD_IN_LIBRARY = re.compile(rb"N11onnxruntime\d+([A-Z]\w+)E\0|\0([A-Z][a-z]\w{4,50})(?=\0)")
_LIKE_A_RULE = re.compile(r"(Eliminate|Fuse)[A-Za-z]+|\w+(Elimination|Fusion|Rewrite)")


class OnnxRuntime(Engine):
    name = "onnxruntime"

    def __init__(self, options: Mapping[str, str] = {}) -> None:
        super().__init__(options)
        self.child, self._threads = runtime.child, thread_count()

    def close(self) -> None:
        """The child stays, since every session shares it."""

    def ready_for(self, ours: Dispatcher) -> Self:
        super().ready_for(ours)
        self.child.start()
        # Naming no provider spares this process the import of onnxruntime.
        named = self.options.get(_PROVIDER) or ours.provider
        provider = runtime.resolve_provider(named) if named else runtime.CPU
        values = {
            key: _session_option(key, text)
            for key, text in self.options.items()
            if key not in (_PROVIDER, _DISABLED) and "." not in key
        }
        # From here on they are spelt as in Python.
        spelt = {key: str(getattr(value, "name", value)) for key, value in values.items()}
        return self.with_options({**spelt, _PROVIDER: provider})

    @property
    def _provider(self) -> str:
        return self.options.get(_PROVIDER, runtime.CPU)

    @property
    def _disabled(self) -> list[str]:
        return sorted(re.findall(r"[^,;\s]+", self.options.get(_DISABLED, "")))

    @property
    def title(self) -> str:
        version = runtime.import_onnxruntime().__version__
        return f"onnxruntime {version} on {self._provider.removesuffix('ExecutionProvider')}"

    @property
    def patience(self) -> float:
        return 30 if self._provider == runtime.CPU else super().patience

    @property
    def float16_caveat(self) -> str:
        habit = "on a CPU, onnxruntime skips the float16 rounding between nodes"
        return f"{habit}, which hides overflows" if self._provider == runtime.CPU else ""

    def node_by_node(self, ours: Dispatcher) -> Dispatcher:
        backend = "numpy" if ours.backend == self.name else self.name
        return Dispatcher(ours.model, backend, self.options.get(_PROVIDER) or ours.provider)

    def run(self, model_path: Path, inputs: Mapping[str, Value], **limits: Any) -> Attempt:
        attempt, optimizers = super().run(model_path, inputs, **limits), {}
        for name, modified, status in _LOGGED_OPTIMIZER.findall(self.child.log()):
            optimizers[name] = optimizers.get(name) or modified == "1" or status not in ("", "OK")
        return replace(attempt, optimizers=optimizers)

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        options = runtime.import_onnxruntime().SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _INFO, self._threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for key, text in self.options.items():
            if "." in key:
                options.add_session_config_entry(key, text)
            elif key not in (_PROVIDER, _DISABLED):
                setattr(options, key, text if key == _SAVE_AS else _session_option(key, text))
        try:
            session = runtime.open_session(
                str(model_path), options, self._provider, disabled_optimizers=self._disabled
            )
        except OpError as error:
            return Attempt(failure="refuses", reason=str(error).removeprefix("onnxruntime: "))
        runtime.require_exchangeable(session)
        taken = (*session.get_inputs(), *session.get_overridable_initializers())
        given = {port.name: inputs[port.name] for port in taken if port.name in inputs}
        _require_feedable(taken, given)
        try:
            outputs = runtime.run_session(session, given)
        except OpError as error:
            return Attempt(failure="fails", reason=str(error).removeprefix("onnxruntime: "))
        named = {port.name: value for port, value in zip(session.get_outputs(), outputs)}
        return Attempt(named, gaps=runtime.fallbacks(session, self._provider))

    def probed(self, model: Model, names: Collection[str], whole: Collection[str]) -> ProbedModel:
        return ProbedModel(model, names, whole)

    def profile(self, start: Machine, runs: int) -> KernelCalls:
        timed = profile_whole_model(start.model, start.inputs, self._provider, runs)
        return replace(timed, notes=[f"not timed: {gap}" for gap in timed.notes])

    def levels(self) -> Mapping[str, Self]:
        present = _session_option(_LEVEL, self.options.get(_LEVEL, "all"))
        levels = sorted(type(present).__members__.values(), key=int)
        return {
            _short_name(level.name): self.with_options({_LEVEL: level.name})
            for level in levels[: levels.index(present) + 1]
        }

    def without(self, optimizers: Collection[str]) -> Self:
        return self.with_options({_DISABLED: ",".join(sorted({*self._disabled, *optimizers}))})

    def hidden_optimizers(self, inside: str = "") -> Iterator[Sequence[str]]:
        """One optimiser in the log stands for many rewrite rules, which can be disabled singly."""
        if "RuleBased" in inside:
            yield list(filter(_LIKE_A_RULE.fullmatch, _words_in_library()))
        if "RuleBased" in inside or not inside:
            yield _words_in_library()

    def switches(self) -> Iterable[Self]:
        return [self.with_options({_PROVIDER: runtime.CPU})] * (self._provider != runtime.CPU)

    def rewritten(
        self, nodes: Sequence[Node], run: Callable[[Self], Attempt], scratch: Path
    ) -> Collection[Node]:
        file = scratch / "optimized.onnx"
        weights = {"session.optimized_model_external_initializers_file_name": f"{file.name}.data"}
        if run(self.with_options({_SAVE_AS: str(file), **weights})).failure not in (None, "fails"):
            return nodes  # It did not get as far as saving the graph.
        optimized = onnx.load(file, load_external_data=False)
        intact = set(map(_wiring, nested_nodes(optimized.graph.node)))
        return {node for node in nodes if _wiring(node.parsed) not in intact}

    def for_reproducer(self) -> Self:
        return self.with_options({_LEVEL: "ORT_DISABLE_ALL"})

    @property
    def absence(self) -> str:
        return "" if find_spec(self.name) else f"onnxruntime is not installed: {runtime.INSTALL}"

    def read_failure(self, text: str) -> tuple[str, bool]:
        reason = runtime.explained(OpError(text)).removeprefix("onnxruntime: ")
        return reason, any(sign in text for sign in _UNSUPPORTED)

    def opening_code(self, model_code: str, separator: str = "; ") -> str:
        settings, arguments = [], [model_code]
        for key, text in self.options.items():
            if "." in key:
                settings.append(f"options.add_session_config_entry({key!a}, {text!a})")
            elif key in _SESSION_OPTIONS:
                owner = f"onnxruntime.{_ENUMS[key]}." if key in _ENUMS else ""
                settings.append(f"options.{key} = {owner}{text}")
        if settings:
            settings.insert(0, "options = onnxruntime.SessionOptions()")
            arguments.append("options")
        if self._provider != runtime.CPU or not (settings or self._disabled):
            arguments.append(f"providers={[self._provider]!a}")
        if self._disabled:
            arguments.append(f"disabled_optimizers={self._disabled!a}")
        opening = f"session = onnxruntime.InferenceSession({', '.join(arguments)})"
        return separator.join([*settings, opening])

    def running_code(self) -> str:
        lines = [
            "import os",
            "os.environ['ORT_DISABLE_TELEMETRY'] = '1'",
            "import onnxruntime",
            f"onnxruntime.set_default_logger_severity({runtime.ONLY_FATAL})",
            self.opening_code("model_path", "\n"),
            "names = [port.name for port in session.get_outputs()]",
            "return dict(zip(names, session.run(None, inputs)))",
        ]
        return "\n".join(lines)


ENGINE = OnnxRuntime


def _session_option(key: str, text: str) -> Any:
    """The value that an attribute of SessionOptions gets from the user's text."""
    if key not in _SESSION_OPTIONS:
        known = (_PROVIDER, _DISABLED, *_SESSION_OPTIONS)
        hint = did_you_mean(key, known) or f", only {', '.join(known)} and its config entries"
        raise GraphdbgError(f"onnxruntime has no option {key}{hint}")
    kind = type(getattr(runtime.import_onnxruntime().SessionOptions(), key))
    if kind is int:
        if not re.fullmatch("[0-9]{1,4}", text):
            raise GraphdbgError(f"{key} must be a number of threads, not {text}")
        return int(text)
    choices = {"true": True, "false": False} if kind is bool else kind.__members__
    for name, value in choices.items():
        if text.lower() in (name.lower(), _short_name(name), str(int(value))):
            return value
    raise GraphdbgError(f"{key} must be one of {', '.join(map(_short_name, choices))}, not {text}")


def _short_name(member: str) -> str:
    """`basic` for ORT_ENABLE_BASIC, and `disabled` for ORT_DISABLE_ALL."""
    return "disabled" if "DISABLE" in member else re.sub("^ORT_(ENABLE_)?", "", member).lower()


def _require_feedable(ports: Iterable[Any], given: Mapping[str, Value]) -> None:
    """A limit of onnxruntime's Python side must not pass for a fault in the model."""
    for port in ports:
        value = given.get(port.name)
        if isinstance(value, dict) and not (value and "tensor(float)" in port.type):
            raise OpError(
                f"onnxruntime cannot be given {port.name}: from Python it takes only maps of "
                f"{dtypes.FLOAT32} that are not empty"
            )


@cache
def _words_in_library() -> list[str]:
    """The class names and capitalised words in onnxruntime's native library.

    It has no list of its rewrite rules and does not log them, but their names are among these.
    Disabling a name that it does not know does nothing.
    """
    session_class = runtime.import_onnxruntime().capi._pybind_state.InferenceSession
    library = Path(sys.modules[session_class.__module__].__file__ or "")
    matches = _WORD_IN_LIBRARY.findall(library.read_bytes())
    return sorted({(class_name or word).decode() for class_name, word in matches})


def _wiring(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.op_type, tuple(node.input), tuple(node.output)
