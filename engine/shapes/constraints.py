"""Declared constraints: validating them, choosing sizes that meet them, checking real inputs."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ..errors import InputError, LoadError
from ..ir.graph import Model, ValueType
from ..sizes import language
from ..sizes.arithmetic import UNKNOWN, Size
from ..values import Value
from . import infer_shapes
from .binding import Binding, bind, symbolic_axes

MAX_TRIALS = 50_000
# How far from its default, and from each number in its constraints, a size is looked for.
_FIRST_REACH, _LATER_REACH = 4096, 64


def validate(text: str, *, condition: bool | None = None) -> None:
    """Raises LoadError unless `text` is a constraint or a dimension; `condition` says which."""
    is_condition = language.is_condition(language.parse(text))
    if condition and not is_condition:
        raise LoadError(f"'{text}' is a size, not a condition such as 'batch <= 64'")
    if condition is False and is_condition:
        raise LoadError(f"'{text}' is a condition, not a size")


def check_inputs(model: Model, values: Mapping[str, Value]) -> list[str]:
    """Raises InputError if the values break what the model declares. Returns warnings."""
    binding = bind(model, values, {})
    for source, size, dim in symbolic_axes(model, values):
        tree = language.parse(dim)
        wanted = language.size_of(tree, binding.lookup)
        if isinstance(wanted, int) and wanted != size and dim not in binding.sources:
            raise InputError(
                f"{source} has size {size}, but is declared as {dim}, which is {wanted} "
                f"with {binding.explain(language.names(tree))}"
            )
    report = infer_shapes(model, values, {})
    warnings = [f"warning: {problem}" for problem in report.problems]
    for text in model.constraints:
        condition = language.parse(text)
        names = language.names(condition)
        for tensor, _ in map(language.split_axis_name, names):
            binding.add_axes(tensor, report.shapes.get(tensor) or ())
        if language.is_broken(condition, binding.lookup):
            sizes = binding.explain(names)
            raise InputError(f"the constraint {text} does not hold{': ' * bool(sizes)}{sizes}")
        if missing := ", ".join(name for name in names if name not in binding.sizes):
            warnings.append(f"warning: {text} is not checked: no input gives {missing} a size")
    return warnings


def choose_dims(
    model: Model, bound: Mapping[str, int], defaults: Mapping[str, int]
) -> dict[str, int]:
    """Sizes for a graph file's unbound symbols, as near their defaults as its constraints allow.

    If a node would fail on those, sizes that also suit the nodes are tried.
    """
    unbound = {name: size for name, size in defaults.items() if name not in bound}
    graph = model.graph
    types = {name: graph.types.get(name, ValueType()) for name in (*graph.inputs, *graph.constants)}
    chosen = unbound | _Search(types, model.constraints, bound, defaults).sizes()
    if chosen and infer_shapes(model, {}, {**bound, **chosen}).problems:
        from .inference import recorded_conditions

        conditions = (*model.constraints, *recorded_conditions(model, bound))
        # With no such sizes the run shows the failure. A formula may also be too long to read.
        with suppress(InputError, LoadError):
            return unbound | _Search(types, conditions, bound, defaults).sizes()
    return chosen


def nearest_sizes(
    conditions: Sequence[str], bound: Mapping[str, int], defaults: Mapping[str, int]
) -> dict[str, int]:
    """Sizes for the unbound symbols in the conditions. Raises InputError if it finds none."""
    return _Search({}, conditions, bound, defaults).sizes()


class _Search:
    """Backtracks over each group of symbols that constraints tie together."""

    def __init__(
        self,
        types: Mapping[str, ValueType],
        conditions: Sequence[str],
        bound: Mapping[str, int],
        defaults: Mapping[str, int],
    ) -> None:
        self._bound, self._defaults = bound, defaults
        self._sizes = dict(bound)
        self._trials = 0
        self._axes: dict[str, ast.expr] = {}
        self._conditions = list(conditions)
        self._symbols = set(defaults)
        for name, declared in types.items():
            shape = declared.shape or ()
            for axis, dim in enumerate(shape):
                if dim is not None:
                    self._declare_axis(name, (axis, axis - len(shape)), str(dim))

    def _declare_axis(self, tensor: str, axes: Sequence[int], dim: str) -> None:
        tree = language.parse(dim)
        self._axes |= {language.axis_name(tensor, axis): tree for axis in axes}
        self._symbols.update(filter(str.isidentifier, language.names(tree)))
        if language.operands(tree):
            self._conditions.append(f"{dim} >= 0")

    def _symbol_size(self, name: str) -> Size:
        return self._sizes.get(name, UNKNOWN)

    def _lookup(self, name: str) -> Size:
        if name in self._axes and name not in self._sizes:
            return language.size_of(self._axes[name], self._symbol_size)
        return self._symbol_size(name)

    def _free(self, text: str) -> list[str]:
        names = language.names(language.parse(text))
        trees = [self._axes.get(name, ast.Name(name)) for name in names if name not in self._bound]
        symbols = dict.fromkeys(name for tree in trees for name in language.names(tree))
        return [name for name in symbols if name in self._symbols and name not in self._bound]

    def sizes(self) -> dict[str, int]:
        return {k: size for group in self._groups() for k, size in self._solve(*group).items()}

    def _groups(self) -> list[tuple[list[str], list[str]]]:
        """Groups the symbols that conditions tie together.

        Those of the simplest conditions lead.
        """
        groups: list[tuple[list[str], list[str]]] = []
        for text in sorted(self._conditions, key=lambda text: len(self._free(text))):
            if free := self._free(text):
                tied = [group for group in groups if set(free) & set(group[0])]
                symbols = dict.fromkeys([*(name for group in tied for name in group[0]), *free])
                conditions = [*(earlier for group in tied for earlier in group[1]), text]
                groups = [group for group in groups if group not in tied]
                groups.append((list(symbols), conditions))
        return groups

    def _solve(self, symbols: list[str], conditions: list[str]) -> dict[str, int]:
        trees = {
            name: [language.parse(text) for text in conditions if name in self._free(text)]
            for name in symbols
        }
        for least in (1, 0):  # An empty axis is a last resort.
            self._trials = 0
            pending = [self._fitting(symbols[0], trees[symbols[0]], least, _FIRST_REACH)]
            while pending:
                if next(pending[-1], None) is None:
                    pending.pop()
                elif len(pending) == len(symbols):
                    return {name: self._sizes[name] for name in symbols}
                else:
                    name = symbols[len(pending)]
                    pending.append(self._fitting(name, trees[name], least, _LATER_REACH))
        used = [name for text in conditions for name in language.names(language.parse(text))]
        given = Binding(dict(self._bound)).explain(list(dict.fromkeys(used)))
        raise InputError(
            f"found no size for {', '.join(symbols)} that meets {' and '.join(conditions)}"
            + (f" with {given}" if given else "")
            + "; if there is one, give it with --dim"
        )

    def _fitting(
        self, name: str, conditions: list[ast.expr], least: int, reach: int
    ) -> Iterator[int]:
        """Binds `name` to each size that breaks nothing so far, the nearest first."""
        default = self._defaults.get(name, 1)
        parts = [part for tree in conditions for part in language.parts(tree)]
        landmarks = {default, *(language.size_of(part, self._lookup) for part in parts)}
        near = {
            size
            for landmark in landmarks
            if isinstance(landmark, int) and self._trials < MAX_TRIALS
            for size in range(max(min(least, default), landmark - reach), landmark + reach)
        }
        for size in sorted(near, key=lambda size: (abs(size - default), -size)):
            self._trials += 1
            self._sizes[name] = size
            if not any(language.is_broken(tree, self._lookup) for tree in conditions):
                yield size
        self._sizes.pop(name, None)
