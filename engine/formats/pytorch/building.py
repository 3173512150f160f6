"""Turns calls that may write in place, and through views, into nodes that change no value.

A write gives its tensor a new name, and each tensor that it is a view of a `write_back` node. A
view that a write has outdated is taken again when it is next read. Both kinds of node are
dropped unless something reads them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch.fx.graph import _Namespace

from ...ir.graph import Graph, Node, ValueType
from ...ir.origin import NodeOrigin
from ...ir.scheduling import build_graph
from ...ir.variables import HeldTensor, Version, ViewOf
from ...values import Value
from .calls import Call, Computation, WriteBack
from .running import define


@dataclass(eq=False)
class Variable:
    """A tensor as the program sees it: one object, whose value may change."""

    name: str  # Of its latest value.
    view: View | None = None
    writes: int = 0  # How many of the writes to its memory that value has seen.
    root: Variable = field(init=False)  # The owner of its memory.
    held: HeldTensor = field(init=False)  # All its values, for the user's variables.

    def __post_init__(self) -> None:
        view = self.view
        self.root = view.base.root if view else self
        if view and view.alias.is_same:
            self.held = view.base.held
        else:
            node = None if not view or view.alias.is_whole else view.node
            self.held = HeldTensor(
                [], view and ViewOf(view.base.held, node, view.alias.position, view.output)
            )
        self.become(self.name, self.root.writes)

    def become(self, name: str, writes: int) -> None:
        self.name, self.writes = name, writes
        self.held.versions.append(Version(name, writes))


@dataclass(frozen=True, slots=True)
class Alias:
    """A result shares the memory of the input at `position`."""

    position: int
    is_whole: bool  # It is that input, element for element.
    overlaps: bool = False  # Some of its elements are one in memory.
    is_same: bool = False  # It is the very object.


@dataclass(frozen=True, slots=True)
class View:
    base: Variable
    node: Node
    output: int
    alias: Alias


class Builder:
    """Collects the nodes of one graph."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Value] = {}
        self.types: dict[str, ValueType] = {}
        self._implied: set[Node] = set()
        self.named: list[HeldTensor] = []  # Those that the user's variables lead to.
        self._namespace = _Namespace()

    def fresh(self, wanted: str) -> str:
        """A name not yet taken, numbered as torch.fx numbers them."""
        return self._namespace.create_name(wanted, None)

    def reserve(self, name: str) -> None:
        self._namespace._used_names.add(name)

    def given(self, name: str, kind: ValueType) -> Variable:
        """An input, or a constant."""
        self.reserve(name)
        self.types[name] = kind
        return Variable(name)

    def name_in_python(self, variable: Variable) -> HeldTensor:
        """From now on its values are kept, even those that no op reads."""
        held = variable.held
        while not held.is_named:
            held.is_named = True
            self.named.append(held)
            held = held.view.base if held.view else held
        return variable.held

    def read(self, variable: Variable, reader: NodeOrigin | None = None) -> str:
        outdated, link = [], variable
        while link.view and link.writes != link.root.writes:
            outdated.append((link, link.view))
            link = link.view.base
        for stale, view in reversed(outdated):
            stale.become(self._taken_again(stale, view, reader), stale.root.writes)
        return variable.name

    def _taken_again(self, stale: Variable, view: View, reader: NodeOrigin | None) -> str:
        if view.alias.is_whole:
            return view.base.name
        first, name = view.node, self._successor(stale, view.node.outputs[view.output])
        outputs = [name if at == view.output else "" for at in range(view.output + 1)]
        origin = reader or replace(first.origin, line_run=None)
        node = self.node(name, first.qualified_op, self._view_inputs(view), outputs, origin)
        node.parsed = first.parsed
        self._implied.add(node)
        return name

    def _view_inputs(self, view: View) -> list[str]:
        inputs = list(view.node.inputs)
        inputs[view.alias.position] = view.base.name
        return inputs

    def _successor(self, variable: Variable, stem: str) -> str:
        name = self.fresh(f"{stem.partition('_updated')[0]}_updated")
        self.types[name] = self.types.get(variable.name, ValueType())
        return name

    def node(
        self,
        name: str,
        qualified_op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        origin: NodeOrigin,
        computation: Computation | None = None,
    ) -> Node:
        domain, _, op = qualified_op.rpartition(".")
        node = Node(0, name, op, tuple(inputs), tuple(outputs), domain=domain, origin=origin)
        node.parsed = computation
        self.nodes.append(node)
        return node

    def call(
        self,
        name: str,
        call: Call,
        operands: Sequence[Variable],
        results: Sequence[str],
        aliases: Mapping[int, Alias],
        origin: NodeOrigin,
    ) -> tuple[Node, list[Variable]]:
        """Adds a call's node. Returns it, and the variable that each of its results is."""
        is_placed = call.name == "as_strided" and call.arguments.get("storage_offset") is not None
        if is_placed and operands[0].view:  # It may reach outside the view that it is given.
            operands, call.storage_offset = [operands[0].root, *operands[1:]], 0
        inputs = [self.read(operand, origin) for operand in operands]
        writes, outputs = call.writes(len(results)), list(results)
        for at in sorted(writes):
            if at >= len(results):
                outputs.append(self._successor(operands[writes[at]], inputs[writes[at]]))
        domain = getattr(call.function, "namespace", "python")
        node = self.node(name, f"{domain}.{call.name}", inputs, outputs, origin, call)
        for at, position in writes.items():
            self._write(operands[position], outputs[at], origin)
        variables = []
        for at, result in enumerate(results):
            alias = aliases.get(at)
            view = alias and View(operands[alias.position], node, at, alias)
            variables.append(operands[writes[at]] if at in writes else Variable(result, view))
        return node, variables

    def overwrite(self, variable: Variable, values: Computation, origin: NodeOrigin) -> None:
        """Adds a node that gives the variable new values, whatever it held."""
        old, name = self.read(variable), self.fresh("outside_write")
        origin = replace(origin, line_run=None)  # That line has ended long since.
        self.types[name] = self.types[old]
        self.node(name, "python.outside_write", [old], [name], origin, values)
        self._write(variable, name, origin)

    def _write(self, variable: Variable, name: str, origin: NodeOrigin) -> None:
        self.read(variable)
        count, written = variable.root.writes + 1, []
        while True:
            written.append((variable, name))
            if (view := variable.view) is None:
                break
            if view.alias.overlaps:  # The write shows in other elements too: take it again.
                written = []
            if not view.alias.is_whole:
                inputs = [name, *self._view_inputs(view)]
                name = self._successor(view.base, view.base.name)
                write_back = WriteBack(view.node.parsed, view.alias.position, view.output)
                self._implied.add(self.node(name, "write_back", inputs, [name], origin, write_back))
            variable = view.base
        for variable, name in written:
            variable.become(name, count)

    def name_after_keys(self, results: Sequence[tuple[str, str]]) -> dict[str, str]:
        """Renames each value that the model returns under a key. Returns the new names."""
        made = {name for node in self.nodes for name in node.outputs}
        names: dict[str, str] = {}
        for key, value in results:
            if key and value in made and value not in names:
                is_taken = key in names.values() or (key in self.types and key not in made)
                self.reserve(key)
                names[value] = self.fresh(key) if is_taken else key
        for taken in made.intersection(names.values()).difference(names):
            names[taken] = self.fresh(taken)
        gradients = (name for name in names if f"{name}.grad" in made)
        names |= {f"{name}.grad": f"{names[name]}.grad" for name in list(gradients)}
        self.rename(names)
        return names

    def rename(self, names: Mapping[str, str]) -> None:
        for node in self.nodes if names else ():
            node.inputs = tuple(names.get(name, name) for name in node.inputs)
            node.outputs = tuple(names.get(name, name) for name in node.outputs)
        for held in self.named if names else ():
            held.versions = [Version(names.get(name, name), at) for name, at in held.versions]
        self.types |= {new: self.types[old] for old, new in names.items()}

    def drop_unread(self, outputs: Sequence[str]) -> set[str]:
        """Drops the nodes that stand for no call, unless they are read. Returns what is read."""
        owners = (held for held in self.named if held.view is None)
        read, kept = {*outputs, *(name for held in owners for name, _ in held.versions)}, []
        for node in reversed(self.nodes):
            if node not in self._implied or not read.isdisjoint(node.outputs):
                kept.append(node)
                read.update(node.inputs)
        self.nodes = kept[::-1]
        return read

    def graph(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> Graph:
        self.drop_unread(outputs)
        for index, node in enumerate(self.nodes):
            node.index = index
            if isinstance(node.parsed, Computation):
                node.attrs, node.definition = node.parsed.attributes, define(node)
        return build_graph(name, inputs, outputs, self.nodes, self.constants, self.types)
