"""`future`: in a causal model, a position's result must not depend on later positions."""

import re

import numpy as np

from ....engine.ir.graph import Node
from ....engine.values import Array
from ...results.judgement import Judgement
from .evidence.blocks import Axis
from .evidence.case import CannotCheck, Case
from .evidence.flow import downstream
from .evidence.leaks import Experiment, last_tensor
from .evidence.reporting import report
from .evidence.roles import (
    DECODERS,
    arrays_of,
    find_batch,
    find_paddings,
    is_content,
    main_input,
    part,
    varied,
)

_CACHE = re.compile(r"past(?=[._\d]|$)|present|.*(key|value|kv|k|v)_cache", re.IGNORECASE)


def check(case: Case) -> Judgement:
    graph = case.model.graph
    has_cache = any(map(_CACHE.match, (*graph.inputs, *graph.outputs)))
    if not (case.causal or has_cache or _generates_text(case)):
        has_tokens = any(x.ndim == 2 and x.dtype.kind == "i" for x in arrays_of(case).values())
        gap = "the effect of later positions: add --causal if they must have none"
        return Judgement(not_checked=(gap,) * has_tokens)
    case.require_repeatable()
    name = _sequence_input(case)
    value = case.inputs[name]
    row_axis = None if value.ndim == 1 else find_batch(case).axes.get(name, 0)
    token_axis = _token_axis(case, name, row_axis)
    rows, tokens = 1 if row_axis is None else value.shape[row_axis], value.shape[token_axis]
    row, real = _longest_row(case, name, tokens)
    if len(real) < 2:
        raise CannotCheck(f"{name} has one position; give more")
    results = _results(case, name, rows, tokens)
    # A stride or a chunk hides a leak at every other cut.
    for count in range(len(real) // 2, min(len(real) // 2 + 2, len(real))):
        first = int(real[count])
        places = {token_axis: f"{first}:{real[-1] + 1}"}
        later = part(name, places if row_axis is None else places | {row_axis: row})
        variant = case.variant([f"{later} = {varied(later, value)}"])
        axes = [Axis.keeping("tokens", tokens, real[:count])]
        if leak := Experiment(case, variant, axes, rows).leak(results):
            message = (
                f"When {name} is changed only from position {first} on, the earlier positions of "
                f"{leak.result} change {leak.amount}. {leak.way_in}"
            )
            headline = "A position depends on later ones"
            finding = case.finding(
                "future", headline, message, leak.node, _cure(leak.node), leak.commands
            )
            return report(case, leak, finding)
    return Judgement(checked=(f"each position of {name} against later ones",))


def _generates_text(case: Case) -> bool:
    loop = case.run.target.generation.loop
    return loop is not None and loop.wiring.ids is not None


def _sequence_input(case: Case) -> str:
    """Of an encoder and a decoder, the decoder's."""
    names = [name for name, x in arrays_of(case).items() if is_content(name, x)]
    return next(filter(DECODERS.match, names), None) or main_input(case)


def _token_axis(case: Case, name: str, row_axis: int | None) -> int:
    rank = case.inputs[name].ndim
    for axis in range(rank):
        if re.search("seq|time|token|len|frame", str(case.declared_dim(name, axis)).lower()):
            return axis
    if row_axis != 0:
        return 0
    return rank - 1 if rank == 3 and _meets_convolution(case, name) else 1


def _meets_convolution(case: Case, name: str) -> bool:
    """As [batch, channels, time]: the first layer is one, and gets the input untransposed."""
    data = downstream(case.model, [name])
    for node in case.survey.ran:
        transposes = node.traits.view == "strided" and node.traits.passes_all_on
        if (node.traits.product or transposes) and node.inputs[0] in data:
            return node.traits.product == "conv"
    return False


def _longest_row(case: Case, name: str, tokens: int) -> tuple[int, Array]:
    """With its real positions. A padded one, which sees nothing, may come out as anything."""
    for padding in find_paddings(case):
        if name in padding.axes and padding.real.shape[1] == tokens:
            row = int(padding.real.sum(axis=1).argmax())
            return row, np.flatnonzero(padding.real[row])
    return 0, np.arange(tokens)


def _results(case: Case, name: str, rows: int, tokens: int) -> list[str]:
    """The outputs that have a result for each position. A pooled one may see them all."""

    def is_sequence(shape: tuple[int, ...]) -> bool:
        if case.inputs[name].ndim == 1 or shape[:1] == (rows * tokens,):
            return tokens in shape[:2] or shape[:1] == (rows * tokens,)
        is_turned = shape[:2] == (tokens, rows) or shape[::2] == (rows, tokens)
        return len(shape) > 2 and (shape[:2] == (rows, tokens) or is_turned)

    shapes = {out: getattr(x, "shape", ()) for out, x in case.require_outputs().items()}
    results = [out for out, shape in shapes.items() if is_sequence(shape)]
    results = [out for out in results if not re.search("encoder|cross", out)]
    results = results or [out for out, shape in shapes.items() if shape == (rows, tokens)]
    if results := results or last_tensor(case, name, is_sequence):
        return results
    raise CannotCheck(f"no tensor has a result for each position of {name}")


def _cure(node: Node | None) -> str:
    if node and node.traits.takes_mask:
        return (
            "hide every later key before the softmax, as triu(1) or is_causal=True does, "
            "and take the softmax over the keys"
        )
    if node and node.traits.product == "conv":
        return "pad the convolution on the left only, by (kernel size - 1) * dilation"
    if node and node.traits.moves:
        return "keep the positions in order: to swap axes use permute or transpose, not a view"
    return "let it take in only the positions up to its own: check its axis and its direction"
