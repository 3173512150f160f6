"""Dimension expressions and constraints as a file writes them: parsed and walked, never run."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any, TypeAlias

from ..errors import LoadError
from .arithmetic import UNKNOWN, Size, maximum, minimum

MAX_LENGTH = 500
MAX_DEPTH = 40

# Gives the size of a symbol, or of an axis under the name that `axis_name` makes.
Lookup: TypeAlias = Callable[[str], Size]

_ARITHMETIC: dict[type, Callable[[Any, Any], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {"min": minimum, "max": maximum}
AXIS = re.compile(r"([\w.]+)\.shape\[(-?\d{1,4})\]")
_GRAMMAR = "use whole numbers, symbols, + - * // %, min, max and NAME.shape[AXIS]"


def axis_name(tensor: str, axis: int) -> str:
    return f"{tensor}.shape[{axis}]"


def split_axis_name(name: str) -> tuple[str, int]:
    """The tensor and the axis in the name of an axis' size. For a plain symbol, ("", 0)."""
    found = AXIS.fullmatch(name)
    return (found[1], int(found[2])) if found else ("", 0)


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """The tree of a dimension or a condition, in which the size of an axis is a plain name."""
    if len(text) > MAX_LENGTH:
        raise LoadError(f"an expression has {len(text)} characters; the limit is {MAX_LENGTH}")
    line = " ".join(text.split())
    if line.isidentifier():
        return ast.Name(line)  # Also for a word that Python reserves.
    try:
        return _checked_condition(ast.parse(line, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise LoadError(f"'{text}' is not a valid expression: {_GRAMMAR}") from None
    except LoadError as error:
        raise LoadError(f"in '{text}', {error}") from None


def _checked_condition(tree: ast.expr) -> ast.expr:
    match tree:
        case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
            return ast.Compare(_checked(left), ops, [_checked(other) for other in others])
        case ast.Call(ast.Name("broadcastable"), [a, b], []):
            return ast.Call(tree.func, [_checked(a), _checked(b)], [])
    return _checked(tree)


def _checked(tree: ast.expr, depth: int = 0) -> ast.expr:
    if depth > MAX_DEPTH:
        raise LoadError(f"operations are nested more than {MAX_DEPTH} deep")
    match tree:
        case ast.Name():
            return tree
        case ast.Constant(value) if type(value) is int:
            return tree
        case ast.Subscript() if AXIS.fullmatch(name := ast.unparse(tree)):
            return ast.Name(name)
        case ast.UnaryOp(ast.USub(), operand):
            return ast.BinOp(ast.Constant(0), ast.Sub(), _checked(operand, depth + 1))
        case ast.BinOp(_, ast.FloorDiv() | ast.Mod(), ast.Constant(0)):
            raise LoadError("there is a division by zero")
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return ast.BinOp(_checked(left, depth + 1), op, _checked(right, depth + 1))
        case ast.Call(ast.Name(name), [_, _, *_] as operands, []) if name in _FUNCTIONS:
            return ast.Call(tree.func, [_checked(operand, depth + 1) for operand in operands], [])
    raise LoadError(f"{ast.unparse(tree)} is not allowed: {_GRAMMAR}")


def is_condition(tree: ast.expr) -> bool:
    match tree:
        case ast.Compare() | ast.Call(ast.Name("broadcastable")):
            return True
    return False


def operands(tree: ast.expr) -> list[ast.expr]:
    match tree:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.Call(_, arguments):
            return arguments
    return []


def parts(tree: ast.expr) -> list[ast.expr]:
    """Every expression below `tree`, from left to right."""
    return [part for operand in operands(tree) for part in (operand, *parts(operand))]


def names(tree: ast.expr) -> list[str]:
    found = [part.id for part in (tree, *parts(tree)) if isinstance(part, ast.Name)]
    return list(dict.fromkeys(found))


def evaluate(tree: ast.expr, lookup: Lookup) -> Size:
    """The size that an expression stands for. Raises ZeroDivisionError as Python does."""
    match tree:
        case ast.Name(name):
            return lookup(name)
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](evaluate(left, lookup), evaluate(right, lookup))
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return reduce(_FUNCTIONS[name], [evaluate(argument, lookup) for argument in arguments])
    return UNKNOWN


def size_of(tree: ast.expr, lookup: Lookup) -> Size:
    try:
        return evaluate(tree, lookup)
    except ZeroDivisionError:
        return UNKNOWN


def is_broken(condition: ast.expr, lookup: Lookup) -> bool:
    """Whether a condition is certainly false. It is not while a size in it is unknown."""
    try:
        sides = [evaluate(side, lookup) for side in operands(condition)]
    except ZeroDivisionError:
        return True
    tests = (
        [_COMPARISONS[type(op)] for op in condition.ops]
        if isinstance(condition, ast.Compare)
        else [lambda a, b: a == b or 1 in (a, b)]
    )
    return any(
        isinstance(a, int) and isinstance(b, int) and not test(a, b)
        for test, (a, b) in zip(tests, pairwise(sides))
    )
