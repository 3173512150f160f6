"""Tells from the probes how a size follows from the tokens and from the cells of the cache."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...sizes.language import axis_name
from .llama import CELL_STEP, cells_for
from .probing import Probe

TOKENS, CELLS = "tokens", "cells"

Product: TypeAlias = tuple[str, ...]  # Of symbols.
# The products that a size may be a sum of. Each form leaves a probe over, to confirm it.
_FORMS: tuple[tuple[Product, ...], ...] = (
    ((TOKENS,),),
    ((CELLS,),),
    ((TOKENS, CELLS),),
    ((TOKENS, TOKENS),),
    ((CELLS,), (TOKENS,)),
)


class Formula(NamedTuple):
    """A sum of products of symbols, each with its factor, and a constant."""

    terms: tuple[tuple[Product, int], ...]
    constant: int = 0

    def written(self, symbols: Mapping[str, str]) -> str:
        """With some symbols replaced by expressions."""
        products = (product for product, _ in self.terms)
        return self.spelled({x: "*".join(map(symbols.get, x, x)) for x in products})

    def spelled(self, products: Mapping[Product, str]) -> str:
        parts = [
            f"{'+-'[factor < 0]}{products[product]}" + f"*{abs(factor)}" * (abs(factor) != 1)
            for product, factor in self.terms
        ]
        return "".join([*parts, f"{self.constant:+}" * bool(self.constant)]).removeprefix("+")


Size: TypeAlias = int | Formula | None  # None if it follows no such rule.


def symbol(name: str) -> Formula:
    return Formula((((name,), 1),))


def rounded_to_cells(tokens: str) -> str:
    return f"(({tokens}+{CELL_STEP - 1})//{CELL_STEP}*{CELL_STEP})"


class Fitter:
    def __init__(self, probes: Sequence[Probe]) -> None:
        self._probes = [
            {TOKENS: len(probe.ids), CELLS: cells_for(probe.past + len(probe.ids))}
            for probe in probes
        ]
        self._found: dict[tuple[int, ...], Size] = {}

    def fit(self, numbers: Sequence[int]) -> Size:
        """`numbers` has one from each probe."""
        if numbers.count(numbers[0]) == len(numbers):
            return numbers[0]
        if (key := tuple(numbers)) not in self._found:
            self._found[key] = next(filter(None, (self._in_form(key, x) for x in _FORMS)), None)
        return self._found[key]

    def _in_form(self, numbers: Sequence[int], form: Sequence[Product]) -> Formula | None:
        rows = [[math.prod(map(at.__getitem__, x)) for x in (*form, ())] for at in self._probes]
        solution = np.linalg.lstsq(rows, numbers, rcond=None)[0].round().astype(np.int64)
        *factors, constant = solution.tolist()
        is_exact = np.array_equal(rows @ solution, numbers)
        return Formula(tuple(zip(form, factors)), constant) if is_exact else None


def in_terms_of(size: Formula, shapes: Sequence[Sequence[Size]], has_past: bool) -> str | None:
    """The size as an expression in the shapes of a node's inputs, if those tell it."""
    axes = [
        (axis_name(f"in{at}", axis), known)
        for at, shape in enumerate(shapes)
        for axis, known in enumerate(shape)
        if isinstance(known, Formula)
    ]
    if same := next((name for name, known in axes if known == size), None):
        return same
    products: dict[Product, str] = {}
    for name, (((product, factor), *others), constant) in axes:
        if not others:
            text = f"({name}{-constant:+})" if constant else name
            products.setdefault(product, text if factor == 1 else f"({text}//{factor})")
    if not has_past and (tokens := products.get((TOKENS,))):
        products.setdefault((CELLS,), rounded_to_cells(tokens))
    for product, _ in size.terms:
        if product not in products:
            if not all((name,) in products for name in product):
                return None
            products[product] = "*".join(f"({products[name,]})" for name in product)
    return size.spelled(products)
