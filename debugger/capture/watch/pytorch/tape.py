"""Notes what a training script does between its modules, cheaply enough to do so at every step.

A module's call is one event, and the tape is off inside it. As in autograd, a live tensor holds
the events that made it, so what the script has let go of, such as a validation pass, vanishes.
"""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._C._autograd import _get_sequence_nr  # pyright: ignore
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from ..notes import Notes
from . import events
from .events import Event, Given, Kind, Modes, ModuleState, Reference, Segment
from .nesting import items_in, mapped

_MOST_SEGMENTS, _MOST_ROOTS, _MOST_RECENT = 8, 20_000, 16
_DATA_SET_BYTES = 16 << 20  # An op on a tensor this large is no part of the step; its result is.
_SWEEP_BYTES, _EVENT_BYTES = 64 << 20, 10_000
_NO_TENSOR_RESULTS = """
    backward item tolist numpy size dim numel stride data_ptr untyped_storage element_size
    is_contiguous is_floating_point is_complex __bool__ __float__ __int__ __index__ __len__
    __hash__ __repr__ __format__ __array__ __deepcopy__ __reduce_ex__ __setstate__
"""
_UNSEEN = frozenset(_NO_TENSOR_RESULTS.split())
_TESTS = frozenset({"item", "__float__", "isnan", "isinf", "isfinite"})
_SELECTIONS = frozenset({"__getitem__", "index_select", "split", "chunk", "unbind", "narrow"})
# These change a tensor, but not its version.
_SETTERS = frozenset({"__set__", "requires_grad_", "detach_", "register_hook"})
_WRITERS = frozenset({"__setitem__", "__set__", "__iadd__", "__isub__", "__imul__", "__idiv__"})


class Listener(Protocol):
    def before_gradient_is_read(self) -> None: ...
    def before_weight_is_written(self) -> None: ...
    def on_loss_read(self, loss: Tensor, maker: Event) -> None: ...
    def on_failure(self, error: Exception, event: Event) -> None: ...


@dataclass(eq=False, slots=True)
class _Memory:
    """What a tensor shares with its views."""

    version: int
    writer: Event | None = None  # The last to write to it.
    weight: Tensor | None = None
    is_gradient: bool = False


@dataclass(eq=False, slots=True)
class _Entry:
    tensor: weakref.ref[Tensor]
    reference: Reference | None
    memory: _Memory


