"""Sizes that are written in symbols, kept as expanded sympy polynomials.

`//`, `min` and `max` are functions of our own, and so is the ordering of two formulas: sympy's
take milliseconds for each use.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import sympy

from .arithmetic import LARGEST, UNKNOWN, Size, Unknown, is_named, minimum

# A formula with more parts than this helps no reader, and counts as unknown.
MAX_PARTS = 64
MAX_FUNCTIONS = 6

Expr: TypeAlias = Any  # sympy's own annotations do not cover its operators.
_cached = lru_cache(maxsize=8192)

_Floor: Expr = sympy.Function("floordiv")
_Min: Expr = sympy.Function("min")
_Max: Expr = sympy.Function("max")


class _Unnamed(sympy.Dummy):
    largest: Size


@dataclass(frozen=True, slots=True)
class Formula(Unknown):
    expr: Expr
    is_named: bool

    def combine(self, operation: str, left: Size, right: Size) -> Size:
        return UNKNOWN if UNKNOWN in (left, right) else _combine(operation, left, right)

    def cancel(self, top: Size, bottom: Size) -> tuple[Size, Size]:
        return _cancel(top, bottom)

    def is_nonnegative(self, smallest_symbol: int) -> bool:
        return _is_nonnegative(self.expr, smallest_symbol)

    def upper_bound(self) -> Size:
        return _upper_bound(self.expr)

    def unclamped(self) -> tuple[Size, list[tuple[Size, int]]]:
        clamps = [term for term in sympy.ordered(self.expr.atoms(_Min)) if term.args[0].is_Integer]
        free = self.expr.xreplace({clamp: clamp.args[1] for clamp in clamps})
        limits = [(_size(clamp.args[1]), int(clamp.args[0])) for clamp in clamps]
        return _size(free.expand()), limits

    def substitute(self, sizes: Mapping[str, int]) -> Size:
        try:
            return _substitute(self.expr, sizes)
        except ZeroDivisionError:
            return UNKNOWN

    def symbols(self) -> list[str]:
        return sorted(free.name for free in self.expr.free_symbols)

    def __str__(self) -> str:
        if not self.is_named:
            return "?"
        return self.expr.name if self.expr.is_Symbol else _text(self.expr)


def symbol(name: str) -> Size:
    return Formula(sympy.Symbol(name), True)


def unnamed(limit: Size) -> Size:
    dummy: Expr = _Unnamed()
    dummy.largest = limit if isinstance(limit, int) else limit.upper_bound()
    return Formula(dummy, False)


def _expr(size: Size) -> Expr:
    return size.expr if isinstance(size, Formula) else sympy.Integer(size)


def _size(expr: Expr) -> Size:
    if expr.is_Integer:
        return int(expr)
    parts = list(sympy.preorder_traversal(expr))
    weight = sum(_weight(part) for part in parts)
    if weight > MAX_PARTS or len(expr.atoms(sympy.Function)) > MAX_FUNCTIONS:
        return UNKNOWN
    return Formula(expr, not any(isinstance(part, _Unnamed) for part in parts))


def _weight(part: Expr) -> int:
    if part.is_Integer and abs(int(part)) > LARGEST:
        return MAX_PARTS
    return int(part.exp) if part.is_Pow else 1


@_cached
def _combine(operation: str, left: Size, right: Size) -> Size:
    a, b = _expr(left), _expr(right)
    match operation:
        case "+":
            return _size(a + b)
        case "*":
            return _size((a * b).expand())
        case "//":
            return _divide(left, right)
    function = _Min if operation == "min" else _Max
    return _size(function(*sympy.ordered([a, b])))


@_cached
def _cancel(a: Size, b: Size) -> tuple[Size, Size]:
    top, bottom = sympy.fraction(sympy.together(sympy.cancel(_expr(a) / _expr(b))))
    return _size(top.expand()), _size(bottom.expand())


def _divide(top: Size, bottom: Size) -> Size:
    if top == 0 or bottom == 0:
        return UNKNOWN if bottom == 0 else 0
    if not isinstance(bottom, int):
        top, bottom = _cancel(top, bottom)
    if UNKNOWN in (top, bottom):
        return UNKNOWN
    if not isinstance(bottom, int):
        return _size(_Floor(_expr(top), _expr(bottom)))
    return _size(_floor(_expr(top if bottom > 0 else top * -1), abs(bottom)))


def _floor(top: Expr, divisor: int) -> Expr:
    """`top // divisor`.

    Terms that divide evenly move out, so that equal sizes are written alike.
    """
    constant, terms = top.as_coeff_Add()
    whole, constant = divmod(constant, divisor)
    uneven: dict[Expr, int] = {}
    for term, factor in terms.as_coefficients_dict().items() if terms else ():
        if factor % divisor:
            uneven[term] = int(factor)
        else:
            whole += factor // divisor * term
    if not uneven:
        return whole
    common = math.gcd(divisor, *uneven.values())
    rest: Expr = sum(factor // common * term for term, factor in uneven.items())
    constant, divisor = constant // common, divisor // common
    if rest.func == _Floor and rest.args[1].is_Integer:
        inner, first_divisor = rest.args
        return whole + _floor(inner + constant * first_divisor, int(first_divisor) * divisor)
    return whole + _Floor(rest + constant, divisor)


@_cached
def _is_nonnegative(expr: Expr, smallest: int) -> bool:
    """Whether `expr >= 0` can be proved, when no symbol is below `smallest`.

    It replaces one function at a time by a bound of it, then looks at the signs of the terms.
    """
    terms = expr.as_coefficients_dict()
    for term, factor in terms.items():
        bounds, one_suffices = _bounds(term, below=factor > 0)
        if bounds:
            rest = expr - factor * term
            proofs = (_is_nonnegative(rest + factor * bound, smallest) for bound in bounds)
            if (any if one_suffices else all)(proofs):
                return True
            break
    lowest = 0
    for term, factor in terms.items():
        if term == 1:
            lowest += factor
        elif factor < 0 or not _is_never_negative(term, smallest):
            return False
        elif not term.has(_Unnamed, _Floor, _Min, _Max):
            lowest += factor * smallest
    # The size is whole, so a bound above -1 will do.
    return bool(lowest > -1)


def _bounds(term: Expr, *, below: bool) -> tuple[list[Expr], bool]:
    """A term's lower or upper bounds, and whether any one holds (else only the worst does)."""
    if term.func in (_Min, _Max):
        return list(term.args), (term.func == _Max) == bool(below)
    if term.func == _Floor and term.args[1].is_Integer:
        top, divisor = term.args
        return [(top - (divisor - 1 if below else 0)) / divisor], True
    if isinstance(term, _Unnamed) and not below and term.largest is not UNKNOWN:
        return [_expr(term.largest)], True
    return [], True


