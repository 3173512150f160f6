"""Makes the calls of a bad step again, op by op under the recorder, on the state from before it.

The script's own tensors are only borrowed: it gets them back as it left them.
"""

import inspect
import math
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from .....engine.errors import LoadError
from .....engine.formats.ptgraph import TRAINING_FORMAT
from .....engine.formats.ptgraph.writing import write_model
from .....engine.formats.pytorch.arrays import to_array
from .....engine.formats.pytorch.settings import settings
from .....engine.formats.pytorch.state import Snapshot
from .....engine.ir.graph import Graph, Model
from ..notes import GRAPH, save_tensors, stack_of, unique_name
from . import events
from .events import Event, Fault, Given, Reference, Segment
from .nesting import items_in, mapped
from .norms import kind_of, norms_of
from .recording import StepRecorder
from .script import Names
from .tape import Tape
from .updates import Update

_INEXACT = "the graph is not quite the real step"


def save_step(tape: Tape, names: Names, fault: Fault, folder: Path) -> list[str]:
    """Gives notes on how the graph differs from the real step. It may make the fault more exact."""
    step = _events_of_step(tape.segments, fault)
    replay = _Replay(step, names, tape.all_weights, sys._getframe())
    variables = {name: tape.reference_to(tensor) for name, tensor in names.variables.items()}
    start = Snapshot(replay.borrowed)
    try:
        with settings(0), warnings.catch_warnings(action="ignore"):
            inputs = replay.rewind()
            model = replay.record(variables)
    finally:
        start.restore()
    write_model(model, folder / GRAPH)
    save_tensors(folder / unique_name("call", ".npz"), inputs)
    if fault.phase == "backward" and fault.kind != "when" and (first := replay.first_bad_pass):
        fault.variables, fault.stack = first.variables, stack_of(first.summaries())
    return replay.differences(fault)


def save_no_step(folder: Path) -> None:
    """A graph with no nodes, so that the capture still opens, for its history."""
    save_tensors(folder / unique_name("call", ".npz"), {})
    write_model(Model(Graph("training step", (), (), []), TRAINING_FORMAT), folder / GRAPH)


def _events_of_step(segments: Sequence[Segment], fault: Fault) -> list[Event]:
    """All that has an effect on the weights, since the earliest thing that the fault needs."""
    working = [at for at, segment in enumerate(segments) if segment.has_work]
    start = len(segments) - 1 if fault.events else max(working, default=0)
    while True:
        roots = [event for segment in segments[start:] for event in segment.roots]
        found = _with_needs([*roots, *fault.events])
        if not found or any(event.function is None for event in found):
            raise ValueError("it builds on a pass from before the last update of its weights")
        earliest = min(segments.index(event.segment) for event in found)
        if earliest >= start:
            return sorted(found, key=lambda event: event.number)
        start = earliest


def _with_needs(roots: Iterable[Event]) -> set[Event]:
    found, waiting = set[Event](), list(roots)
    while waiting:
        if (event := waiting.pop()) not in found:
            found.add(event)
            waiting += event.needs
    return found