class Tape(TorchFunctionMode):
    def __init__(self, notes: Notes, listener: Listener) -> None:
        self._notes, self._listener = notes, listener
        self.thread: threading.Thread | None = None  # The one that trains.
        self.is_paused = False
        self.segments = [Segment()]
        self.weights: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        # Of the events whose results have gradients: the last, and the modules' latest.
        self.latest: Event | None = None
        self.recent: deque[Event] = deque(maxlen=_MOST_RECENT)
        self._entries: dict[int, _Entry] = {}
        self._numbers = itertools.count()
        self._bytes_since_sweep = 0

    # On and off.

    def start(self) -> None:
        self.thread = threading.current_thread()
        self._take_place()

    @property
    def is_on(self) -> bool:
        return not self.is_paused and self.thread is threading.current_thread()

    def _take_place(self) -> None:
        """Under the script's own modes, each of which pops whatever is on top as it ends."""
        modes = _pop_modes()
        at = sum(isinstance(mode, DeviceContext) for mode in modes)  # It insists on the bottom.
        _push_modes([*modes[:at], self, *(mode for mode in modes[at:] if mode is not self)])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """It leaves the stack of modes, as torch takes other paths while there is one."""
        modes, was_paused, self.is_paused = _pop_modes(), self.is_paused, True
        _push_modes([mode for mode in modes if mode is not self])
        try:
            yield
        finally:
            self.is_paused = was_paused
            if any(mode is self for mode in modes):
                self._take_place()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Inside `paused`, for a call back into the script."""
        self.is_paused = False
        self._take_place()
        try:
            yield
        finally:
            self.is_paused = True
            _push_modes([mode for mode in _pop_modes() if mode is not self])

    # Segments.

    @property
    def segment(self) -> Segment:
        return self.segments[-1]

    @property
    def passes(self) -> list[Event]:
        """The backward passes since the last update."""
        return self.segment.of_kind("backward")

    @property
    def all_weights(self) -> list[Tensor]:
        return list(self.weights.values())

    def end_segment(self) -> None:
        self.segments.append(Segment())
        self.drop_segments(len(self.segments) - _MOST_SEGMENTS)
        self._sweep()

    def drop_segments(self, count: int) -> None:
        for _ in range(count):
            self.segments.pop(0).drop()

    def _sweep(self) -> None:
        """Forgets how the tensors without a gradient were made. Each is copied if used again."""
        self._bytes_since_sweep = 0
        for key, entry in list(self._entries.items()):
            tensor, memory = entry.tensor(), entry.memory
            is_plain = memory.weight is None and not memory.is_gradient
            if tensor is None or (is_plain and tensor.grad_fn is None):
                self._entries.pop(key, None)

    # Calls.

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if torch.compiler.is_compiling() or not self.is_on:
            return func(*args, **kwargs)
        if name in _TESTS and args:
            with self.paused(), self._notes.guard("reading a loss"):
                entry = self._entries.get(id(args[0]))
                event = getattr(entry and entry.reference, "event", None)
                if event and args[0].requires_grad and not args[0].ndim:
                    self._listener.on_loss_read(args[0], event)
        if name in _UNSEEN:
            return func(*args, **kwargs)
        if name == "__get__":
            result = func(*args)
            if not isinstance(result, Tensor):
                return result
            if func.__self__ is Tensor.grad:
                with self.paused(), self._notes.guard("following a gradient"):
                    self._note_gradient(args[0], result)
                return result
        return self.call("op", func, args, kwargs)

    def call(
        self, kind: Kind, function: Any, args: Sequence[Any], kwargs: dict[str, Any], **facts: Any
    ) -> Any:
        """Makes the call, and notes it. `facts` are further fields of its event."""
        event, tensors, versions = None, [], []
        with self.paused():
            with self._notes.guard("noting a call of PyTorch"):
                tensors = [] if _is_transformed() else items_in((args, kwargs))
                versions = list(map(_version, tensors))
                if tensors and (kind != "op" or self._is_in_step(function, tensors)):
                    event = self.add(kind, function, args, kwargs)
                    vars(event).update(facts)
            first_number = _get_sequence_nr()
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                if event:
                    self._listener.on_failure(error, event)
                raise
            with self._notes.guard("noting a result of PyTorch"):
                if event:
                    event.autograd_numbers = range(first_number, _get_sequence_nr())
                    self._note_writes(event, tensors, versions)
                self._note_results(event, tensors, items_in(result))
        return result

    def _is_in_step(self, function: Any, tensors: list[Tensor]) -> bool:
        """Whether an op is worth its copies, rather than being the keeping of data or weights."""
        name = getattr(function, "__name__", "")
        entries = [self._entry(tensor) for tensor in tensors]
        writes = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
        weight = entries[0].memory.weight if entries[0] else None
        if name == "__set__" and function.__self__ is not Tensor.data:
            return function.__self__ is Tensor.grad or weight is None
        if writes and weight is not None and name != "requires_grad_":
            if weight.grad is not None:
                self._listener.before_weight_is_written()
            return False
        has_grad = torch.is_grad_enabled()
        if has_grad and name not in ("__get__", "detach") and any(x.requires_grad for x in tensors):
            return True
        if any(entry and entry.memory.weight is not None for entry in entries):
            return has_grad and name == "__get__" and function.__self__ is not Tensor.data
        if entries[0] is None and (name in _SELECTIONS or (writes and not has_grad)):
            return False
        unknown = (tensor for tensor, entry in zip(tensors, entries) if entry is None)
        return all(_size(tensor) < _DATA_SET_BYTES for tensor in unknown)

    def add(
        self, kind: Kind, function: Any, args: Any = (), kwargs: Any = None, is_root: bool = False
    ) -> Event:
        """Notes a call, without making it."""
        if self._bytes_since_sweep > _SWEEP_BYTES:
            self._sweep()
        self._bytes_since_sweep += _EVENT_BYTES
        needs: list[Event] = []

        def referred(value: Any) -> Reference | None:
            if isinstance(value, torch.Generator):
                return events.Draws(value.get_state() if value.device.type == "cpu" else None)
            entry = self._entry(value)
            entry = entry if entry and entry.reference else self._enter_unknown(value)
            sources = getattr(entry.reference, "event", None), entry.memory.writer
            needs.extend(filter(None, sources))
            return entry.reference

        arguments = mapped(referred, Tensor | torch.Generator, (args, kwargs or {}))
        modes, stack = Modes(with_python=kind == "module"), events.light_stack()
        number, segment = next(self._numbers), self.segment
        event = Event(number, kind, segment, function, arguments, needs, modes, stack)
        segment.events.add(event)
        if kind == "module" and args and isinstance(args[0], torch.nn.Module):
            event.state = ModuleState(args[0], copies_buffers=modes.has_grad or args[0].training)
            learned = (weight for weight, learns in event.state.learning if learns)
            self.weights.update({id(x): x for x in learned if id(x) not in self.weights})
        if is_root or kind in ("backward", "update"):
            self._add_root(event)
        return event

    def _add_root(self, event: Event) -> None:
        if len(self.segment.roots) >= _MOST_ROOTS:  # The script never updates its weights.
            self.segment.drop()
        self.segment.roots.append(event)

    # Tensors.

    def _entry(self, tensor: Tensor) -> _Entry | None:
        """None if it is new, or has been changed unseen, as when a loader fills a buffer again."""
        if isinstance(tensor, torch.nn.Parameter) or self.weights.get(id(tensor)) is tensor:
            self.weights[id(tensor)] = tensor
            return _Entry(weakref.ref(tensor), events.Weight(tensor), _Memory(0, weight=tensor))
        if (entry := self._entries.get(id(tensor))) is None:
            return None
        memory, reference = entry.memory, entry.reference
        if memory.is_gradient or memory.weight is not None or tensor.grad_fn is not None:
            return entry
        is_same = memory.version == _version(tensor)
        if is_same and isinstance(reference, Given) and not memory.writer and tensor.is_cpu:
            # NumPy may have written to it.
            is_same = tensor.layout != torch.strided or _is_equal(tensor, reference.copy)
        return entry if is_same else None

    def reference_to(self, tensor: Tensor) -> Reference | None:
        entry = self._entry(tensor)
        return entry and entry.reference

    def _enter(self, tensor: Tensor, reference: Reference | None, memory: _Memory) -> _Entry:
        key, entries = id(tensor), self._entries
        entries[key] = _Entry(weakref.ref(tensor, lambda _: entries.pop(key, 0)), reference, memory)
        return entries[key]

    def _enter_unknown(self, tensor: Tensor) -> _Entry:
        reference: Reference = events.Lost()
        if tensor.grad_fn is None:
            reference = Given(tensor.detach().clone(), weakref.ref(tensor), tensor.requires_grad)
            self._bytes_since_sweep += _size(tensor)
        else:
            number = tensor.grad_fn._sequence_nr()
            for event in (event for event in self.recent if number in event.autograd_numbers):
                offset = number - event.autograd_numbers.start
                reference = events.MadeInside(event, offset, tensor.output_nr)
        return self._enter(tensor, reference, _Memory(_version(tensor)))

    def _note_gradient(self, owner: Tensor, gradient: Tensor) -> None:
        if (entry := self._entry(owner)) and entry.memory.weight is owner:
            self._listener.before_gradient_is_read()
            if id(gradient) not in self._entries:
                self._enter(gradient, events.GradientOf(owner), _Memory(0, is_gradient=True))

    def _note_writes(self, event: Event, tensors: list[Tensor], versions: list[int]) -> None:
        is_setter = getattr(event.function, "__name__", "") in _SETTERS
        for at, (tensor, version) in enumerate(zip(tensors, versions)):
            if _version(tensor) == version and not (is_setter and at == 0):
                continue
            entry = self._entries.get(id(tensor))
            if entry and not entry.memory.is_gradient:
                entry.memory.writer, entry.memory.version = event, _version(tensor)
            elif event not in self.segment.roots[-1:]:
                self._add_root(event)

    def _note_results(
        self, event: Event | None, given: list[Tensor], results: list[Tensor]
    ) -> None:
        owners = {_storage(tensor): tensor for tensor in given} if results else {}
        for position, result in enumerate(results):
            owner = owners.get(_storage(result))
            shared = self._entry(owner) if owner is not None else None
            if owner is result or isinstance(result, torch.nn.Parameter):
                continue
            if event:
                memory = shared.memory if shared else _Memory(_version(result))
                self._enter(result, events.Made(event, position), memory)
            elif shared and shared.memory.weight is not None:
                self._enter(result, None, shared.memory)
        if event and event.autograd_numbers:
            self.latest = event
            if event.kind == "module":
                self.recent.append(event)


def _pop_modes() -> list[Any]:
    """Bottom first."""
    count = torch._C._len_torch_function_stack()
    return [torch._C._pop_torch_function_stack() for _ in range(count)][::-1]


def _push_modes(modes: list[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _is_transformed() -> bool:
    """Whether the tensors at hand are a tracer's or can have no part in training."""
    checks: tuple[Callable[[], object], ...] = (
        torch.is_inference_mode_enabled,
        torch._C._are_functorch_transforms_active,
        torch._C._get_tracing_state,
        torch.compiler.is_exporting,
    )
    return any(check() for check in checks)


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _is_equal(tensor: Tensor, copy: Tensor) -> bool:
    return torch.equal(tensor, copy) or torch.allclose(tensor, copy, 0, 0, equal_nan=True)


def _storage(tensor: Tensor) -> int:
    is_plain = tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage()._cdata if is_plain else id(tensor)
