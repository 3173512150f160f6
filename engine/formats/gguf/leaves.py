"""Finds the op that fills one of llama.cpp's inputs: the one that gives what every probe had."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import OpError
from ...tracing.tape import Tape
from ...values import Array
from .ops.registry import OPS
from .probing import Probe, Recording

Filling = tuple[str, dict[str, Any]]  # An op of `ops/host.py`, and its attributes.


def find_filling(name: str, recording: Recording) -> Filling | None:
    for op, attrs in _candidates(name, recording):
        if all(_gives(op, attrs, probe, name) for probe in recording.probes):
            return op, attrs
    return None


def _candidates(name: str, recording: Recording) -> Iterator[Filling]:
    probe = recording.probes[0]
    value, tokens = _value(probe, name), len(probe.ids)
    is_mask = any(probe.tensors[name].is_mask for probe in recording.probes)
    if is_mask:
        yield from (("Mask", attrs) for attrs in _masks(name, recording))
    elif value.dtype.kind == "i":
        yield "Tokens", {}
        yield "Positions", {}
        yield "Positions", {"for_pictures": 1}
        yield "Rows", {}
        yield "Rows", {"last_only": 1}
        yield "TransposedCells", {"width": value.size // tokens}
    # What scales with the position may stay the same for more tokens than any probe has.
    if value.size and not is_mask and "attn_scale" not in name:
        yield "ForEachToken", {"value": value.item(0)}
        yield "ForEachToken", {"value": 1.0, "shared": 1}


def _masks(name: str, recording: Recording) -> Iterator[dict[str, int]]:
    size, window = recording.window, recording.windows.get(name)
    if not recording.has_cache:
        reaches = [{}, {"window": size // 2 + 1}, {"window": size}]
    else:
        reaches = [{"chunk" if window.is_chunked else "window": size} if window else {}]
    for reach in reaches:
        for order in ({}, {"causal": 0}):
            yield from (reach | order, reach | order | {"alibi": 1})


def _value(probe: Probe, name: str) -> Array:
    value = probe.tensors[name].value
    return np.empty(0) if value is None else value


def _gives(op: str, attrs: dict[str, Any], probe: Probe, name: str) -> bool:
    seen, ids = probe.tensors[name], np.array([probe.ids])
    inputs = [ids] if op == "Tokens" else [ids, np.zeros((1, probe.past + ids.size))]
    told = {"type": seen.type, "shape": seen.shape}
    attrs = attrs | {key: told[key] for key in told if key in OPS[op].keywords}
    try:
        [made] = Tape().run(OPS[op].definition.run, inputs, attrs | {"rank": 4})
    except OpError:
        return False
    return made is not None and np.array_equal(made.value.ravel(), _value(probe, name).ravel())
