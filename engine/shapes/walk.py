"""Carries facts through a graph, node by node. A format's subclass says what each node does."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from ..errors import OpError
from ..ir.graph import Graph, Model, Node, ValueType
from ..sizes import language
from ..sizes.arithmetic import LARGEST, UNKNOWN, Shape, Size, Unknown
from ..sizes.symbols import symbol
from ..values import format_shape
from .binding import Binding, dimension, input_symbols, is_symbolic
from .facts import MAX_ELEMENTS, MAX_RANK, NOTHING, Fact, NotKnown, fact_of, join, join_all
from .requirements import RECORDED, Requirement

# Bodies are walked once for each call, and loops a few times: nested, that is exponential.
_VISITS_PER_NODE, _SPARE_VISITS = 8, 100_000

Scope: TypeAlias = dict[str, Fact]
Rule: TypeAlias = Callable[..., Any]
# None for a node or a graph that never ends normally, since it breaks, continues or returns.
Results: TypeAlias = list[Fact] | None


@dataclass(frozen=True, slots=True)
class Remark:
    node: Node
    content: str | Requirement  # The message of a fault, or a condition on symbols.


class ShapeWalker:
    enters_idle_loops = False  # Whether to walk the body of a loop that is known to make no trip.

    def __init__(self, model: Model, binding: Binding) -> None:
        self.model = model
        self.binding = binding
        self.findings: list[Remark] = []
        self.seen: dict[Graph, Scope] = {}
        self.symbols = dict.fromkeys(input_symbols(model))
        self._callers: list[Node] = []
        self._visits_left = _SPARE_VISITS + _VISITS_PER_NODE * len(model.nodes)

    # What a format defines.

    def infer(self, node: Node, inputs: list[Any], scope: Scope) -> Results:
        """Infers a node's results. Raises OpError if it must fail. An omitted input is None."""
        raise NotImplementedError

    def reconcile(self, node: Node, name: str, inferred: Fact, scope: Scope) -> Fact:
        """The fact to go on with, in the light of the type that the file declares."""
        raise NotImplementedError

    def unknown_size(self) -> Size:
        """Stands for an axis of an input that is declared with neither a size nor a name."""
        return UNKNOWN

    # Declarations.

    def size_of_symbol(self, name: str) -> Size:
        is_free = name in self.symbols and name not in self.binding.sizes
        return symbol(name) if is_free else self.binding.lookup(name)

    def declared(self, declared: ValueType, scope: Scope) -> Fact:
        if declared.kind != "tensor" or declared.optional:
            return Fact(container=replace(declared, shape=None))
        if declared.shape is None:
            return Fact(declared.dtype)

        def lookup(name: str) -> Size:
            tensor, axis = language.split_axis_name(name)
            shape = scope.get(tensor, NOTHING).shape or ()
            return shape[axis] if -len(shape) <= axis < len(shape) else self.size_of_symbol(name)

        sizes = [
            language.size_of(dimension(self.model, dim), lookup) if is_symbolic(dim) else dim
            for dim in declared.shape
        ]
        return Fact(declared.dtype, _plausible(sizes))

    # Walking.

    def run(self, given: Scope) -> None:
        graph, scope = self.model.graph, dict(given)
        for name in graph.inputs:
            if name not in given and name not in graph.constants:
                fact = self.declared(graph.types.get(name, ValueType()), scope)
                scope[name] = self.with_unknown_sizes(fact)
        self._walk(graph, scope)
        if self._visits_left < 0:
            self.seen = {graph: self.seen[graph]}  # The rest may hold for some calls only.

    def with_unknown_sizes(self, fact: Fact) -> Fact:
        if fact.shape is None or UNKNOWN not in fact.shape:
            return fact
        sizes = [self.unknown_size() if size is UNKNOWN else size for size in fact.shape]
        return replace(fact, shape=tuple(sizes))

    def enter(self, node: Node, body: Graph, arguments: Sequence[Fact], outer: Scope) -> Results:
        self._visits_left -= 1 + len(body.nodes)
        if self._visits_left < 0:
            raise NotKnown
        scope = {name: outer.get(name, NOTHING) for name in body.captures}
        scope |= {name: fact or NOTHING for name, fact in zip(body.inputs, arguments, strict=True)}
        self._callers.append(node)
        try:
            return self._walk(body, scope)
        finally:
            self._callers.pop()

    def _walk(self, graph: Graph, scope: Scope) -> Results:
        for name in graph.constants:
            if name not in scope:
                scope[name] = _constant(graph, name)
        ends = all(self._visit(node, scope) for node in graph.nodes)
        seen = self.seen.setdefault(graph, {})
        for name, fact in scope.items():
            seen[name] = join(seen.get(name, fact), fact)
        return [scope.get(name, NOTHING) for name in graph.outputs] if ends else None

    def _visit(self, node: Node, scope: Scope) -> bool:
        """Infers one node and notes what it finds. Returns whether the next node may run."""
        doubtful = any(scope.get(name, NOTHING).doubtful for name in node.inputs)
        recorded: list[Requirement] = []
        token = RECORDED.set(recorded)
        try:
            results = self._results(node, scope)
            for name, fact in zip(node.outputs, results or ()):
                if name:
                    fact = self.reconcile(node, name, fact, scope)
                    scope[name] = replace(fact, doubtful=True) if doubtful else fact
        except OpError as fault:
            # Nothing is known of its results, so that no node downstream repeats the fault.
            scope.update(dict.fromkeys(filter(None, node.outputs), NOTHING))
            if not doubtful:
                self.report(node, fault, scope)
            return True
        finally:
            RECORDED.reset(token)
        if not doubtful:
            self.findings += [Remark(node, need) for need in recorded]
        return results is not None

    def _results(self, node: Node, scope: Scope) -> Results:
        inputs = [scope.get(name, NOTHING) if name else None for name in node.inputs]
        try:
            results = self.infer(node, inputs, scope)
        except OpError:
            raise
        except Exception:
            results = []  # A file may give a node any attributes and any number of inputs.
        if results is None:
            return None
        missing = [NOTHING] * (len(node.outputs) - len(results))
        return [*[_checked(fact or NOTHING) for fact in results], *missing]

    def report(self, node: Node, fault: OpError, scope: Scope) -> None:
        shapes = {name: scope.get(name, NOTHING).shape for name in node.inputs[:8]}
        known = [f"{name} is {format_shape(s)}" for name, s in shapes.items() if s is not None]
        inside = [f"inside {caller.label}" for caller in reversed(self._callers)]
        parts = [str(fault), ", ".join(known), ", ".join(inside)]
        self.findings.append(Remark(node, "; ".join(filter(None, parts))))

    # Control flow.

    @contextmanager
    def tentatively(self) -> Iterator[list[Remark]]:
        """For a body that may not run: its faults are handed to the caller, and not reported."""
        start, faults = len(self.findings), []
        try:
            yield faults
        finally:
            faults += [note for note in self.findings[start:] if isinstance(note.content, str)]
            del self.findings[start:]

    def branch(
        self, node: Node, condition: Fact, bodies: Sequence[Graph | None], scope: Scope
    ) -> Results:
        """Infers an if. A fault is certain if its body is the one taken, or if both have one."""

        def walk(body: Graph | None) -> Results:
            return [] if body is None else self.enter(node, body, (), scope)

        if (taken := condition.truth()) is not None:
            return walk(bodies[0 if taken else 1])
        ends, faults = [], []
        for body in bodies:
            with self.tentatively() as found:
                ends.append(walk(body))
            faults.append(found)
        if all(faults):
            self.findings += [fault for found in faults for fault in found]
        return either(ends)


