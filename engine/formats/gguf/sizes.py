"""Tells from the probes how a size follows from the tokens and from the cells of the cache."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ...sizes.language import axis_name
from .llama import cells_for
from .probing import Probe

TOKENS, CELLS = "tokens", "cells"
_PRODUCTS = ((TOKENS,), (CELLS,), (TOKENS, CELLS), (TOKENS, TOKENS))


class Formula(NamedTuple):
    """A multiple of a product of symbols, plus a constant."""

    factor: int
    symbols: tuple[str, ...]
    constant: int = 0

    def __str__(self) -> str:
        return self.spelled(self.symbols)

    def spelled(self, terms: Sequence[str]) -> str:
        product = "*".join([*terms, *[str(self.factor)] * (self.factor != 1)])
        return f"{product}{self.constant:+}" if self.constant else product


Size: TypeAlias = int | Formula | None  # None if it follows no such rule.


class Fitter:
    def __init__(self, probes: Sequence[Probe]) -> None:
        tokens = [len(probe.ids) for probe in probes]
        cells = [cells_for(probe.past + len(probe.ids)) for probe in probes]
        values = {TOKENS: tokens, CELLS: cells, "": [1] * len(probes)}
        self._products = {
            symbols: [a * b for a, b in zip(values[symbols[0]], values[(*symbols, "")[1]])]
            for symbols in _PRODUCTS
        }

    def fit(self, numbers: Sequence[int]) -> Size:
        """`numbers` has one from each probe."""
        if numbers.count(numbers[0]) == len(numbers):
            return numbers[0]
        for symbols, product in self._products.items():
            if product[-1] != product[0]:
                factor = int((numbers[-1] - numbers[0]) // (product[-1] - product[0]))
                constant = int(numbers[0] - factor * product[0])
                if all(number == factor * x + constant for number, x in zip(numbers, product)):
                    return Formula(factor, symbols, constant)
        return None


def in_terms_of(size: Formula, shapes: Sequence[Sequence[Size]]) -> str | None:
    """The size as an expression in the shapes of a node's inputs, if those tell it."""
    axes = [
        (axis_name(f"in{at}", axis), known)
        for at, shape in enumerate(shapes)
        for axis, known in enumerate(shape)
        if isinstance(known, Formula)
    ]
    if same := next((name for name, known in axes if known == size), None):
        return same
    terms = {}
    for name, (factor, symbols, constant) in sorted(axes, key=lambda axis: -abs(axis[1].factor)):
        term = f"({name}{-constant:+})" if constant else name
        terms[symbols] = term if factor == 1 else f"({term}//{factor})"
    if size.symbols in terms:
        return size.spelled([terms[size.symbols]])
    singles = [terms.get((symbol,), "") for symbol in size.symbols]
    return size.spelled(singles) if all(singles) else None
