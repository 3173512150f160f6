"""Makes up a value for an input that was not given, going by its name and by what reads it."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import InputError, OpError
from ..host.memory import ensure_fits
from ..ir.graph import Model
from ..values import Value, freeze
from .defaults import AUDIO_SAMPLES, is_lengths, past_symbol
from .dimensions import Sizes
from .uses import index_limit, readers

SEQUENCE_ITEMS = 2
_WORDS = np.array(["alpha", "beta", "gamma", "delta"], dtypes.STRING)

SAMPLE_RATE_NAMES = ("sr", "sample_rate", "sampling_rate")


def generate(
    model: Model, name: str, shapes: Mapping[str, tuple[int, ...]], sizes: Sizes, seed: int
) -> Value:
    """Makes up one input. Its name seeds it, so that giving another input does not change it."""
    declared, shape = sizes.declared[name], shapes[name]
    if declared.kind == "map":
        return _features(model, name, declared.map_values)
    dtype = dtypes.FLOAT32 if declared.dtype is None else declared.dtype
    digest = hashlib.sha256(ascii((seed, name)).encode()).digest()
    random = np.random.default_rng(int.from_bytes(digest))

    def tensor() -> Value:
        if how := declared.quantisation:
            numbers = _elements(model, name, dtypes.FLOAT32, shapes, sizes, random)
            elements = how.codes(np.broadcast_to(numbers, shape))
        else:
            elements = _elements(model, name, dtype, shapes, sizes, random)
        return freeze(np.broadcast_to(elements, shape).astype(dtype, order="C"))

    try:
        ensure_fits(shape, np.promote_types(dtypes.native(dtype), dtypes.FLOAT64))
        return tensor() if declared.kind == "tensor" else [tensor() for _ in range(SEQUENCE_ITEMS)]
    except (OpError, ValueError) as error:
        raise InputError(f"input {name} ({declared}) cannot be generated: {error}") from None


def _features(model: Model, name: str, dtype: dtypes.DType | None) -> dict[Any, Any]:
    """A map that has each key of the DictVectorizer that reads it."""
    vocabularies = [
        node.attrs.get("string_vocabulary") or node.attrs.get("int64_vocabulary", ())
        for node, _ in readers(model, name)
    ]
    one = "1" if dtype == dtypes.STRING else 1 if dtype in dtypes.INTEGERS else 1.0
    return {key: one for vocabulary in vocabularies for key in vocabulary}


def _elements(
    model: Model,
    name: str,
    dtype: dtypes.DType,
    shapes: Mapping[str, tuple[int, ...]],
    sizes: Sizes,
    random: np.random.Generator,
) -> Any:
    """Chooses the input's values, as a number or an array that broadcasts to its shape."""
    word, shape = name.lower(), shapes[name]
    if dtype == dtypes.STRING:
        return _WORDS[random.integers(len(_WORDS), size=shape)]
    limit = index_limit(model, name, shapes)
    if re.search("mask(?!ed)", word) and (limit is None or "attention" in word):
        return 1
    if dtype == dtypes.BOOL:
        is_flag = np.prod(shape) == 1
        return "cache" not in word if is_flag else random.random(shape) < 0.5
    if dtype in dtypes.INEXACT and limit is None:
        return _floats(model, name, dtype, shape, random)

    ceiling = int(min(dtypes.finite_range(dtype)[1], 1 << 62)) + 1
    if re.search("token_type|segment|type_ids", word):
        return 0
    if re.search("position|pos_ids", word) and shape:
        past = past_symbol(sizes)
        positions = np.arange(shape[-1]) + (sizes.of(past) if past else 0)
        return positions % min(limit, ceiling) if limit and limit > 1 else positions
    if limit is not None:
        return random.integers(min(limit, ceiling), size=shape)
    if is_lengths(name) or any(node.traits.recurrent for node, _ in readers(model, name)):
        return min(_sequence_length(model, name, shapes, sizes), ceiling - 1)
    if word in SAMPLE_RATE_NAMES:
        return AUDIO_SAMPLES  # One second's worth.
    if dtype == np.uint8 and len(shape) > 2:
        return random.integers(256, size=shape)  # An image.
    return random.integers(1, min(4, ceiling), shape)


def _floats(
    model: Model,
    name: str,
    dtype: dtypes.DType,
    shape: tuple[int, ...],
    random: np.random.Generator,
) -> Any:
    if how := model.graph.quantisation_of(name):  # The range tells what it was calibrated on.
        low, high = how.limits()
        return (low + high) / 2 + random.standard_normal(shape) * (high - low) / 8
    is_probability = any(node.traits.takes_probabilities for node, _ in readers(model, name))
    is_factor = re.search(r"(scales?|speed|temperature|_var|variance)$", name.lower())
    if is_probability or is_factor or dtypes.finite_range(dtype)[0] > 0:
        return random.uniform(0.5, 1, shape)
    if dtype in dtypes.COMPLEX:
        return random.standard_normal(shape) + 1j * random.standard_normal(shape)
    return random.standard_normal(shape)


def _sequence_length(
    model: Model, name: str, shapes: Mapping[str, tuple[int, ...]], sizes: Sizes
) -> int:
    """The length of the time axis in the input that `name` gives the lengths of."""
    for node, _ in readers(model, name):
        if node.traits.recurrent and len(shapes.get(node.inputs[0], ())) == 3:
            return shapes[node.inputs[0]][bool(node.attrs.get("layout"))]
    batches = [other for other, shape in shapes.items() if len(shape) > 1 and other != name]
    if not batches:
        return 1
    stem = name.partition("_")[0]
    batch = next((other for other in batches if other.startswith(stem)), batches[0])
    axes = list(zip(shapes[batch], sizes.declared[batch].shape or shapes[batch]))[1:]
    symbolic = [size for size, dim in axes if not isinstance(dim, int)]
    return min(symbolic or [size for size, _ in axes])
