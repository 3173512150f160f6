"""Ties the backward pass to the forward one.

All that autograd runs for one forward node becomes one node. Its formulas make NaNs that they
mask a moment later, and those would be false alarms if each step were a node of its own.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch._C._autograd import _get_sequence_nr  # pyright: ignore

from ...ir.graph import Node
from ...ir.origin import NodeOrigin
from .building import Builder
from .calls import Series
from .packing import is_sparse


class Forward(NamedTuple):
    """What a step of the backward pass is the gradient of."""

    name: str
    op: str
    origin: NodeOrigin


class Gradients:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._read: Callable[[torch.Tensor], str] = str  # The name of a tensor's present value.
        # Autograd numbers its nodes as it makes them: each forward node's first and last number.
        self._starts: list[int] = []
        self._spans: list[tuple[int, Forward]] = []
        self._forwards: dict[str, Forward] = {}  # By the value that each gives.
        self._loss: Forward | None = None  # Set when the backward pass begins.
        self._passing: Forward | None = None
        self._served: dict[Node, Forward] = {}
        self._gradient_of: dict[str, str] = {}  # Both are names of values.
        self._hooks: list[Any] = []

    # While recording.

    @property
    def has_begun(self) -> bool:
        return self._loss is not None

    def note_results(self, node: Node, results: Sequence[Any], first_number: int) -> None:
        if self.has_begun:
            return
        forward = Forward(node.name, node.op, node.origin)
        self._starts.append(first_number)
        self._spans.append((_get_sequence_nr(), forward))
        for name, result in zip(node.outputs, results):
            self._forwards[name] = forward
            # Under no_grad, asking a view for its `grad_fn` can raise an error.
            if torch.is_grad_enabled() and getattr(result, "grad_fn", None) is not None:
                self._watch(name, result)

    def _watch(self, name: str, tensor: torch.Tensor) -> None:
        """An op may return its input. The later name's gradient then comes first."""

        def on_gradient(gradient: torch.Tensor | None) -> torch.Tensor | None:
            is_wanted = gradient is not None and self.has_begun
            return self.name_gradient(name, gradient) if is_wanted else None

        hook = tensor.register_hook(on_gradient)
        tensor._backward_hooks.move_to_end(hook.id, last=False)  # type: ignore[union-attr]
        self._hooks.append(hook)

    def name_gradient(self, name: str, gradient: Any) -> torch.Tensor:
        if earlier := self._gradient_of.get(self._read(gradient)):
            # An op such as `add` has handed its own gradient on. A node shows that it did.
            self._passing = self._forwards.get(earlier)
            gradient = gradient.clone() if is_sparse(gradient) else gradient.view_as(gradient)
            self._passing = None
        self._gradient_of[self._read(gradient)] = name
        return gradient

    def producer(self, value: str) -> Forward:
        return self._forwards.get(value) or Forward(value, "input", NodeOrigin())

    def begin(self, loss: str, read: Callable[[torch.Tensor], str]) -> None:
        self._loss, self._read = self.producer(loss), read

    def remove_hooks(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def note_step(self, node: Node, implied: Sequence[Node]) -> None:
        if self._loss is not None:
            forward = self._passing or self.running() or self._loss
            self._served.update(dict.fromkeys([node, *implied], forward))

    def running(self) -> Forward | None:
        """The forward node that autograd is now working for."""
        function = torch._C._current_autograd_node()
        if function is None or self._loss is None:
            return None
        number = function._sequence_nr()
        at = bisect_right(self._starts, number) - 1
        if at >= 0 and number < self._spans[at][0]:
            return self._spans[at][1]
        if hasattr(function, "variable"):  # It stores the gradient of a weight.
            return next(reversed(self._served.values()), None)
        # The user's own autograd.Function is numbered just before the ops of its `forward`.
        first = self._spans[min(at + 1, len(self._spans) - 1)][1]
        name = function.name().partition("Backward")[0]
        return Forward(name, name, first.origin)

    # Afterwards.

    def merge(self, outputs: Sequence[str]) -> dict[str, str]:
        """Joins the steps for each forward node. Returns the new names of the gradients."""
        builder = self._builder
        latest = {name: value for value, name in self._gradient_of.items()}
        names = {value: f"{name}.grad" for name, value in latest.items()}
        self._drop_unread_saved(builder.drop_unread([*outputs, *names]))
        last_reader = {name: node for node in builder.nodes for name in node.inputs}
        nodes, builder.nodes = builder.nodes, []
        for forward, members in groupby(nodes, self._served.get):
            if forward is None:
                builder.nodes += members
                continue
            steps = list(members)
            inside = set(steps)
            made = dict.fromkeys(name for step in steps for name in step.outputs if name)
            read = dict.fromkeys(name for step in steps for name in step.inputs)
            inputs = [name for name in read if name not in made]
            results = [
                name
                for name in made
                if name in names or name in outputs or last_reader.get(name, steps[0]) not in inside
            ]
            series = Series(inputs, [(x.parsed, x.inputs, x.outputs) for x in steps], results)
            name = builder.fresh(f"{forward.name}_backward")
            partial = (value for value in results if value not in names and value not in outputs)
            names |= {value: builder.fresh(f"{name}_part") for value in partial}
            # The user's own `backward`, or a hook, has lines of its own.
            stack = forward.origin.stack + steps[-1].origin.stack
            origin = replace(forward.origin, stack=stack, gradient_of=forward.op)
            op = f"{forward.op.strip('_')}_backward"
            builder.node(name, op, inputs, results, origin, series)
        builder.rename(names)
        return names

    def _drop_unread_saved(self, read: set[str]) -> None:
        for node in self._builder.nodes:
            saved = getattr(node.parsed, "saved", ())
            if saved and len(node.outputs) > len(saved):
                own, extra = node.outputs[: -len(saved)], node.outputs[-len(saved) :]
                node.parsed.saved = [at for at, name in zip(saved, extra) if name in read]
                node.outputs = (*own, *(name for name in extra if name in read))
                node.saved_outputs = len(node.parsed.saved)
