"""What is kept of each call that a training script makes, so that it can be made again."""

import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import FrameSummary
from types import FrameType
from typing import Any, Literal

import numpy as np
import torch

Kind = Literal["op", "module", "backward", "update"]
_LARGEST_COPIED_BUFFER = 4 << 20


class Reference:
    """Stands for a tensor or a generator in the arguments of an event."""


@dataclass(eq=False, slots=True)
class Given(Reference):
    """It came from outside the step, as a batch does."""

    copy: torch.Tensor
    original: weakref.ref[torch.Tensor]
    requires_grad: bool


@dataclass(eq=False, slots=True)
class Made(Reference):
    event: "Event"
    position: int  # Among the tensors of its result.


@dataclass(eq=False, slots=True)
class MadeInside(Reference):
    """A module has passed it on by a hook or an attribute. It is known by autograd's numbering."""

    event: "Event"
    offset: int
    output: int


@dataclass(eq=False, slots=True)
class Weight(Reference):
    tensor: torch.Tensor


@dataclass(eq=False, slots=True)
class GradientOf(Reference):
    weight: torch.Tensor


@dataclass(eq=False, slots=True)
class Draws(Reference):
    """A generator of the script's own. Only one on the CPU has a state that serves a replay."""

    state: torch.Tensor | None


class Lost(Reference):
    """It has a gradient, but the calls that made it were not seen."""


class Modes:
    """The settings and the random state under which a call was made."""

    def __init__(self, *, with_python: bool) -> None:
        self.has_grad, self.draws = torch.is_grad_enabled(), torch.default_generator.get_state()
        devices = (device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device))
        self.autocast = next(map(torch.get_autocast_dtype, devices), None)
        self.python_draws: Any = (random.getstate(), np.random.get_state()) if with_python else None

    @contextmanager
    def applied(self) -> Iterator[None]:
        torch.default_generator.set_state(self.draws)
        if self.python_draws:
            random.setstate(self.python_draws[0])
            np.random.set_state(self.python_draws[1])
        is_on = self.autocast is not None
        with torch.set_grad_enabled(self.has_grad), torch.autocast("cpu", self.autocast, is_on):
            yield


class ModuleState:
    """What a module and those inside it were like at a call: their attributes and buffers."""

    def __init__(self, module: torch.nn.Module, *, copies_buffers: bool = True) -> None:
        self.module = module
        self.attributes = [(inner, vars(inner).copy()) for inner in module.modules()]
        tables = [(inner._parameters, inner._buffers) for inner, _ in self.attributes]
        weights = (x for own, _ in tables for x in own.values() if x is not None)
        self.learning = [(weight, weight.requires_grad) for weight in weights]
        self.buffers = [
            (own, name, buffer, buffer.detach().clone() if _is_copied(buffer) else None)
            for _, own in tables
            for name, buffer in own.items()
            if buffer is not None and copies_buffers
        ]

    def restore(self) -> None:
        """A tensor that an earlier call of the step has left there is kept as it was replayed."""
        for inner, attributes in self.attributes:
            own = vars(inner)
            made = [key for key, x in attributes.items() if torch.is_tensor(x) and not x.is_leaf]
            replayed = {key: own[key] for key in made if key in own}
            own.clear()
            own.update(attributes | replayed)
        for weight, learns in self.learning:
            if weight.requires_grad != learns:
                weight.requires_grad = learns


def _is_copied(buffer: torch.Tensor) -> bool:
    """A large one is a table or a mask, which does not change."""
    is_lazy = torch.nn.parameter.is_lazy(buffer)
    return not is_lazy and buffer.numel() * buffer.element_size() <= _LARGEST_COPIED_BUFFER


@dataclass(eq=False)
class Segment:
    """What the script did up to one update, since the one before."""

    # The events that have an effect on the weights. They hold the others that they need.
    roots: list["Event"] = field(default_factory=list)
    events: weakref.WeakSet["Event"] = field(default_factory=weakref.WeakSet)

    def of_kind(self, kind: Kind) -> list["Event"]:
        return [event for event in self.roots if event.kind == kind]

    @property
    def has_work(self) -> bool:
        """Whether it has a pass of its own, unlike the second of two updates in a row."""
        return any(event.kind == "backward" or event.autograd_numbers for event in self.events)

    def drop(self) -> None:
        """A running total of losses would otherwise keep every batch alive."""
        for event in list(self.events):
            event.function, event.arguments, event.needs, event.state = None, ((), {}), [], None
        self.roots = []


@dataclass(eq=False)
class Event:
    """One call. Its `function` is None once its segment has been dropped."""

    number: int
    kind: Kind
    segment: Segment
    function: Callable[..., Any] | None
    arguments: Any  # Positional and by keyword, with a Reference for each tensor.
    needs: list["Event"]
    modes: Modes
    stack: list[tuple[str, int, str]]
    state: ModuleState | None = None
    autograd_numbers: range = range(0)
    # For a backward pass.
    loss: float = 0
    scale: float = 1
    variables: dict[str, int] = field(default_factory=dict)

    def summaries(self) -> list[FrameSummary]:
        return [FrameSummary(*frame) for frame in self.stack]


@dataclass
class Fault:
    kind: Literal["nan", "inf", "error", "when"]
    phase: Literal["forward", "backward", "update"]
    message: str
    variables: dict[str, int]
    stack: list[dict[str, Any]]
    events: list[Event] = field(default_factory=list)  # To replay, besides the step's roots.
    is_own: bool = True  # False where it came from another rank, or is the same on all.


def frames() -> Iterator[FrameType]:
    """From the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def light_stack() -> list[tuple[str, int, str]]:
    """File, line and function, outermost first. It holds no frame, and reads no source."""
    return [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in frames()][::-1]