def either(alternatives: Sequence[Results]) -> Results:
    possible = [results for results in alternatives if results is not None]
    return join_all(possible) if possible else None


def settle(carried: list[Fact], iterate: Callable[[list[Fact]], Results]) -> list[Fact]:
    """What holds for a loop's carried values before and after every iteration."""
    while True:
        following = iterate(carried)
        widened = carried if following is None else join_all([carried, following])
        if all(map(_says_the_same, widened, carried)):
            return carried
        carried = widened


def _says_the_same(a: Fact, b: Fact) -> bool:
    # NumPy holds that float64 equals None.
    return a == b and (a.dtype is None) == (b.dtype is None)


class RuleTable(dict[str, Rule]):
    """The shape rules of a format, by op.

    A rule takes facts by position, and by name the attributes that it needs. It may also ask for
    `op`, `opset`, `output_count` and `attrs`.
    """

    def add(self, ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(ops.split(), rule))
            return rule

        return register

    def shapes(self, node: Node, inputs: Sequence[Fact | None]) -> Sequence[Shape | None] | None:
        """Applies the node's rule: a shape for each output, or None if the rule only checks."""
        rule, count = self[node.qualified_op], len(node.outputs)
        known = {"op": node.op, "opset": node.opset, "output_count": count, "attrs": node.attrs}
        known = node.attrs | known
        try:
            found = rule(*inputs, **{key: known[key] for key in _parameters(rule) if key in known})
        except NotKnown:
            return [None] * count
        return [found] * count if isinstance(found, tuple) else found


@cache
def _parameters(rule: Rule) -> tuple[str, ...]:
    return tuple(inspect.signature(rule).parameters)


def _constant(graph: Graph, name: str) -> Fact:
    """What is known of a weight. Only a small one is read for its elements."""
    declared = graph.types[name]
    shape = tuple(size if isinstance(size, int) else UNKNOWN for size in declared.shape or ())
    count = math.prod(shape)
    if isinstance(count, int) and count > MAX_ELEMENTS:
        return Fact(declared.dtype, shape)
    return fact_of(graph.constants[name])


def _plausible(sizes: Sequence[object]) -> Shape:
    return tuple(
        size
        if isinstance(size, Unknown) or (isinstance(size, int) and 0 <= size < LARGEST)
        else UNKNOWN
        for size in sizes
    )


def _checked(fact: Fact) -> Fact:
    """Keeps ranks and sizes from growing without end, and odd attributes from becoming sizes."""
    if fact.shape is None:
        return fact
    shape = _plausible(fact.shape) if len(fact.shape) <= MAX_RANK else None
    return fact if shape == fact.shape else Fact(fact.dtype, shape)
