"""Records a whole step of training: any number of forward and backward passes, and updates."""

import linecache
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._C._autograd import _get_sequence_nr  # pyright: ignore

from .....engine.errors import LoadError
from .....engine.formats.ptgraph import TRAINING_FORMAT
from .....engine.formats.pytorch.building import Builder
from .....engine.formats.pytorch.gradients import Gradients
from .....engine.formats.pytorch.origins import Origins
from .....engine.formats.pytorch.recorder import Recorder
from .....engine.formats.pytorch.recording import add_failure
from .....engine.ir.graph import Model, Node
from .....engine.ir.origin import NodeOrigin, Source
from ..notes import is_watchers


class _StepOrigins(Origins):
    """A replayed call has the stack of the real one."""

    outer: tuple[Source, ...] = ()

    # A stored graph has no Python variables, so none are followed.
    def here(self, follower: Any = None) -> NodeOrigin:
        return self._as_in_script(super().here())

    def of(self, frames: Iterable[tuple[FrameType, int]], follower: Any = None) -> NodeOrigin:
        return self._as_in_script(super().of(frames))

    def _as_in_script(self, origin: NodeOrigin) -> NodeOrigin:
        inner = (source for source in origin.stack if not is_watchers(source.file))
        return NodeOrigin(origin.module, (*self.outer, *inner))


class _Passes(Gradients):
    def end(self) -> None:
        self._loss = None


class StepRecorder(Recorder):
    gradients: _Passes
    origins: _StepOrigins

    def __init__(self, paths: Mapping[int, str], outermost: FrameType) -> None:
        builder = Builder()
        super().__init__(_StepOrigins(paths, outermost), _Passes(builder), builder)
        self.error: BaseException | None = None
        self.variables: dict[str, Tensor] = {}  # The script's own, after which values are named.
        self._inputs: list[str] = []
        self._outputs: dict[str, str] = {}  # Each with the name that it is to have, if any.
        self._gradient_of: dict[str, str] = {}  # By weight.
        self._given: dict[int, str] = {}
        self._made: dict[tuple[int, int], Tensor] = {}
        self._upkeep: set[Node] = set()
        self._is_upkeep = False

    def give(self, wanted: str, tensor: Tensor, *, is_constant: bool) -> str:
        if id(tensor) not in self._given:
            name, number = wanted, 0
            while name in self.builder.types:
                name = f"{wanted}_{(number := number + 1)}"
            self._given[id(tensor)] = name
            self.add_given(name, tensor, is_constant=is_constant)
            self._inputs += [] if is_constant else [name]
        return self._given[id(tensor)]

    @contextmanager
    def step(self) -> Iterator[None]:
        """An error ends the graph, with a node that raises it again."""
        try:
            with self.recording():
                yield
            self.forget_failure()
        except LoadError:
            raise
        except Exception as error:
            self.error = error
            add_failure(self, error)

    def begin_call(self, stack: Sequence[tuple[str, int, str]], *, is_upkeep: bool) -> int:
        """Upkeep is clipping or an update. Gives the number of autograd's next node."""
        own = (frame for frame in stack if not is_watchers(frame[0]))
        self.origins.outer = tuple(
            Source(file, line, linecache.getline(file, line).strip()) for file, line, _ in own
        )
        self._is_upkeep = is_upkeep
        return _get_sequence_nr()

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if "c10d" in op.namespace:  # It would wait for ever.
            raise LoadError(f"it exchanges tensors with other ranks, by {op}")
        start = len(self.builder.nodes)
        returned = super()._record(op, args, kwargs)
        self._upkeep.update(self.builder.nodes[start:] if self._is_upkeep else ())
        for result in returned if isinstance(returned, tuple | list) else [returned]:
            if torch.is_grad_enabled() and getattr(result, "grad_fn", None) is not None:
                self._made[result.grad_fn._sequence_nr(), result.output_nr] = result
        return returned

    def made(self, number: int, output: int) -> Tensor:
        """The tensor that autograd knows by these numbers."""
        if (number, output) not in self._made:
            raise LoadError("it uses a tensor from inside a module, which could not be found again")
        return self._made[number, output]

    @contextmanager
    def backward_pass(self, loss: Tensor, weights: Sequence[Tensor]) -> Iterator[None]:
        before = {id(x): x.grad is not None and self.read(x.grad) for x in weights}
        self.gradients.begin(self.read(loss), self.read)
        outer, self.origins.outer = self.origins.outer, ()  # The forward op has the stack.
        try:
            yield
            for weight in weights:
                if weight.grad is not None and self.read(weight.grad) != before[id(weight)]:
                    name = self._given[id(weight)]
                    gradient = self.gradients.name_gradient(name, weight.grad)
                    self._gradient_of[name] = self.read(gradient)
        finally:
            self.gradients.end()
            self.origins.outer = outer

    def add_output(self, tensor: Tensor, name: str = "") -> None:
        self._outputs[self.read(tensor)] = name

    def add_new_weights(self, weights: Iterable[Tensor]) -> list[Tensor]:
        """Gives those that the step has written to."""
        moved = [weight for weight in weights if self.read(weight) != self._given[id(weight)]]
        for weight in moved:
            self.add_output(weight, f"{self._given[id(weight)]}.new")
        return moved

    def model(self) -> Model:
        builder, gradients = self.builder, self._gradient_of
        variables = {name: self.read(tensor) for name, tensor in self.variables.items()}
        merged = self.gradients.merge([*self._outputs, *gradients.values()])
        losses = [value for value, name in self._outputs.items() if name.endswith("loss")]
        keys = [
            (f"{self._outputs[x]}_{at + 1}", x) for at, x in enumerate(losses) if len(losses) > 1
        ]
        keys += [(name, value) for value, name in self._outputs.items()]
        taken = {name for name, _ in keys}
        keys += [(name, value) for name, value in variables.items() if name not in taken]
        names = merged | builder.name_after_keys(keys)
        owners = {names.get(value, value): weight for weight, value in gradients.items()}
        outputs = [names.get(value, value) for value in self._outputs]
        self._place_upkeep(owners)
        ordered = [*outputs[: len(losses)], *owners, *outputs[len(losses) :]]
        graph = builder.graph("training step", self._inputs, list(dict.fromkeys(ordered)))
        return Model(
            graph,
            TRAINING_FORMAT,
            loss=outputs[len(losses) - 1] if losses else None,
            gradients=owners,
        )

    def _place_upkeep(self, gradients: Mapping[str, str]) -> None:
        """Each op of clipping or of an update goes into the module whose weight it serves."""
        weights = {*gradients.values()}
        owner = {name: name for name in weights} | dict(gradients)
        owner |= {
            x: stem for x in self.builder.constants if (stem := x.rpartition(".")[0]) in weights
        }
        for node in (node for node in self.builder.nodes if node in self._upkeep):
            served = {owner[name] for name in node.inputs if name in owner}
            if len(served) == 1 and not node.origin.module:
                owner |= dict.fromkeys(node.outputs, weight := served.pop())
                node.origin = replace(node.origin, module=weight.rpartition(".")[0])
