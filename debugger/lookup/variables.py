"""What the Python variables of a recorded run mean at one position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.execution.machine import Machine
from ...engine.ir.graph import Node
from ...engine.ir.origin import LineRun
from ...engine.ir.variables import Held, HeldModule, HeldTensor, HeldTuple, Unrecorded, Version
from ...engine.tracing.tape import Tape
from ...engine.values import Value
from .names import Names, Pending, Symbol

_NOTHING = object()


class _Scope(Protocol):
    """What reads the graph's tensors."""

    machine: Machine
    depth: int
    names: Names

    @property
    def has_left_python(self) -> bool: ...

    def recalled(self, symbol: Symbol) -> Value: ...

    def output(self, position: int) -> Value: ...


class Found(NamedTuple):
    """What a variable holds, or a part of that."""

    held: Held
    text: str  # As the user wrote it.
    line: LineRun | None = None
    variable: str = ""


class Variables:
    """Those of the first of some lines that has the name."""

    def __init__(self, scope: _Scope, lines: Sequence[LineRun]) -> None:
        self._scope, self._lines = scope, lines
        self._frame = scope.machine.frames[scope.depth]

    # From names to what they hold.

    def all(self) -> dict[str, Held]:
        return {name: held for x in reversed(self._lines) for name, held in x.variables.items()}

    def find(self, dotted: str) -> Found | None:
        """None for what may yet be the name of a tensor."""
        head, *rest = dotted.split(".")
        is_tensor = dotted in self._scope.names.graphs_by_name
        line = next((line for line in self._lines if head in line.variables), None)
        if line and not (is_tensor and self._scope.has_left_python):
            found, reached = self._follow(Found(line.variables[head], head, line, head), rest)
            if reached:
                return found
            if head == "self" and not is_tensor:
                raise self._no_part(found, dotted.removeprefix(f"{found.text}.").split(".")[0])
        root = self._scope.machine.model.root_module
        if root and not is_tensor and isinstance(self._attributes(root).get(head), HeldModule):
            found, reached = self._follow(Found(self._attributes(root)[head], head), rest)
            return found if reached else None
        return None

    def _follow(self, found: Found, steps: Sequence[str]) -> tuple[Found, bool]:
        for step in steps:
            if (inner := self.attribute(found, step)) is None:
                return found, False
            found = inner
        return found, True

    def attribute(self, owner: Found, name: str) -> Found | None:
        held, inner = owner.held, _NOTHING
        if isinstance(held, HeldModule):
            inner = self._attributes(held).get(name, _NOTHING)
            if inner is _NOTHING and name == "grad":
                held = self._last_result(owner)
        elif isinstance(held, dict):
            inner = held.get(name, _NOTHING)
        elif isinstance(held, HeldTuple) and name in held.fields:
            inner = held[held.fields.index(name)]
        elif isinstance(held, Unrecorded):
            raise _unrecorded(owner.text, held)
        if isinstance(held, HeldTensor) and name == "grad":
            inner = self._gradient(held, owner.text)
        return (
            None if inner is _NOTHING else owner._replace(held=inner, text=f"{owner.text}.{name}")
        )

    def item(self, owner: Found, index: Any) -> Found | None:
        """None for an index into a tensor, which is no matter of Python's."""
        held, text = owner.held, f"{owner.text}[{index!r}]"
        if isinstance(held, HeldModule):
            children = {k: v for k, v in self._attributes(held).items() if type(v) is HeldModule}
            if isinstance(index, int) and "0" in children:
                held = list(children.values())
            else:
                held = children if index in [*children] else self._last_result(owner)
        if not isinstance(held, list | dict) or not isinstance(index, int | str | slice):
            return None
        if isinstance(held, dict) and isinstance(index, int) and index not in held:
            held = list(held.values())  # As the results of transformers allow.
        try:
            return owner._replace(held=held[index], text=text)  # pyright: ignore
        except (LookupError, TypeError):
            size = f"the keys {', '.join(map(str, held))}" if type(held) is dict else None
            raise GraphdbgError(
                f"there is no {text}: it has {size or f'the length {len(held)}'}"
            ) from None

    def attributes(self, owner: Found) -> dict[str, Held]:
        held = owner.held
        if isinstance(held, HeldModule):
            return self._attributes(held)
        parts = (
            held.items()
            if isinstance(held, dict)
            else zip(getattr(held, "fields", ()), held if isinstance(held, list) else ())
        )
        return {name: part for name, part in parts if isinstance(name, str)}

    def kind(self, held: Held) -> str:
        """A few words on it, for which nothing is computed."""
        if isinstance(held, HeldTensor):
            return str(self._frame.graph.types.get(self.version(held).name, ""))
        if isinstance(held, HeldModule | Unrecorded):
            return held.description
        if isinstance(held, list | dict):
            return f"a {'dict' if isinstance(held, dict) else 'list'} of {len(held):,}"
        return repr(held)[:40]

    def _no_part(self, owner: Found, name: str) -> GraphdbgError:
        hint = did_you_mean(name, self.attributes(owner))
        return GraphdbgError(f"{owner.text} has no {name}{hint}")

    def _attributes(self, module: HeldModule) -> dict[str, Held]:
        return self._latest(module.attributes, {})

    def _last_result(self, module: Found) -> Held:
        result = self._latest(module.held.results, _NOTHING)
        if result is _NOTHING:
            raise Pending(f"{module.text} is a module that has given no output yet")
        return result

    def _latest(self, entries: Sequence[tuple[Node | None, Any]], default: Any) -> Any:
        position = self._frame.position
        done = (x for node, x in reversed(entries) if node is None or node.position < position)
        return next(done, default)

    def _gradient(self, held: HeldTensor, text: str) -> HeldTensor:
        graph, version = self._frame.graph, self.version(held)
        # An op that returns its input gives it a second name, and so a second gradient.
        names = [version.name, *(name for name, at in held.versions if at == version.writes)]
        gradients = [f"{name}.grad" for name in names if graph.defines(f"{name}.grad")]
        name = min(gradients, key=lambda name: graph.producers[name][0].position, default=None)
        if name is None:
            why = "none flows to it" if self._scope.machine.model.loss else "add --backward"
            raise GraphdbgError(f"{text} has no gradient; {why}")
        return HeldTensor([Version(name, 0)])

    # From what they hold to tensors and values.

    def version(self, held: HeldTensor) -> Version:
        """The one that it has by now."""
        graph, now = self._frame.graph, self._frame.position
        placed = [(graph.position_of(one.name), one) for one in held.versions]
        done = [(one.writes, at, one) for at, one in placed if at is not None and at < now]
        return max(done)[2] if done else held.versions[0]

    def _is_outdated(self, held: HeldTensor) -> bool:
        return bool(held.view) and self.version(held).writes < self.version(held.root).writes

    def tensor(self, found: Found, *, as_made: bool = False) -> str | None:
        """The tensor of the graph that it is now, or None. `as_made` skips ops that pass it on."""
        held = self._last_result(found) if isinstance(found.held, HeldModule) else found.held
        if not isinstance(held, HeldTensor):
            return None
        while self._is_outdated(held) and held.view:
            if held.view.node:
                base = self.version(held.root).name
                raise GraphdbgError(
                    f"{found.text} is a view of `{base}`, which has been written to since; use that"
                )
            held = held.view.base
        name, writes = self.version(held)
        return next(x.name for x in held.versions if x.writes == writes) if as_made else name

    def value(self, found: Found) -> Any:
        held = found.held
        if isinstance(held, HeldModule):
            return self.value(found._replace(held=self._last_result(found)))
        if isinstance(held, Unrecorded):
            raise _unrecorded(found.text, held)
        if isinstance(held, HeldTensor):
            return self._array(held, found)
        if isinstance(held, dict):
            return {key: self._item(found, item) for key, item in held.items()}
        if isinstance(held, list):
            if held and all(isinstance(item, int | float) for item in held):
                return tuple(held)  # Such as a shape.
            return [self._item(found, item) for item in held]
        return held

    def _item(self, container: Found, held: Held) -> Value:
        if isinstance(held, HeldModule | Unrecorded):
            held = held.description
        value = self.value(container._replace(held=held))
        if value is None or isinstance(value, list | dict | np.ndarray):
            return value
        return np.array(value, object if isinstance(value, str) else None)

    def _array(self, held: HeldTensor, found: Found) -> Value:
        scope, graph = self._scope, self._frame.graph
        if not (held.view and self._is_outdated(held)):
            name, holder = self.version(held).name, (found.line and found.line.call, found.variable)
            if (node := self._frame.node) and name in node.outputs:  # A gradient that comes in.
                return scope.output(node.outputs.index(name))
            kept = scope.machine.edits.kept_for(holder, name, self._frame.values)
            return scope.recalled(Symbol(name, (graph,))) if kept is None else kept
        base, node, at, output = held.view
        if node is None:
            return self._array(base, found)
        inputs = [
            self._array(base, found) if position == at else scope.recalled(Symbol(name, (graph,)))
            for position, name in enumerate(node.inputs)
        ]
        run = scope.machine.dispatcher.definition(node).run
        result = Tape(lambda: 0).run(run, inputs, node.attrs)[output]
        return None if result is None else result.value


def _unrecorded(text: str, held: Unrecorded) -> GraphdbgError:
    return GraphdbgError(f"{text} is {held.description}, which a recording does not keep")
