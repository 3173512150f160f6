"""Einsum, as one `dot_general` for each operand after the first, from left to right."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..errors import OpError
from ..primitives.checks import require_same_dtype
from ..primitives.contraction import dot_general
from ..primitives.reductions import reduce_sum
from ..tracing.tensor import Tensor
from .registry import op
from .shape import squeeze
from .slicing import slice_axis

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """A tensor with a label on each axis: a letter, or `...N` for the ellipsis' Nth-last axis."""

    tensor: Tensor
    labels: list[str]

    def axes(self, labels: Sequence[str]) -> tuple[int, ...]:
        return tuple(self.labels.index(label) for label in labels)


@op("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    require_same_dtype(first, *others)
    terms, output = _parse(equation, [operand.widened() for operand in (first, *others)])
    terms = [_diagonals(term) for term in terms]
    sizes = _label_sizes(terms)
    terms = [_without_stretched_axes(term, sizes) for term in terms]
    result = terms.pop(0)
    while terms:
        term = terms.pop(0)
        result = _contract(result, term, set(output).union(*(later.labels for later in terms)))
    result = _summed(result, output)
    return result.tensor.transpose(result.axes(output)).astype(first.dtype)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise OpError(f"{equation} has {len(texts)} operands, but the node has {len(operands)}")
    terms = []
    for text, operand in zip(texts, operands):
        labels = _labels(text, operand.ndim - len(text.replace("...", "")))
        if len(labels) != operand.ndim:
            raise OpError(
                f"{text} names {len(labels)} axes, but its operand has rank {operand.ndim}"
            )
        terms.append(_Term(operand, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        once = [label for label in counts if counts[label] == 1 == len(label)]
        right = "..." + "".join(sorted(once))
    output = _labels(right, sum(label.startswith("...") for label in counts))
    for label in output:
        if label not in counts or output.count(label) > 1:
            raise OpError(
                f"the output label {label} must occur in an operand, and only once in {right}"
            )
    return terms, output


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    if match is None:
        raise OpError(f"the term {text} may hold only letters and one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *(f"...{n}" for n in range(ellipsis_rank if ellipsis else 0, 0, -1)), *after]


def _label_sizes(terms: Sequence[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                axis = "an axis of the ellipsis" if len(label) > 1 else f"the label {label}"
                raise OpError(f"{axis} has size {sizes[label]} in one place and {size} in another")
    return sizes


def _without_stretched_axes(term: _Term, sizes: dict[str, int]) -> _Term:
    """Drops the axes of size 1 that would broadcast, which gives the same result."""
    tensor, labels = term
    stretched = [axis for axis, label in enumerate(labels) if tensor.shape[axis] != sizes[label]]
    if not stretched:
        return term
    kept = [label for axis, label in enumerate(labels) if axis not in stretched]
    return _Term(squeeze(tensor, axes=stretched), kept)


def _diagonals(term: _Term) -> _Term:
    """Merges the axes that share a label: their diagonal is a strided slice of them, flattened."""
    tensor, labels = term
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        same = [axis for axis, other in enumerate(labels) if other == label]
        rest = [axis for axis, other in enumerate(labels) if other != label]
        size, *unequal = dict.fromkeys(tensor.shape[axis] for axis in same)
        if unequal:
            raise OpError(f"the diagonal of {label} needs equal sizes, not {size} and {unequal[0]}")
        length, stride = size ** len(same), sum(size**power for power in range(len(same)))
        flat = tensor.transpose(rest + same).reshape(
            [*(tensor.shape[axis] for axis in rest), length]
        )
        tensor = slice_axis(flat, -1, 0, length, stride)
        labels = [*(labels[axis] for axis in rest), label]
    return _Term(tensor, labels)


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = term.axes([label for label in term.labels if label not in needed])
    kept = [label for label in term.labels if label in needed]
    return _Term(reduce_sum(term.tensor, axes=axes), kept) if axes else term


def _contract(left: _Term, right: _Term, needed: set[str]) -> _Term:
    left, right = (
        _summed(left, needed.union(right.labels)),
        _summed(right, needed.union(left.labels)),
    )
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    product = dot_general(
        left.tensor,
        right.tensor,
        contracting=(left.axes(inner), right.axes(inner)),
        batch=(left.axes(batch), right.axes(batch)),
    )
    return _Term(
        product, batch + [label for label in left.labels + right.labels if label not in shared]
    )