class _Replay:
    def __init__(
        self, step: list[Event], names: Names, weights: list[Tensor], outermost: FrameType
    ) -> None:
        self._step, self._names = step, names
        self._states = [event.state for event in step if event.state]
        self._updates = [event.function for event in step if isinstance(event.function, Update)]
        inside = (weight for state in self._states for weight, _ in state.learning)
        self._weights = list({id(weight): weight for weight in (*inside, *weights)}.values())
        self._buffers = [buffer for state in self._states for buffer in state.buffers]
        values = (x for state in self._states for _, own in state.attributes for x in own.values())
        self._loose = [value for value in values if torch.is_tensor(value) and value.is_leaf]
        modules, buffers = [state.module for state in self._states], [x[2] for x in self._buffers]
        self.borrowed = [*modules, *self._weights, *buffers, *self._loose]
        self._recorder = StepRecorder(names.modules, outermost)
        self._inputs: dict[Given, Tensor] = {}
        self._results: dict[Event, list[Tensor]] = {}
        self._first_numbers: dict[Event, int] = {}
        self._losses: dict[Event, float] = {}
        self._has_bad_weights = self._was_on_device = False
        self.first_bad_pass: Event | None = None

    # The state from before the step.

    def rewind(self) -> dict[str, Any]:
        """Gives the script's tensors copies of their old values, on the CPU. Returns the inputs."""
        for update in (x for x in self._updates if x.is_done and not x.has_copies):
            reason = "LBFGS" if update.needs_closure else "--no-copy"
            raise ValueError(f"with {reason}, the weights from before an update are not kept")
        seen: set[object] = set()

        def give(name: str, tensor: Tensor, copy: Tensor | None) -> None:
            if id(tensor) not in seen and not torch.nn.parameter.is_lazy(tensor):
                seen.add(id(tensor))
                self._was_on_device |= not tensor.is_cpu
                tensor.grad = None
                tensor.data = tensor.data.to("cpu", copy=True) if copy is None else copy.cpu()
                self._recorder.give(name, tensor, is_constant=True)

        for weight in self._weights:
            copies = (update.before(weight) for update in self._updates)
            give(self._names.of(weight), weight, next((x for x in copies if x is not None), None))
        for table, key, buffer, copy in self._buffers:
            if (id(table), key) not in seen:  # A module may put a new one there at each call.
                seen.add((id(table), key))
                name, table[key] = self._names.tensors.get(id(table[key]), key), buffer
                give(name, buffer, copy)
        for tensor in self._loose:
            give(self._names.tensors.get(id(tensor), "constant"), tensor, None)
        for update in self._updates:
            update.prepare(self._own_state)
        return self._give_inputs()

    def _own_state(self, value: Tensor, weight: Tensor | None, key: str) -> Tensor:
        own = value.detach().to("cpu", copy=True)
        name = key if weight is None else f"{self._names.of(weight)}.{key}"
        self._recorder.give(name, own, is_constant=True)
        return own

    def _give_inputs(self) -> dict[str, Any]:
        """Each goes by the script's name for it, or else by that of the argument."""
        values = {}
        for event in self._step:
            for argument, value in _named_arguments(event):
                for given in (x for x in items_in(value, Given) if x not in self._inputs):
                    own = given.copy.to("cpu", copy=True).requires_grad_(given.requires_grad)
                    name = self._names.tensors.get(id(given.original()), argument)
                    name = self._recorder.give(name, own, is_constant=False)
                    self._inputs[given], values[name] = own, to_array(given.copy.cpu())
        return values

    # The calls.

    def record(self, variables: Mapping[str, Reference | None]) -> Model:
        recorder = self._recorder
        with recorder.step():
            for event in self._step:
                self._repeat(event)
                for name, made in variables.items():
                    if isinstance(made, events.Made) and made.event is event:
                        recorder.variables[name] = self._results[event][made.position]
            if not self._losses:
                for result in self._results.get(self._step[-1], ()):
                    recorder.add_output(result)
            moved = recorder.add_new_weights(self._weights)
            self._has_bad_weights = _holds_nonfinite(moved)
        return recorder.model()

    def _repeat(self, event: Event) -> None:
        function = event.function
        if isinstance(function, Update) and function.needs_closure:
            return
        args, kwargs = mapped(self._value_of, Reference | torch.device, event.arguments)
        if event.state:
            event.state.restore()
        is_upkeep = event.kind == "update" or (bool(self._losses) and not event.autograd_numbers)
        self._first_numbers[event] = self._recorder.begin_call(event.stack, is_upkeep=is_upkeep)
        with event.modes.applied():
            if event.kind != "backward":
                self._results[event] = items_in(_on_host(function, args, kwargs))
                return
            losses = items_in(args[0])
            with torch._C._DisableTorchDispatch():
                self._losses[event] = sum(float(x.double().sum()) for x in losses) / event.scale
            self._recorder.add_output(losses[0], "loss" if event.scale == 1 else "scaled_loss")
            with self._recorder.backward_pass(losses[0], self._weights):
                _on_host(function, args, kwargs)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        if not self.first_bad_pass and _holds_nonfinite(gradients):
            self.first_bad_pass = event

    def _value_of(self, reference: Any) -> Any:
        match reference:
            case Given():
                return self._inputs[reference]
            case events.Made(event, position):
                return self._results[event][position]
            case events.MadeInside(event, offset, output):
                return self._recorder.made(self._first_numbers[event] + offset, output)
            case events.Weight(tensor):
                return tensor
            case events.GradientOf(weight):
                return weight.grad
            case events.Draws(state):
                return None if state is None else torch.Generator().set_state(state)
            case torch.device():
                return torch.device("cpu")
        raise LoadError("it uses a tensor whose making was not seen")

    # Was that the real step?

    def differences(self, fault: Fault) -> list[str]:
        notes = []
        if self._was_on_device:
            notes.append("the step was replayed on the CPU, whose rounding and draws are others")
        for event, loss in self._losses.items():
            both = event.loss, loss
            if not (math.isclose(*both, rel_tol=1e-2, abs_tol=1e-6) or all(map(math.isnan, both))):
                notes.append(f"{_INEXACT}: its loss is {loss:.4g}, not {event.loss:.4g}")
                break
        if (error := self._recorder.error) and fault.kind != "error":
            notes.append(f"the replay ended early, with {str(error)[:200]}")
        is_shown = {
            "forward": True,
            "backward": bool(self.first_bad_pass),
            "update": self._has_bad_weights,
        }
        if fault.kind in ("nan", "inf") and not is_shown[fault.phase]:
            notes.append(f"{_INEXACT}: the fault does not show in it")
        return notes


def _holds_nonfinite(tensors: Sequence[Tensor]) -> bool:
    with torch._C._DisableTorchDispatch():
        return bool(kind_of(norms_of(tensors)))


def _named_arguments(event: Event) -> list[tuple[str, Any]]:
    args, kwargs = event.arguments
    function: Any = event.function
    if event.state:
        function, args = args[0].forward, args[1:]
    names = []
    with suppress(TypeError, ValueError):  # One that is written in C has no signature.
        formals = inspect.signature(function).parameters.values()
        names = [formal.name for formal in formals if formal.kind is formal.POSITIONAL_OR_KEYWORD]
    named = [*zip([*names, *["input"] * len(args)], args), *kwargs.items()]
    inner = (item for _, value in named if isinstance(value, Mapping) for item in value.items())
    return [(str(name), value) for name, value in (*inner, *named) if str(name).isidentifier()] + [
        ("input", event.arguments)
    ]


def _on_host(function: Any, args: Any, kwargs: Any) -> Any:
    """Makes the call with no move to a device."""
    name = getattr(function, "__name__", "")
    if name in ("cuda", "pin_memory"):
        return args[0]
    if name == "to":
        args = ["cpu" if type(value) in (str, int) else value for value in args]
    return function(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