def _is_never_negative(term: Expr, smallest: int) -> bool:
    if term.func == _Max:
        return any(_is_nonnegative(part, smallest) for part in term.args)
    if term.is_Mul or term.is_Pow:
        return all(_is_never_negative(part, smallest) for part in term.args)
    return all(_is_nonnegative(part, smallest) for part in term.args)


def _upper_bound(expr: Expr) -> Size:
    if not expr.has(_Unnamed):
        return _size(expr)
    if isinstance(expr, _Unnamed):
        return expr.largest
    bounds = [_upper_bound(part) for part in expr.args]
    if expr.is_Add:
        return sum(bounds)
    if expr.is_Mul and all(_is_nonnegative(part, 0) for part in expr.args):
        return math.prod(bounds)
    if expr.func == _Floor and expr.args[1].is_Integer:
        return bounds[0] // bounds[1]
    if expr.func == _Min:
        return minimum(*bounds) if all(map(is_named, bounds)) else max(bounds, key=is_named)
    return UNKNOWN


def _substitute(expr: Expr, sizes: Mapping[str, int]) -> Any:
    if not expr.args:
        return int(expr) if expr.is_Integer else sizes.get(expr.name, UNKNOWN)
    parts = [_substitute(part, sizes) for part in expr.args]
    if UNKNOWN in parts:
        return UNKNOWN
    if expr.func == _Floor:
        return parts[0] // parts[1]
    if expr.is_Pow:
        return parts[0] ** parts[1]
    return {sympy.Add: sum, sympy.Mul: math.prod, _Min: min, _Max: max}[expr.func](parts)


@_cached
def _text(expr: Expr) -> str:
    """Writes a formula as files declare dimensions, with backticks around unusual names."""
    if expr.is_Symbol:
        return expr.name if expr.name.isidentifier() else f"`{expr.name}`"
    if expr.is_Add:
        terms = sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        signed = [
            f"- {_text(-term)}" if term.could_extract_minus_sign() else f"+ {_text(term)}"
            for term in terms[1:]
        ]
        return " ".join([_text(terms[0]), *signed])
    if expr.is_Mul:
        return " * ".join(map(_operand_text, expr.as_ordered_factors()))
    if expr.is_Pow:
        return " * ".join([_operand_text(expr.base)] * int(expr.exp))
    if expr.func == _Floor:
        top, bottom = (_text(part) if part.is_Atom else f"({_text(part)})" for part in expr.args)
        return f"{top} // {bottom}"
    if expr.args:
        parts = sorted(expr.args, key=lambda part: part.is_Integer)
        return f"{expr.func}({', '.join(map(_text, parts))})"
    return str(expr)


def _operand_text(expr: Expr) -> str:
    return f"({_text(expr)})" if expr.func == _Floor else _text(expr)
