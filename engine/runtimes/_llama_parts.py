"""Runs a GGUF model, or a part as formats/gguf/cutting.py describes it, in the child process."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import OpError
from ..execution.kernel_calls import KernelCall, KernelCalls, whole_time
from ..formats.gguf.llama import Context, GraphTensor, Llama
from ..formats.gguf.probing import VIEWS
from ..values import Array

_IDS, _PAST_IDS, _PRESENT_IDS = "input_ids", "past_ids", "present_ids"
_last_loaded: dict[object, Llama] = {}
UNREACHABLE = "is not in the graph that llama.cpp builds under these options"


class PartRun:
    def __init__(self, file: Path, inputs: Mapping[str, Array]) -> None:
        is_part = file.suffix == ".json"
        self._part: dict[str, Any] = json.loads(file.read_text()) if is_part else {}
        self._model, self._inputs = Path(self._part.get("model", file)), inputs
        self._wanted: dict[str, list[int | None]] = self._part.get("outputs", {})
        self._forced = {n: x for n, x in inputs.items() if n != _IDS and not n.startswith("past_")}
        self._ids, self._past = inputs[_IDS].ravel(), np.ravel(inputs.get(_PAST_IDS, ()))
        self._caches: dict[str, Array] = {}  # llama.cpp's own memory, laid out as ours is.
        self._outputs: dict[str, Array] = {}
        self._is_as_recorded = self._is_rotated = False
        self._hidden: set[GraphTensor] = set()  # Those that may hold other values than ours.

    def open(self, repacks: bool, **parameters: Any) -> Context:
        """Raises LoadError if llama.cpp refuses the file or the parameters."""
        self._llama = _loaded(self._model, repacks)
        api, types = self._llama.api, {parameters["type_k"], parameters["type_v"]}
        self._is_as_recorded = types == {api.GGML_TYPE_F16} and not parameters["flash_attn_type"]
        self._is_rotated = not types <= {api.GGML_TYPE_F16, api.GGML_TYPE_F32}
        return self._llama.context(len(self._past) + len(self._ids), **parameters)

    def run(self, context: Context) -> dict[str, Array]:
        if len(self._past):
            self._restore_cache(context)
        last = "embeddings" if self._llama.is_encoder else "logits"
        is_watched = self._forced or self._wanted.keys() - {last}
        result = context.decode(self._ids.tolist(), self._meet if is_watched else None)
        if lost := next(iter(self._forced), None):
            raise OpError(f"{lost} {UNREACHABLE}")
        api = self._llama.api
        is_pooled = last == "embeddings" and api.llama_pooling_type(context.context)
        given = {
            last: result if is_pooled else result[None],
            _PRESENT_IDS: np.append(self._past, self._ids)[None],
        }
        given |= {f"present_{name}": self._copied_cache(name) for name in self._caches}
        for name in self._wanted or [last]:
            if name in given:
                self._outputs[name] = self._as_declared(name, given[name])
        for name in self._part.get("needed", ()):
            if name not in self._outputs:
                raise OpError(f"{name} {UNREACHABLE}")
        return self._outputs

    def time(self, context: Context, runs: int) -> KernelCalls:
        """Stopping after a node keeps llama.cpp from fusing it with the next."""
        by_run, wholes = [], []

        def note(name: str, node: GraphTensor) -> None:
            if node.op not in VIEWS:
                calls, seconds = by_run[-1], context.node_seconds
                written = 0 if self._is_cache(node.root) else getattr(node.array(), "nbytes", 0)
                weights = node.sources[0]
                terms = weights.shape[-1] if weights and node.op.startswith("MUL_MAT") else 0
                flops = 2 * terms * math.prod(node.shape)
                calls.append(KernelCall(name, node.op, perf_counter(), seconds, written, flops))

        for _ in range(runs):
            by_run.append([])
            context.restart()
            context.decode(self._ids.tolist(), note)
            context.restart()
            started = perf_counter()
            context.decode(self._ids.tolist())
            wholes.append(perf_counter() - started)
        return KernelCalls(by_run, [whole_time(wholes)])

    def _restore_cache(self, context: Context) -> None:
        """The past tokens make room in it, and are then given the keys and values of the inputs."""
        context.dry_run(self._past.tolist(), lambda _, node: self._note_cache(node))
        for name, cache in self._caches.items():
            if (past := self._inputs.get(f"past_{name}")) is not None:
                shared = tuple(map(slice, map(min, past.shape, cache.shape[-past.ndim :])))
                cache[(..., *shared)] = past[shared]

    def _copied_cache(self, name: str) -> Array:
        """Ours gives each layer's values the width of the widest, and flash attention does not."""
        cache, sizes = self._caches[name], self._wanted.get(f"present_{name}")
        lacking = (sizes[0] or 0) - len(cache) if sizes and cache.ndim == 2 else 0
        return np.pad(cache, [(0, lacking), (0, 0)]) if lacking > 0 else cache.copy()

    def _note_cache(self, node: GraphTensor) -> None:
        root = node.root
        if not self._is_cache(root) or (memory := root.array()) is None:
            return
        if node.op == "SET_ROWS":
            cells, width = root.shape[-2:]
            # Without flash attention, values are written one element at a time, to a row each.
            is_transposed = node.shape[-1] == 1 != width
            rows = memory.reshape(width, cells).T if is_transposed else memory.reshape(cells, width)
            is_ours_transposed = f"past_{root.name}" in self._part.get("transposed", ())
            self._caches[root.name] = rows.T if is_ours_transposed else rows
        else:
            self._caches.setdefault(root.name, memory)

    def _meet(self, name: str, node: GraphTensor) -> None:
        if _PAST_IDS in self._inputs:
            self._note_cache(node)
        if self._is_hidden(node) or (x := node.array()) is None:
            return
        if name in self._forced and self._forced[name].size == x.size:
            x[...] = self._forced.pop(name).reshape(x.shape)
        # Under other options, the name may have gone to another tensor.
        sizes = self._wanted.get(name)
        if sizes and all(
            size in (None, own) for size, own in zip([*sizes[::-1], 1, 1, 1], x.shape[::-1])
        ):
            self._outputs[name] = self._as_declared(name, x.copy())

    def _is_hidden(self, node: GraphTensor) -> bool:
        """Other options lay the cache out otherwise. For a quantised one, llama.cpp also rotates
        the queries, keys and values, and has turned them back only by the next weight.
        """
        sources = list(filter(None, node.sources))
        if self._is_rotated and any(x in self._hidden or self._is_cache(x) for x in sources):
            meets_weight = node.op.startswith("MUL_MAT") and sources[0].name.endswith("weight")
            self._hidden.update(() if meets_weight else [node])
        return node in self._hidden or (self._is_cache(node.root) and not self._is_as_recorded)

    def _is_cache(self, tensor: GraphTensor) -> bool:
        is_carried = f"past_{tensor.name}" in self._inputs
        return not tensor.op and (is_carried or tensor.name.startswith("cache_"))

    def _as_declared(self, name: str, value: Array) -> Array:
        rank = len(self._wanted.get(name, value.shape))
        return value.reshape(value.shape[-rank:])


def _loaded(path: Path, repacks: bool) -> Llama:
    """The last model stays loaded, as a search runs it many times."""
    if (key := (path, path.stat().st_mtime_ns, repacks)) not in _last_loaded:
        while _last_loaded:
            _last_loaded.popitem()[1].close()
        _last_loaded[key] = Llama(path, use_extra_bufts=repacks)
    return _last_loaded[key]
