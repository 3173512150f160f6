"""Finds the elements of weights that a report's words quote, and leaves them out.

A sentence that quotes one loses its other values too, since `6: 2 x …` is no secret. Counts, sizes
and indices stay, and so does a lone constant as round as 2, 0.5 or 1e-05, which nobody trained.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from ...engine import dtypes
from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.graph import Graph, Node
from ...engine.values import Array, Value, is_numeric, pieces_in
from .derivation import Derivation
from .figures import coarse
from .numerals import GONE, digits_of, is_among, is_round, is_whole, rewritten, values_in

_WORDED = ("headline", "message", "cure", "question", "text")
_AT_A_TIME = 1 << 20  # Elements.
_MOST_DIGITS = 3  # As the checks give their figures. A number with more is an element.
_NAME = re.compile(r"[^\s,;:`'\"()\[\]]+")
# It may be the other side's, which is not at hand.
_OF_A_CONSTANT = re.compile(r"\bconstant\b| here and \S+ there")


@dataclass(eq=False)
class _Passage:
    """A finding, a link of a chain, or another part of the page's data that has words."""

    data: dict[str, Any]
    numbers: set[str] = field(default_factory=set)  # As they are written.
    is_quoting: bool = False

    @property
    def has_elements(self) -> bool:
        """Whether it spells out arithmetic. The other findings give figures that were measured."""
        return self.data.get("kind") in (None, "nonfinite", "error")

    @property
    def words(self) -> dict[str, str]:
        return {key: self.data[key] for key in _WORDED if self.data.get(key)}


class Quotes(Observer):
    def __init__(self, machine: Machine, derivation: Derivation, data: dict[str, Any]) -> None:
        self._derivation = derivation
        self._passages: dict[int | None, list[_Passage]] = defaultdict(list)
        self._quoted: set[str] = set()
        graphs = machine.model.graphs
        for node, part in _parts(data):
            self._passages[node].append(passage := _Passage(part))
            text = " ".join(passage.words.values())
            passage.numbers = {*values_in(text)}
            names = {word.rstrip(".") for word in _NAME.findall(text)} if passage.numbers else ()
            for graph, name in product(graphs, names):
                if name in graph.constants:
                    forms = _in_each_form(graph, name, graph.stored(name))
                    self._look_in(
                        forms, [passage], is_quoted=f"{name}[" in text or f"{name} is" in text
                    )
            if _OF_A_CONSTANT.search(text):
                self._note(passage, {x for x in passage.numbers if not is_round(x)})
        for edit in data["survey"]["edits"]:
            edit["text"] = rewritten(edit["text"], _unless_round)

    def before(self, machine: Machine, node: Node) -> None:
        if passages := [found for found in self._passages.get(node.index, ()) if found.numbers]:
            self._look_in(self._weights_of(machine, node), passages, is_quoted=False)

    def _weights_of(self, machine: Machine, node: Node) -> Iterator[Value]:
        named = [*zip(node.inputs, machine.node_inputs(packed=True))]
        with suppress(NodeError):
            outcome = machine.evaluate().outcome
            named += zip(node.outputs, outcome) if isinstance(outcome, tuple) else ()
        for name, value in named:
            if not self._derivation.may_describe(node.graph, name):
                yield from _in_each_form(node.graph, name, value)
        for value in node.attrs.values():  # Classical models keep theirs in lists.
            is_list = isinstance(value, list | tuple) and all(type(x) is float for x in value)
            yield np.array(value) if is_list else value if isinstance(value, np.ndarray) else None

    def _look_in(
        self, weights: Iterable[Value], passages: list[_Passage], *, is_quoted: bool
    ) -> None:
        secrets = filter(_is_secret, (x for value in weights for x in pieces_in(value)))
        for weight in (piece for whole in secrets for piece in _cut_up(whole)):
            sizes = abs(weight.astype(dtypes.native(weight.dtype), copy=False))
            for passage in passages:
                # A figure that was measured may be near some element by chance.
                is_strict = is_quoted or passage.has_elements
                numbers = (x for x in passage.numbers if is_strict or digits_of(x) > _MOST_DIGITS)
                self._note(passage, {x for x in numbers if is_among(x, sizes)})

    def _note(self, passage: _Passage, quoted: set[str]) -> None:
        passage.is_quoting |= bool(quoted)
        self._quoted |= {x for x in quoted if not is_round(x)}

    def leave_out(self, details: dict[int, dict[str, Any]]) -> None:
        """Once the run is over. The elements that stay are rounded."""
        for node, passages in self._passages.items():
            for passage in passages:
                passage.is_quoting |= not self._quoted.isdisjoint(passage.numbers)
                _rewrite(passage.data, passage.words, passage.is_quoting)
            if node in details and "note" in details[node]:  # It repeats why the node fails.
                _rewrite(details[node], ["note"], any(found.is_quoting for found in passages))


def _rewrite(data: dict[str, Any], keys: Iterable[str], is_quoting: bool) -> None:
    for key in keys:
        leaving_out = _unless_round if key == "cure" else _left_out  # A cure has no arithmetic.
        data[key] = rewritten(data[key], leaving_out if is_quoting else _shortened)


def _parts(data: dict[str, Any]) -> Iterator[tuple[int | None, dict[str, Any]]]:
    """Each with the node that it speaks of."""
    survey, chain = data["survey"], data["survey"]["why"]
    for part in (*survey["findings"], *survey["notes"], *(chain["links"] if chain else ())):
        if part.get("kind") != "input" or part["node"] is not None:  # As two inputs differ.
            yield part["node"], part
    yield next((finding["node"] for finding in survey["findings"]), None), survey
    yield data["standing"]["current"], data["standing"]
    if chain:
        yield next((link["node"] for link in chain["links"]), None), chain


def _in_each_form(graph: Graph, name: str, held: Value) -> list[Value]:
    """A quantised tensor may be quoted by its codes or by the numbers that they stand for."""
    numbers = graph.numbers(name, held)
    return [held] if numbers is held else [held, numbers]


def _cut_up(array: Array) -> list[Array]:
    """So that no copy of a huge weight is made."""
    return np.array_split(array.ravel("K"), 1 + array.size // _AT_A_TIME)


def _is_secret(array: Array) -> bool:
    if not is_numeric(array) or array.dtype in (np.int64, np.bool_) or not array.size:
        return False
    return array.size > 1 or not is_round(str(abs(array.reshape(-1)[0])))


def _left_out(written: str) -> str:
    return GONE if digits_of(written) else written


def _unless_round(written: str) -> str:
    return written if is_round(written) else GONE


def _shortened(written: str) -> str:
    if is_whole(written) or digits_of(written) <= _MOST_DIGITS:
        return written
    return f"≈{coarse(float(written.replace(',', ''))):g}"
