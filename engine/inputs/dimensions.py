"""The sizes of symbolic dimensions, and of expressions over them such as `past + seq`."""

import ast
import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace

from ..errors import InputError, LoadError, did_you_mean
from ..ir.graph import Model, ValueType
from ..shapes.binding import is_symbolic
from ..sizes import language
from ..sizes.arithmetic import Size
from ..values import Dim, Value

MAX_SIZE = 1 << 62
_HYPHENATED_NAME = re.compile(r"\w\w+(-[A-Za-z]\w+)+")


def _parsed(dim: str) -> ast.expr:
    """Parses a dimension.

    In ONNX any text may be a symbol, so text that is no expression is one.
    """
    try:
        tree = language.parse(dim)
    except LoadError:
        return ast.Name(dim)
    is_name = language.is_condition(tree) or _HYPHENATED_NAME.fullmatch(dim)
    return ast.Name(dim) if is_name else tree


def symbols_in(dim: Dim) -> tuple[str, ...]:
    return tuple(language.names(_parsed(dim))) if is_symbolic(dim) else ()


def size_with(dim: str, sizes: Mapping[str, Size]) -> Size:
    """The size of a dimension, where `sizes` may hold formulas."""
    tree = _parsed(dim)
    is_formula = all(name in sizes for name in language.names(tree))
    return language.size_of(tree, sizes.__getitem__) if is_formula else sizes[dim]


def evaluate(dim: str, sizes: Mapping[str, int]) -> int:
    size = size_with(dim, sizes)
    if not isinstance(size, int):
        raise InputError(f"the dimension {dim} divides by zero; choose other sizes with --dim")
    return max(0, size)


def input_types(model: Model) -> dict[str, ValueType]:
    """The inputs' declared types, with each `x.shape[1]` replaced by the dimension of that axis."""
    types = model.graph.types

    def axis_dim(match: re.Match[str]) -> str:
        shape, axis = types.get(match[1], ValueType()).shape or (), int(match[2])
        dim = shape[axis] if -len(shape) <= axis < len(shape) else None
        return match[0] if dim is None else f"({dim})"

    def spelled_out(dim: Dim) -> Dim:
        if not isinstance(dim, str) or not model.format.has_size_formulas:
            return dim
        for _ in range(language.MAX_DEPTH):
            dim = language.AXIS.sub(axis_dim, dim) if len(dim) <= language.MAX_LENGTH else dim
        return ast.unparse(language.parse(dim))

    declared = {name: types.get(name, ValueType()) for name in model.graph.inputs}
    return {
        name: replace(kind, shape=kind.shape and tuple(map(spelled_out, kind.shape)))
        for name, kind in declared.items()
    }


def _solution(dim: str, size: int, symbol: str, others: dict[str, int]) -> int | None:
    """The value of `symbol` that gives `dim` this size, if `dim` grows with it."""

    def size_at(guess: int) -> int:
        return evaluate(dim, others | {symbol: guess})

    guess = bisect_left(range(1 << 31), size, key=size_at)
    return guess if size_at(guess) == size else None


class Sizes:
    """What is known of the dimensions in a model's inputs. `known` also holds expressions."""

    def __init__(self, declared: Mapping[str, ValueType], chosen: Mapping[str, int]) -> None:
        self.declared = declared
        dims = [dim for kind in declared.values() for dim in kind.shape or () if is_symbolic(dim)]
        self._dims = dims
        self.symbols = dict.fromkeys(symbol for dim in dims for symbol in symbols_in(dim))
        unnamed = [
            language.axis_name(name, axis)
            for name, kind in declared.items()
            for axis, dim in enumerate((None,) if kind.shape is None else kind.shape)
            if not isinstance(dim, int) and not is_symbolic(dim)
        ]
        free = [*self.symbols, *unnamed]
        for symbol, size in chosen.items():
            if symbol not in free and symbol not in dims:
                have = f"only {', '.join(free)}" if free else "only fixed ones"
                hint = did_you_mean(symbol, free)
                raise InputError(f"the inputs have no dimension {symbol}, {have}{hint}")
            if not 0 <= size < MAX_SIZE:
                raise InputError(f"the dimension {symbol} cannot be {size}")
        self.known = dict(chosen)

    def observe(self, values: Mapping[str, Value], *, strict: bool) -> list[str]:
        """Takes sizes from given inputs, which win over `--dim`. Returns a warning for each
        disagreement; if `strict`, one between two inputs is an error."""
        origins: dict[str, str] = {}
        warnings = []
        for name, value in values.items():
            for dim, size in zip(self.declared[name].shape or (), getattr(value, "shape", ())):
                if not is_symbolic(dim):
                    continue
                if self.known.get(dim, size) != size:
                    earlier = f"{self.known[dim]} in {origins.get(dim, '--dim')}"
                    conflict = f"the dimension {dim} is {earlier} but {size} in input {name}"
                    if strict and dim in origins:
                        raise InputError(conflict)
                    warnings.append(f"warning: {conflict}")
                if dim not in origins:
                    self.known[dim], origins[dim] = size, f"input {name}"
        return warnings

    def solve(self, defaults: Mapping[str, int]) -> None:
        """Binds the symbols of each expression whose size is known, so that it has that size."""
        for dim, size in list(self.known.items()):
            free = [symbol for symbol in symbols_in(dim) if symbol not in self.known]
            for symbol in free:
                guess = _solution(dim, size, symbol, {**defaults, **self.known})
                if guess is not None:
                    self.known |= {other: defaults[other] for other in free} | {symbol: guess}
                    break

    def of(self, dim: str) -> int:
        return self.known[dim] if dim in self.known else evaluate(dim, self.known)

    def decided(self) -> list[str]:
        """The symbols and expressions whose sizes follow from what is known so far."""
        follow = [dim for dim in self._dims if self.known.keys() >= set(symbols_in(dim))]
        return [*self.known, *follow]
