"""The sizes of symbolic dimensions, and of expressions over them such as `past + seq`."""

import ast
import math
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeGuard

from ..errors import InputError, did_you_mean
from ..graph import Dim, ValueType
from ..values import Value

MAX_SIZE = 1 << 62
_MAX_EXPRESSION_LENGTH = 200
# What exporters write for a size that has no name.
_NAMELESS = ("?", "-1", "None", "*")
_HYPHENATED_NAME = re.compile(r"\w\w+(-[A-Za-z]\w+)+")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceiling": math.ceil,
}


def is_symbolic(dim: Dim) -> TypeGuard[str]:
    return isinstance(dim, str) and dim not in _NAMELESS


def _value(node: ast.expr, size_of: Callable[[str], int]) -> Any:
    match node:
        case ast.Name(name):
            return size_of(name)
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, size_of), _value(right, size_of))
        case ast.Call(ast.Name(name), arguments) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*[_value(each, size_of) for each in arguments])
    raise SyntaxError


@lru_cache(maxsize=4096)
def _parsed(dim: str) -> tuple[ast.expr, tuple[str, ...]]:
    """The expression and its symbols. Text that is no expression is itself one symbol."""
    found: dict[str, int] = {}
    if len(dim) <= _MAX_EXPRESSION_LENGTH and not _HYPHENATED_NAME.fullmatch(dim):
        try:
            tree = ast.parse(dim, mode="eval").body
            _value(tree, lambda name: found.setdefault(name, 1009 + len(found)))
            return tree, tuple(found)
        except (SyntaxError, ValueError, TypeError, ArithmeticError):
            pass
    return ast.Name(dim), (dim,)


def symbols_in(dim: Dim) -> tuple[str, ...]:
    return _parsed(dim)[1] if is_symbolic(dim) else ()


def evaluate(dim: str, sizes: Mapping[str, int]) -> int:
    try:
        return max(0, int(_value(_parsed(dim)[0], sizes.__getitem__)))
    except ArithmeticError:
        raise InputError(f"the dimension {dim} divides by zero; set it with --dim") from None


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
        dims = [dim for each in declared.values() for dim in each.shape or () if is_symbolic(dim)]
        self._symbols = dict.fromkeys(symbol for dim in dims for symbol in symbols_in(dim))
        for symbol, size in chosen.items():
            if symbol not in self._symbols and symbol not in dims:
                have = f"only {', '.join(self._symbols)}" if self._symbols else "only fixed ones"
                hint = did_you_mean(symbol, self._symbols)
                raise InputError(f"the inputs have no dimension {symbol}, {have}{hint}")
            if not 0 <= size < MAX_SIZE:
                raise InputError(f"the dimension {symbol} cannot be {size}")
        self.known = dict(chosen)

    def observe(self, values: Mapping[str, Value]) -> list[str]:
        """Takes sizes from given inputs, which win over `--dim`. Returns the disagreements."""
        origins: dict[str, str] = {}
        conflicts = []
        for name, value in values.items():
            shape = self.declared[name].shape or ()
            for dim, size in zip(shape, getattr(value, "shape", ())):
                if not is_symbolic(dim):
                    continue
                if self.known.get(dim, size) != size:
                    earlier = f"{self.known[dim]} in {origins.get(dim, '--dim')}"
                    conflicts.append(f"the dimension {dim} is {earlier} but {size} in input {name}")
                if dim not in origins:
                    self.known[dim], origins[dim] = size, f"input {name}"
        return conflicts

    def solve(self, defaults: Mapping[str, int]) -> None:
        """Binds the symbols of each expression whose size is known, so that it has that size."""
        for dim, size in list(self.known.items()):
            free = [symbol for symbol in symbols_in(dim) if symbol not in self.known]
            for symbol in free:
                guess = _solution(dim, size, symbol, {**defaults, **self.known})
                if guess is not None:
                    self.known |= {each: defaults[each] for each in free} | {symbol: guess}
                    break

    def of(self, dim: str) -> int:
        return self.known[dim] if dim in self.known else evaluate(dim, self.known)

    def symbols(self) -> dict[str, int]:
        return {symbol: self.known[symbol] for symbol in self._symbols}
