"""The graph that runs between two steps: it picks the token, and moves the mask and positions on.

Its nodes are ops over primitives like any other, so `why` sees through them and `set` can change
what they give.
"""

from collections.abc import Sequence
from typing import Any

from .. import dtypes
from ..errors import OpError
from ..ir.definition import Definition, OpFunction
from ..ir.graph import Graph, Node
from ..ir.scheduling import build_graph
from ..primitives.elementwise import select
from ..primitives.indexing import take_along_axis
from ..primitives.reductions import argmax, reduce_sum
from ..primitives.structure import broadcast_in_dim, concatenate, slice_
from ..tracing.tensor import Tensor, literal
from ..values import describe
from .wiring import Wiring

DOMAIN = "graphdbg"
NEXT_TOKEN = "next_token"
LAST_IDS = "last_ids"  # The ids of the step that has run; none if they were the prompt.


def following(name: str) -> str:
    """The tensor that an input gets in the next step."""
    return f"next_{name}"


def _last(x: Tensor, axis: int = -1) -> Tensor:
    start = [0] * x.ndim
    start[axis] = x.shape[axis] - 1
    return slice_(x, start=start, limit=x.shape)


def _last_real(x: Tensor, axis: int, mask: Tensor | None) -> Tensor:
    """Each row's last token. With a mask, that is the last before its padding."""
    if mask is None or x.shape[axis] == 1 or x.ndim == 1:
        return _last(x, axis)
    lengths = reduce_sum(mask.astype(dtypes.INT64), axes=(1,))
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    last = select(lengths < x.shape[axis], lengths, x.shape[axis]) - 1
    return take_along_axis(
        x, broadcast_in_dim(last, shape=shape, dimensions=(axis - 1,)), axis=axis
    )


def _next_token(
    logits: Tensor,
    last_ids: Tensor | None,
    mask: Tensor | None = None,
    *,
    end_tokens: Sequence[int],
) -> Tensor:
    if logits.ndim not in (2, 3) or not logits.size:
        raise OpError(f"logits must be [batch, tokens, vocabulary], not {describe(logits.value)}")
    scores = _last_real(logits, 1, mask) if logits.ndim == 3 else logits
    token = argmax(scores, axis=scores.ndim - 1).reshape(scores.shape[:1])
    if last_ids is not None and token.size > 1:
        # A row that has ended repeats its end token, while the other rows go on.
        last = _last(last_ids).reshape(token.shape).astype(dtypes.INT64)
        for end in end_tokens:
            token = select(last.equals(end), last, token)
    return token


def _extended(old: Tensor, new: Tensor, keeps_earlier: bool) -> Tensor:
    return concatenate(old, new, axis=old.ndim - 1) if keeps_earlier else new


def _next_ids(ids: Tensor, token: Tensor, *, keeps_earlier: bool) -> Tensor:
    return _extended(ids, token.astype(ids.dtype).reshape([*ids.shape[:-1], 1]), keeps_earlier)


def _next_mask(mask: Tensor, *, pads_last: bool) -> Tensor:
    ones = broadcast_in_dim(literal(1, mask.dtype), shape=(*mask.shape[:-1], 1), dimensions=())
    return concatenate(*((ones, mask) if pads_last else (mask, ones)), axis=mask.ndim - 1)


def _next_positions(
    positions: Tensor, mask: Tensor | None = None, *, keeps_earlier: bool
) -> Tensor:
    return _extended(positions, _last_real(positions, positions.ndim - 1, mask) + 1, keeps_earlier)


def _next_types(types: Tensor, *, keeps_earlier: bool) -> Tensor:
    return _extended(types, _last(types), keeps_earlier)


def _use_cache(switch: Tensor) -> Tensor:
    return broadcast_in_dim(literal(True, switch.dtype), shape=switch.shape, dimensions=())


def advance_graph(wiring: Wiring, handed_on: Sequence[str], end_tokens: Sequence[int]) -> Graph:
    """Its last output is the token.

    `handed_on` are tensors of the model that pass through untouched. They stay in a frame, where
    checkpoints count them and `why` finds them.
    """
    assert wiring.ids and wiring.logits
    nodes: list[Node] = []

    def add(op: str, run: OpFunction, inputs: Sequence[str], output: str, **attrs: Any) -> None:
        node = Node(len(nodes), output, op, tuple(inputs), (output,), attrs, DOMAIN)
        node.definition = Definition(run)
        nodes.append(node)

    def advance(op: str, run: OpFunction, name: str | None, *others: str, **attrs: Any) -> None:
        if name is not None:
            add(op, run, [name, *others], following(name), **attrs)

    keeps_earlier = not wiring.is_cached
    padding = [wiring.mask] if wiring.mask and wiring.pads_last else []
    choice = [wiring.logits, LAST_IDS, *padding]
    add("NextToken", _next_token, choice, NEXT_TOKEN, end_tokens=tuple(end_tokens))
    advance("NextIds", _next_ids, wiring.ids, NEXT_TOKEN, keeps_earlier=keeps_earlier)
    advance("NextMask", _next_mask, wiring.mask, pads_last=wiring.pads_last)
    for name in wiring.positions:
        advance("NextPositions", _next_positions, name, *padding, keeps_earlier=keeps_earlier)
    advance("NextTypes", _next_types, wiring.token_types, keeps_earlier=keeps_earlier)
    advance("UseCache", _use_cache, wiring.cache_switch if wiring.is_cached else None)

    inputs = dict.fromkeys([*choice, *(node.inputs[0] for node in nodes), *handed_on])
    outputs = [*handed_on, *(node.outputs[0] for node in reversed(nodes))]
    return build_graph("advance", list(inputs), outputs, nodes, {}, {})
