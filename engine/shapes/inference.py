"""Runs the walker that suits a model, and writes up what it found."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ..ir.graph import Model, Node, ValueType
from ..ir.shape_report import Constraint, Problem, ShapeReport
from ..sizes.arithmetic import as_dim, is_named
from ..values import Dim, Value
from .binding import Binding, bind, evaluate_dim, input_symbols
from .facts import NOTHING, Fact, fact_of, join
from .requirements import Requirement
from .walk import Scope, ShapeWalker


def infer(model: Model, inputs: Mapping[str, Value], dims: Mapping[str, int]) -> ShapeReport:
    binding = bind(model, inputs, dims)
    unbound = tuple(name for name in input_symbols(model) if name not in binding.sizes)
    if model.format.shape_walker() is None:
        return _as_declared(model, binding, unbound)
    walker = _walk(model, inputs, binding)
    facts = _facts_by_name(walker)
    bounds = {name: _upper_bounds(fact) for name, fact in facts.items()}
    shapes = {name: _dims(fact) for name, fact in facts.items()}
    return ShapeReport(
        shapes,
        {name: fact.dtype for name, fact in facts.items() if fact.dtype is not None},
        {name: bound for name, bound in bounds.items() if bound and bound != shapes[name]},
        _problems(walker),
        _constraints(walker),
        unbound,
    )


def recorded_conditions(model: Model, dims: Mapping[str, int]) -> list[str]:
    """What the nodes need of the symbols that `dims` leaves unbound."""
    found = (finding.content for finding in _walk(model, {}, bind(model, {}, dims)).findings)
    return list(dict.fromkeys(need.condition() for need in found if isinstance(need, Requirement)))


def certain_faults(model: Model, inputs: Mapping[str, Value]) -> list[Node]:
    """The nodes that must fail on these inputs, in order."""
    walker = _walk(model, inputs, bind(model, inputs, {}))
    return [finding.node for finding in walker.findings if isinstance(finding.content, str)]


def requirements_of(model: Model, inputs: Scope) -> list[Requirement]:
    """What the nodes need of the symbols in these facts about the inputs."""
    walker: ShapeWalker = model.format.shape_walker()(model, Binding())
    with np.errstate(all="ignore"):
        walker.run(inputs)
    return [note.content for note in walker.findings if isinstance(note.content, Requirement)]


def _as_declared(model: Model, binding: Binding, unbound: tuple[str, ...]) -> ShapeReport:
    """Reports the declared types, as for a program. Only the main graph's symbols are bound."""
    types: dict[str, ValueType] = {}
    for graph in model.graphs:
        for name in (name for name in graph.names() if name not in graph.literals):
            declared = graph.types.get(name, ValueType())
            if graph is model.graph:
                shape = declared.shape and tuple(_bound(dim, binding) for dim in declared.shape)
                types[name] = ValueType(declared.dtype, shape)
            else:
                types[f"{graph.name}:{name}"] = declared  # Every function has a %0.
    return ShapeReport(
        {name: declared.shape for name, declared in types.items()},
        {name: declared.dtype for name, declared in types.items() if declared.dtype is not None},
        upper_bounds={},
        problems=(),
        constraints=(),
        unbound=unbound,
        inferred=False,
    )


def _bound(dim: Dim, binding: Binding) -> Dim:
    size = evaluate_dim(dim, binding.sizes) if isinstance(dim, str) else None
    return dim if size is None else size


def _walk(model: Model, inputs: Mapping[str, Value], binding: Binding) -> ShapeWalker:
    walker: ShapeWalker = model.format.shape_walker()(model, binding)
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    with np.errstate(all="ignore"):
        walker.run({name: fact_of(value, kinds="biu") for name, value in arrays.items()})
    return walker


def _facts_by_name(walker: ShapeWalker) -> dict[str, Fact]:
    """One fact for each name.

    The main graph's wins; bodies that share a name have theirs joined.
    """
    main, *bodies = walker.model.graphs
    facts = {name: walker.seen[main].get(name, NOTHING) for name in main.names()}
    inner: dict[str, list[Fact]] = {}
    for body in bodies:
        seen = walker.seen.get(body, {})
        for name in body.names():
            if name not in facts:
                inner.setdefault(name, []).extend([seen[name]] if name in seen else [])
    return facts | {name: reduce(join, found or [NOTHING]) for name, found in inner.items()}


def _dims(fact: Fact) -> tuple[Dim, ...] | None:
    return None if fact.shape is None else tuple(map(as_dim, fact.shape))


def _upper_bounds(fact: Fact) -> tuple[Dim, ...] | None:
    if fact.shape is None or all(map(is_named, fact.shape)):
        return None
    return tuple(
        size if isinstance(size, int) else as_dim(size.upper_bound()) for size in fact.shape
    )


def _constraints(walker: ShapeWalker) -> tuple[Constraint, ...]:
    """The conditions on symbols, each once, with the first node that needs it."""
    found: dict[str, Constraint] = {}
    for finding in walker.findings:
        if isinstance(finding.content, Requirement):
            text, node = str(finding.content), finding.node
            found.setdefault(text, Constraint(text, node.name, node.index))
    return tuple(found.values())


def _problems(walker: ShapeWalker) -> tuple[Problem, ...]:
    messages = {}
    for finding in walker.findings:
        if isinstance(finding.content, str):
            messages.setdefault(finding.node, finding.content)
    if messages and any(name in walker.binding.sizes for name in walker.symbols):
        for node, broken in _broken_constraints(walker.model, walker.binding).items():
            if node in messages:
                messages[node] += f"; {broken}"
    return tuple(Problem(node.name, node.index, node.op, text) for node, text in messages.items())


def _broken_constraints(model: Model, binding: Binding) -> dict[Node, str]:
    """Walks again with no symbol bound, to say in the model's own terms what a node needs."""
    broken = {}
    for finding in _walk(model, {}, Binding()).findings:
        needed = finding.content
        if isinstance(needed, Requirement) and needed.is_broken(binding.sizes):
            text = f"it breaks the constraint {needed}: {binding.explain(needed.symbols())}"
            broken.setdefault(finding.node, text)
    return broken
