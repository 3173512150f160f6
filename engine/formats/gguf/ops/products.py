"""ggml's matrix products. They are exact: llama.cpp first rounds the activations to suit the
weights' type, to float16 or to 8 bits, and these do not.
"""

from dataclasses import replace

import numpy as np

from .... import dtypes, kernel_set
from ....primitives.checks import checked_indices
from ....primitives.contraction import compiled_product, dot_general
from ....primitives.indexing import take
from ....primitives.structure import concatenate, constant
from ....tracing.tensor import ACTIVE_TAPE, Tensor
from ....values import Array, is_packed
from ..blocks import dot_unpacked, is_in_pieces
from .layout import cut, repeat
from .registry import op, with_rank

_PRECISIONS = "_ _ _ _"  # Hints for a backend.


@op("MUL_MAT", _PRECISIONS, product="matmul")
def mul_mat(weights: Tensor, x: Tensor) -> Tensor:
    """x times the transpose of the weights. If those are a stack of matrices, each serves as many
    neighbouring matrices of x as it takes, as a key does for several heads.
    """
    x = x.widened()
    if weights.ndim <= 2:
        weights, contracting = with_rank(weights, 2), ((x.ndim - 1,), (1,))
        if is_packed(weights):
            return dot_unpacked(x, weights, contracting=contracting)
        if is_in_pieces(weights) and x.dtype == dtypes.FLOAT32:
            weights = weights.widened() if ACTIVE_TAPE.get().widens_matrices else weights
            return dot_unpacked(x, weights, contracting=contracting)
        return dot_general(x, weights.widened(), contracting=contracting)
    x = with_rank(x, max(x.ndim, weights.ndim))
    if x.ndim == 4:
        outer, *inner = with_rank(weights, 4).shape
        spread = repeat(
            weights.reshape([outer, 1, *inner]), shape=(outer, x.shape[0] // outer, *inner)
        )
        weights = spread.reshape([x.shape[0] * inner[0], *inner[1:]])
    groups, columns, terms = weights.shape
    grouped = x.reshape([groups, x.size // (groups * x.shape[-1]), x.shape[-1]])
    is_usual = (x.dtype, weights.dtype, x.shape[-1]) == (dtypes.FLOAT32, dtypes.FLOAT16, terms)
    dot = _dot_stacks if is_usual and kernel_set.is_compiled and x.size * columns else dot_general
    if dot is dot_general or ACTIVE_TAPE.get().keeps_instructions:
        weights = weights.widened()
    product = dot(grouped, weights, contracting=((2,), (2,)), batch=((0,), (0,)))
    return product.reshape([*x.shape[:-1], columns])


def _multiply_stacks(x: Array, weights: Array, **_: object) -> Array:
    return compiled_product(x, weights.transpose(0, 2, 1), (*x.shape[:2], weights.shape[1]))


# `dot_general` leaves few rows to BLAS, which would need the whole cache widened in every step.
_dot_stacks = replace(dot_general, kernel=_multiply_stacks)


@op("MUL_MAT_ID", _PRECISIONS)
def mul_mat_id(experts: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    """Multiplies x[token, slot] by the expert chosen[token, slot]. One slot of x may serve all."""
    experts, x, chosen = with_rank(experts, 3), with_rank(x, 3), with_rank(chosen, 2)
    (tokens, slots), given = chosen.shape, x.shape[1]
    choices = checked_indices(chosen.read(), experts.shape[0], 0).ravel()
    by_expert = np.argsort(choices, kind="stable")
    sources = by_expert // slots * given + by_expert % slots % given
    rows = take(x.reshape([tokens * given, x.shape[2]]), constant(value=sources), axis=0)
    products, start = [], 0
    for expert, count in zip(*(x.tolist() for x in np.unique(choices, return_counts=True))):
        weights = with_rank(cut(experts, expert, expert + 1, axis=0), 2)
        products.append(mul_mat(weights, cut(rows, start, start + count, axis=0)))
        start += count
    places = np.argsort(by_expert).reshape(tokens, slots)
    return take(concatenate(*products, axis=0), constant(value=places), axis=0)
