"""A GGUF file takes the ids of one text, and its source may take a batch, a mask and more."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from ...engine.errors import InputError
from ...engine.generation.companions import Companions
from ...engine.generation.first_step import bind_first_step
from ...engine.generation.wiring import find_wiring
from ...engine.ir.graph import Model, ValueType
from ...engine.values import Value


def suiting_inputs(source: Model, given: Mapping[str, Value]) -> dict[str, Value]:
    """The mask, the positions and the empty cache that go with the given ids."""
    if len(source.graph.inputs) <= len(given):
        return {}
    first = bind_first_step(of_any_size(source), [given], Companions(None), None)
    return {name: first.inputs.values[name] for name in first.derived}


def of_any_size(source: Model) -> Model:
    """Without its examples, and without their sizes, which a recorded run declares as fixed."""
    if not source.samples:
        return source
    graph = copy(source.graph)
    graph.types = graph.types | {
        name: ValueType(x.dtype, (None,) * x.ndim) for name, x in source.samples.items()
    }
    return replace(source, graph=graph, samples={})


def first_text(source: Model) -> dict[str, Value] | None:
    """The first row of its examples, without padding. None if that is all there is to them."""
    wiring = find_wiring(source, {}, runs_once=True)
    name = wiring.ids or next(iter(source.graph.inputs), "")
    ids = source.samples.get(name)
    if not isinstance(ids, np.ndarray) or ids.ndim != 2:
        return None
    mask: Value = source.samples.get(wiring.mask or "", ())
    row = ids[:1] if np.shape(mask) != ids.shape else ids[:1, mask[0] != 0]
    return None if row.shape == ids.shape else {name: row} | suiting_inputs(source, {name: row})


def require_no_padding(source: Model, inputs: Mapping[str, Value], file: str) -> None:
    name = find_wiring(source, {}, runs_once=True).mask or ""
    if name in inputs and np.ndim(inputs[name]) == 2 and not np.all(inputs[name]):
        raise InputError(f"{name} marks padding, and {file} takes one text without any")
