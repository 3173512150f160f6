"""A model of one node, `generate`, whose body is the user's graph.

The user's graph is shared and not changed, and its nodes keep their indices. So all that works
in a loop of the model's own works across steps: `$iter`, breakpoints, edits and going back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import dtypes
from ..errors import InputError
from ..execution.machine import Machine
from ..ir.control import Collected, Control, Enter, Outcome
from ..ir.definition import Definition
from ..ir.graph import Format, Graph, Model, Node, Runners, ValueType
from ..ir.listing import Listing
from ..ir.traits import Traits
from ..values import Array, Value
from .advance import DOMAIN, LAST_IDS, advance_graph, following
from .wiring import Wiring

TOKENS = "tokens"


class _Progress(NamedTuple):
    """What the loop remembers while one of its bodies runs."""

    step: int
    # The model's inputs in this step; between two steps, those that stay as they are.
    inputs: Mapping[str, Value]
    collected: Collected | None = None
    is_advancing: bool = False


def _is_stream(graph: Graph, name: str, value: Value) -> bool:
    shape = graph.types.get(name, ValueType()).shape
    return isinstance(value, np.ndarray) and shape is not None and value.ndim == len(shape) + 1


def _stacked(values: Sequence[Value]) -> Value:
    """On a new first axis, or as a sequence if the shapes differ."""
    is_even = all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values)
    return np.stack(values) if is_even else list(values)


def _tokens(collected: Collected) -> Array:
    return np.stack([token for (token,) in collected.rows()], axis=1)


class _Carrying(Control):
    """Feeds outputs back as inputs. An input with an axis too many gives each step one slice."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        return self._enter(node, _Progress(0, dict(zip(node.inputs, inputs))))

    def _enter(self, node: Node, progress: _Progress) -> Enter:
        body, step, carried = node.bodies["model"], progress.step, self._wiring.carried
        arguments = [
            value[step, ...] if name not in carried and _is_stream(body, name, value) else value
            for name, value in progress.inputs.items()
        ]
        return Enter(body, arguments, progress, step)

    def resume(
        self, node: Node, state: _Progress, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        outputs, carried = dict(zip(node.bodies["model"].outputs, results)), self._wiring.carried
        fresh = tuple(
            None if name in carried.values() else value for name, value in outputs.items()
        )
        collected = Collected(fresh, state.collected)
        if state.step + 1 == node.attrs["steps"]:
            return *results, *map(_stacked, zip(*collected.rows()))
        inputs = {**state.inputs, **{name: outputs[out] for name, out in carried.items()}}
        return self._enter(node, _Progress(state.step + 1, inputs, collected))


class _Decoding(Control):
    """Each step runs the body `model`, and then the body `advance`."""

    def __init__(self, wiring: Wiring, end_tokens: Sequence[int]) -> None:
        self._wiring, self._end_tokens = wiring, end_tokens

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        return Enter(node.bodies["model"], inputs, _Progress(0, dict(zip(node.inputs, inputs))), 0)

    def resume(
        self, node: Node, state: _Progress, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        if state.is_advancing:
            return self._next_step(node, state, dict(zip(node.bodies["advance"].outputs, results)))
        return self._advance(node, state, dict(zip(node.bodies["model"].outputs, results)))

    def _advance(self, node: Node, state: _Progress, outputs: dict[str, Value]) -> Enter:
        wiring, step, inputs = self._wiring, state.step, state.inputs
        known = {**inputs, **outputs}
        known[LAST_IDS] = inputs[str(wiring.ids)] if step else None
        for name, output in wiring.cross.items():
            # Once a merged decoder reads this cache, it gives only a stand-in for it.
            is_read = (
                inputs[wiring.cache_switch].all() if wiring.cache_switch else inputs[name].size
            )
            known[name] = inputs[name] if is_read or not wiring.is_cached else outputs[output]
        body = node.bodies["advance"]
        steady = {name: value for name, value in inputs.items() if name not in wiring.carried}
        progress = _Progress(step, steady, state.collected, is_advancing=True)
        return Enter(body, [known[name] for name in body.inputs], progress, step)

    def _next_step(self, node: Node, state: _Progress, advanced: dict[str, Value]) -> Outcome:
        *_, token = advanced.values()
        collected, step = Collected((token,), state.collected), state.step + 1
        if step == node.attrs["steps"] or np.isin(token, self._end_tokens).all():
            return *(advanced[name] for name in node.outputs[:-1]), _tokens(collected)
        inputs = {name: advanced.get(following(name), old) for name, old in state.inputs.items()}
        inputs |= {name: advanced[name] for name in self._wiring.cross}
        inputs |= {name: advanced[output] for name, output in self._wiring.carried.items()}
        arguments = [inputs[name] for name in node.inputs]
        return Enter(node.bodies["model"], arguments, _Progress(step, inputs, collected), step)


class _LoopedFormat(Format):
    """The user's nodes run as their own format has it, and the loop's always on graphdbg."""

    def __init__(self, inner: Model) -> None:
        self._inner = inner
        own = inner.format
        self.name, self.noun, self.may_reorder = own.name, own.noun, own.may_reorder
        self.nodes_are_instructions = own.nodes_are_instructions

    def runners(self, model: Model, backend: str, provider: str | None) -> Runners:
        inner = self._inner
        theirs = inner.format.runners(inner, backend, provider)
        return lambda node: theirs(node) if node.index < len(inner.nodes) else node.definition

    def runtime_provider(self, provider: str | None) -> str:
        return self._inner.format.runtime_provider(provider)

    def listing(self, model: Model, graph: Graph) -> Listing | None:
        inner = self._inner
        return inner.format.listing(inner, graph) if graph in inner.graphs else None


@dataclass(eq=False)
class Looped(Model):
    inner: Model = field(kw_only=True)
    wiring: Wiring = field(kw_only=True)

    def __post_init__(self) -> None:
        added = [body for body in self.loop.bodies.values() if body is not self.inner.graph]
        self.graphs, self.nodes = [self.graph, *self.inner.graphs, *added], [*self.inner.nodes]
        for node in (node for graph in (self.graph, *added) for node in graph.nodes):
            node.index = len(self.nodes)
            self.nodes.append(node)

    @property
    def loop(self) -> Node:
        return self.graph.nodes[0]

    @property
    def steps(self) -> int:
        return self.loop.attrs["steps"]

    @property
    def made(self) -> tuple[str, ...]:
        """The outputs that are the loop's own, and not those of its last step."""
        return tuple(name for name in self.graph.outputs if name not in self.inner.graph.outputs)

    def require_no_padding_last(self, inputs: Mapping[str, Value]) -> None:
        """For a comparison, which takes each step's last position to be the newest token."""
        if self.wiring.pads_last and not np.all(inputs[str(self.wiring.mask)]):
            raise InputError(
                "cannot compare the steps of a batch that is padded on the right, as this model "
                "needs it; give rows of one length, or one row"
            )

    def share_done(self, machine: Machine) -> float:
        if len(machine.frames) == 1:
            return float(machine.finished)
        frame = machine.frames[1]
        inside = frame.position / len(frame.graph.nodes) if self.is_in_model(machine) else 1
        return ((frame.iteration or 0) + inside) / self.steps

    def is_in_model(self, machine: Machine) -> bool:
        graph = self.inner.graph
        return len(machine.frames) > 1 and machine.frames[1].graph is graph and bool(graph.nodes)

    def tokens_so_far(self, machine: Machine) -> Array | None:
        """The new ids of the steps that are done, as [batch, steps]. None if it makes no tokens."""
        if self.wiring.ids is None:
            return None
        if machine.finished:
            return machine.read(TOKENS, 0)
        collected = machine.frames[1].state.collected if len(machine.frames) > 1 else None
        batch = len(machine.inputs[self.wiring.ids])
        return _tokens(collected) if collected else np.empty((batch, 0), dtypes.INT64)


def looped(model: Model, wiring: Wiring, steps: int, end_tokens: Sequence[int] = ()) -> Looped:
    """Its outputs are those of the last step, less a decoder's cache, and what all steps gave."""
    body = model.graph
    bodies = {"model": body}
    attrs: dict[str, object] = {"steps": steps}
    if wiring.ids is None:
        control = _Carrying(wiring)
        # A state is not stacked. It keeps a place, as `why` pairs these with the body's outputs.
        stacks = ["" if name in wiring.carried.values() else f"all_{name}" for name in body.outputs]
        results, outputs = (*body.outputs, *stacks), (*body.outputs, *filter(None, stacks))
    else:
        control = _Decoding(wiring, end_tokens)
        cache = [*wiring.carried.values(), *wiring.cross]
        last = [n for n in body.outputs if n not in cache and not n.startswith("present")]
        bodies["advance"] = advance_graph(wiring, [*cache, *last], end_tokens)
        attrs["scan_output_axes"] = (1,)  # As Scan says it: `tokens` has a column for each step.
        results, outputs = (*last, TOKENS), (TOKENS, *last)
    loop = Node(0, "generate", "Generate", body.inputs, results, attrs, DOMAIN, bodies=bodies)
    loop.definition = Definition(control, traits=Traits(scans=wiring.ids is None))
    defaults = {name: body.constants[name] for name in body.inputs if name in body.constants}
    types = {name: body.types[name] for name in body.inputs if name in body.types}
    types |= {TOKENS: ValueType(dtypes.INT64, (None, None))} if wiring.ids else {}
    graph = Graph("generation", body.inputs, outputs, [loop], defaults, types)
    return Looped(graph, _LoopedFormat(model), model.files, inner=model, wiring=wiring)
