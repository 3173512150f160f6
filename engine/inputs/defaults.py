"""Picks small sizes, on which the model is likely to run, for the dimensions that nobody set."""

import re
from collections.abc import Mapping

import numpy as np

from .. import dtypes
from ..ir.graph import Model, ValueType
from ..shapes.binding import is_symbolic
from ..shapes.constraints import choose_dims
from ..sizes.language import axis_name
from ..values import Dim, Value
from .dimensions import Sizes, symbols_in
from .uses import known_shape

SEQUENCE, PAST, IMAGE_SIDE, AUDIO_SAMPLES, MEL_FRAMES = 16, 4, 224, 16000, 3000


def choose_shapes(
    model: Model, sizes: Sizes, given: Mapping[str, Value]
) -> dict[str, tuple[int, ...]]:
    """The shape of every input (for a sequence, of its elements). Binds all symbols in `sizes`."""
    defaults: dict[str, int] = {}
    required: dict[str, int] = {}
    for name, declared in sizes.declared.items():
        for axis, dim in enumerate(declared.shape or ()):
            for symbol in symbols_in(dim):
                size = _default_size(name, declared, axis, symbol)
                if symbol == dim and (needed := _size_that_weights_need(model, name, axis)):
                    required[symbol] = needed
                defaults.setdefault(symbol, size)
    defaults |= required
    _fit_cache_to_mask(sizes, defaults)
    sizes.solve(defaults)
    if model.format.has_size_formulas:
        defaults |= choose_dims(model, dict(sizes.known), defaults)
    sizes.known = defaults | sizes.known

    def size_of(name: str, axis: int, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if is_symbolic(dim):
            return sizes.of(dim)
        if axis_name(name, axis) in sizes.known:
            return sizes.known[axis_name(name, axis)]
        return (
            _size_that_weights_need(model, name, axis)
            or _size_beside(given, sizes.declared, name, axis)
            or _default_size(name, sizes.declared[name], axis, "")
        )

    shapes = {name: value.shape for name, value in given.items() if isinstance(value, np.ndarray)}
    for name, declared in sizes.declared.items():
        length = sizes.known.get(axis_name(name, 0), 1)
        dims = (length,) if declared.shape is None else declared.shape
        shapes.setdefault(name, tuple(size_of(name, *pair) for pair in enumerate(dims)))
    return shapes


def past_symbol(sizes: Sizes) -> str | None:
    """The symbol for the length of a decoder's key-value cache, if the model has one."""
    dims = [dim for declared in sizes.declared.values() for dim in declared.shape or ()]
    symbols = [symbol for dim in dims for symbol in symbols_in(dim) if symbol == dim]
    return next((symbol for symbol in symbols if "past" in symbol.lower()), None)


def _size_beside(
    given: Mapping[str, Value], declared: Mapping[str, ValueType], name: str, axis: int
) -> int | None:
    """An unnamed axis' size, from a given input that is declared alike, as ids and mask are."""
    for other, value in given.items():
        if isinstance(value, np.ndarray) and declared[other].shape == declared[name].shape:
            return value.shape[axis]
    return None


def _default_size(name: str, declared: ValueType, axis: int, symbol: str) -> int:
    shape, word = list(declared.shape or ()), symbol.lower()
    rank, is_last = len(shape), axis == len(shape) - 1
    if "batch" in word:
        return 1
    if "past" in word:
        return PAST
    if is_last and rank > 1 and declared.dtype in dtypes.FLOATS:
        if re.search("audio|wav|speech|input_values|num_samples", f"{name.lower()} {word}"):
            return AUDIO_SAMPLES
        if name == "input_features" and rank == 3:
            return MEL_FRAMES
    if "height" in word or "width" in word:
        return IMAGE_SIDE
    if re.search("seq|len|time|token|frame", word):
        return SEQUENCE
    if axis == 0:
        is_batch = rank > 1 or word in ("b", "bs") or is_lengths(name)
        return 1 if is_batch else SEQUENCE
    if rank == 4 and not re.search("mask|past|key|value|cache", name.lower()):
        channel_axis = 3 if shape[3] in (1, 3) or "chan" in str(shape[3]).lower() else 1
        channels = shape[channel_axis]
        if not isinstance(channels, int) or channels <= 4:
            return 3 if axis == channel_axis else IMAGE_SIDE
    return SEQUENCE


def is_lengths(name: str) -> bool:
    return re.search(r"len(gth)?s?$", name.lower()) is not None


def _size_that_weights_need(model: Model, name: str, axis: int) -> int | None:
    rank = len(model.graph.types[name].shape or ())
    for node in model.graph.consumers.get(name, ()):
        if len(node.inputs) < 2 or node.inputs[0] != name:
            continue
        weights = known_shape(model, node.graph, node.inputs[1])
        if len(weights) < 2 or node.traits.channels_last:
            continue
        groups = node.attrs.get("group", 1)
        if node.traits.product == "conv" and axis == 1 and weights[1] and isinstance(groups, int):
            return weights[1] * groups
        if node.traits.product == "matmul" and axis == rank - 1 and not node.attrs.get("transB"):
            return weights[-2]
    return None


def _fit_cache_to_mask(sizes: Sizes, defaults: dict[str, int]) -> None:
    """Sizes a decoder's cache and mask so that the mask covers the cached and the new tokens."""
    past = past_symbol(sizes)
    last_dims = {name: kind.shape[-1] for name, kind in sizes.declared.items() if kind.shape}
    if past is None:
        return
    if "use_cache_branch" in sizes.declared:
        defaults[past] = 0
    ids = sizes.declared.get("input_ids") or sizes.declared.get("inputs_embeds") or ValueType()
    new, total = (*(ids.shape or ()), None, None)[1], last_dims.get("attention_mask")
    if not is_symbolic(total) or not (isinstance(new, int) or new in defaults):
        return
    if total == new:
        defaults[past] = 0
        return
    known = sizes.known
    if isinstance(new, str) and new not in known:
        if total in known:
            defaults[new] = max(1, known[total] - known.get(past, 0))
        elif symbols_in(total) == (past,):
            defaults[new] = 1  # As in `past + 1`.
    count = new if isinstance(new, int) else known.get(str(new), defaults[str(new)])
    if total in known:
        known.setdefault(past, max(0, known[total] - count))
    else:
        known[total] = known.setdefault(past, defaults[past]) + count
