"""What the inputs' real shapes say about a model's symbols."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np

from ..errors import LoadError
from ..ir.graph import Model, ValueType
from ..sizes import language
from ..sizes.arithmetic import UNKNOWN, Size
from ..values import Dim, Value


@dataclass(slots=True)
class Binding:
    """Sizes by symbol and by `x.shape[1]`, and the input that each symbol got its size from."""

    sizes: dict[str, int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    def lookup(self, name: str) -> Size:
        return self.sizes.get(name, UNKNOWN)

    def add_axes(self, tensor: str, shape: tuple[object, ...]) -> None:
        for axis in range(-len(shape), len(shape)):
            if isinstance(size := shape[axis], int):
                self.sizes[language.axis_name(tensor, axis)] = size

    def explain(self, names: list[str]) -> str:
        """`batch = 3 (axis 0 of input x)`, for each of the names that has a size."""
        return ", ".join(
            f"{name} = {self.sizes[name]}"
            + (f" ({self.sources[name]})" if name in self.sources else "")
            for name in names
            if name in self.sizes
        )


def is_symbolic(dim: Dim) -> TypeGuard[str]:
    """Whether a dimension is a symbol or formula, and not one of the ways to write "unknown"."""
    return isinstance(dim, str) and dim not in ("?", "-1", "None", "*")


def symbolic_axes(model: Model, values: Mapping[str, Value]) -> Iterator[tuple[str, int, str]]:
    """For each given axis that is declared as text: where it is, its real size, and that text."""
    for name in model.graph.inputs:
        value, declared = values.get(name), model.graph.types.get(name)
        if isinstance(value, np.ndarray) and declared and len(declared.shape or ()) == value.ndim:
            for axis, (dim, size) in enumerate(zip(declared.shape or (), value.shape)):
                if is_symbolic(dim):
                    yield f"axis {axis} of input {name}", size, dim


def dimension(model: Model, text: str) -> ast.expr:
    """Parses a declared dimension. In ONNX the whole text is one symbol.

    Exporters write `past + 1` there for a mask of any length.
    """
    return language.parse(text) if model.format.has_size_formulas else ast.Name(text)


def evaluate_dim(text: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a dimension, or None if a symbol's is missing. `sizes` may hold `x.shape[1]`."""
    if text in sizes:
        return sizes[text]
    try:
        size = language.size_of(language.parse(text), lambda name: sizes.get(name, UNKNOWN))
    except LoadError:
        return None  # An ONNX symbol may be any text.
    return size if isinstance(size, int) else None


def input_symbols(model: Model) -> list[str]:
    graph, symbols = model.graph, {}
    for name in graph.inputs:
        for dim in graph.types.get(name, ValueType()).shape or ():
            if is_symbolic(dim):
                symbols |= dict.fromkeys(language.names(dimension(model, dim)))
    return [name for name in symbols if not language.split_axis_name(name)[0]]


def bind(model: Model, values: Mapping[str, Value], dims: Mapping[str, int]) -> Binding:
    """Gives each symbol its size: from the first input that has it, or else from `dims`."""
    binding = Binding()
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            binding.add_axes(name, value.shape)
    axes = [(at, size, dimension(model, dim)) for at, size, dim in symbolic_axes(model, values)]
    for source, size, tree in axes:
        if isinstance(tree, ast.Name) and tree.id not in binding.sizes:
            binding.sizes[tree.id], binding.sources[tree.id] = size, source
    binding.sizes = {**dims, **binding.sizes}
    for source, size, tree in axes:
        _solve(tree, size, source, binding)
    return binding


def _solve(tree: ast.expr, size: int, source: str, binding: Binding) -> None:
    """Binds n for an axis that is declared as `2 * n + 1`: linear, in one symbol not yet bound."""
    parts = (tree, *language.parts(tree))
    free = [part.id for part in parts if isinstance(part, ast.Name)]
    free = [name for name in free if name not in binding.sizes]
    bends = any(isinstance(node, ast.Call | ast.FloorDiv | ast.Mod) for node in ast.walk(tree))
    if len(free) != 1 or bends:
        return
    start, following = (
        language.size_of(tree, lambda name, n=n: binding.sizes.get(name, n)) for n in (0, 1)
    )
    if isinstance(start, int) and isinstance(following, int) and start != following:
        binding.sizes[free[0]] = max(0, (size - start) // (following - start))
        binding.sources[free[0]] = source
