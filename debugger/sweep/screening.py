"""Clears healthy inputs on onnxruntime, which is several times quicker than a scan.

It never reports a fault. Whatever it cannot clear is scanned.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...engine import dtypes
from ...engine.errors import GraphdbgError, OpError
from ...engine.ir.graph import Node
from ...engine.runtimes import named_engine
from ...engine.values import Array, Value
from ..target import Target
from ..tensors.nonfinite import is_finite
from .ranges import Span, is_rearranged

_MOST_MODEL_BYTES = 2 << 30  # onnxruntime holds a copy of the weights in each worker.
_MOST_NODES = 50_000
_SAFE_TO_SQUARE = 1e14  # Billions of such squares still add up to a finite float32.


class Cleared(NamedTuple):
    spans: dict[str, Span]
    values: dict[str, Value]


class Screen:
    def __init__(self, target: Target, wanted: Collection[str]) -> None:
        """`wanted` are the tensors whose values are needed."""
        graph = target.model.graph
        self._constants = {
            name for node in graph.nodes if node.is_constant for name in node.outputs
        }
        # Such ops compute in several steps, which onnxruntime may take in another order.
        computing = [node for node in graph.nodes if not _is_one_step(node)]
        self._operands = {name for node in computing for name in node.inputs}
        if any(
            _peak(graph.constants[n]) > _SAFE_TO_SQUARE for n in self._operands & {*graph.constants}
        ):
            raise OpError("a weight may overflow")
        # Its own ops give zeros for an index that is past the table.
        self._table_sizes = [
            (node.inputs[index.position], len(graph.constants.get(node.inputs[index.table], ())))
            for node in graph.nodes
            for index in node.traits.indices
            if node.domain and max(index.position, index.table) < len(node.inputs)
        ]
        self._sources: dict[str, str] = {}  # For each tensor, the probed one that has its values.
        self._sources |= {name: name for name in graph.inputs if name not in graph.constants}
        for node in graph.nodes:
            source = self._sources.get(node.inputs[0]) if is_rearranged(node) else None
            self._sources |= {name: source or name for name in node.outputs if name}
        probed = dict.fromkeys(self._sources.values())
        self._model = named_engine(target.model.format.engine).probed(
            target.model, probed, graph.producers.keys() & set(wanted)
        )

    @staticmethod
    def of(target: Target, wanted: Collection[str]) -> "Screen | None":
        """None where onnxruntime is missing, or might pass what a scan would find."""
        model, options = target.running, target.options
        is_plain = (
            model.format.runs_on_onnxruntime and options.backend == "numpy" and not options.ops
        )
        if not is_plain or len(model.graphs) > 1 or len(model.nodes) > _MOST_NODES:
            return None
        if any(node.traits.random for node in model.nodes):
            return None
        if sum(file.stat().st_size for file in model.files) > _MOST_MODEL_BYTES:
            return None
        with suppress(GraphdbgError):
            screen = Screen(target, wanted)
            weights = map(model.graph.stored, model.graph.constants)
            return screen if all(map(is_finite, weights)) else None
        return None

    def clear(self, inputs: Mapping[str, Value]) -> Cleared | None:
        try:
            ends, has_nan, values = self._model.run(inputs)
        except OpError:
            return None
        if has_nan:
            return None
        spans: dict[str, Span] = {}
        for name, source in self._sources.items():
            least, greatest = ends.get(source, (1, 0))
            if least <= greatest:
                if math.isinf(least) or math.isinf(greatest):
                    return None
                dtype = self._model.dtypes[name]
                whole = "int" in dtype
                spans[name] = (
                    (dtype, int(least), int(greatest)) if whole else (dtype, least, greatest)
                )
        for name in self._operands.intersection(self._sources):
            least, greatest = ends.get(self._sources[name], (0, 0))
            # Of an empty tensor it makes a finite mean.
            if least > greatest or max(-least, greatest) > _SAFE_TO_SQUARE:
                return None
        for name, size in self._table_sizes:
            if name in spans and not -size <= spans[name][1] <= spans[name][2] < size:
                return None
        return Cleared({name: spans[name] for name in spans if name not in self._constants}, values)


def _is_one_step(node: Node) -> bool:
    """Whether any overflow or 0 / 0 in it shows in its result. Such ops may be given masks."""
    traits = node.traits
    is_plain = traits.moves or traits.reads_only or traits.recodes or traits.takes_mask
    return bool(is_plain or traits.fusion == "joins")


def _peak(weight: Array) -> float:
    is_float = weight.dtype in dtypes.FLOATS and weight.size
    return max(-float(weight.min()), float(weight.max())) if is_float else 0
