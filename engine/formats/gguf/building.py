"""Makes one graph, for any number of tokens, of those that llama.cpp built for the probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import dtypes
from ...errors import LoadError
from ...ir.graph import Graph, Node, ValueType
from ...ir.scheduling import build_graph
from ...values import Array, freeze
from .contents import trimmed
from .leaves import find_filling
from .llama import DTYPES
from .modules import assign_modules
from .ops.registry import OPS
from .probing import Recording
from .recorded import RecordedValues
from .sizes import CELLS, TOKENS, Fitter, Formula, Size, in_terms_of, rounded_to_cells, symbol
from .steps import Step, Steps
from .weights import Weights

IDS, PAST_IDS, PRESENT_IDS = "input_ids", "past_ids", "present_ids"
DOMAIN = "graphdbg"  # Of the nodes that llama.cpp's graph does not have.

Shape = tuple[Size, ...]
# By the rank of the weight, which is their first input.
_READERS_OF_BLOCKS = {2: ("MUL_MAT", "GET_ROWS"), 3: ("MUL_MAT_ID",)}
_WHOLE_TEXT = Formula(((("past",), 1), ((TOKENS,), 1)))
_ONE_ROW: Shape = (1, symbol(TOKENS))


class Blueprint:
    """What the graph of a single run and that of a generation have in common."""

    def __init__(self, recording: Recording, recorded: RecordedValues) -> None:
        self.recording, self.recorded = recording, recorded
        self.fitter = Fitter(recording.probes)
        first, *others = [Steps(probe, recording.contents.weights) for probe in recording.probes]
        if any(other.outline() != first.outline() for other in others):
            raise LoadError(
                "llama.cpp builds a different graph for each number of tokens in this "
                "architecture, and graphdbg needs one that serves for all"
            )
        self.output, self.caches = first.output, first.caches
        self.steps = {
            name: [step, *(other.by_name[name] for other in others)]
            for name, step in first.by_name.items()
        }
        constants = {name: x for name in self.steps if (x := self._constant(name)) is not None}
        self.weights = Weights(recording.contents, constants)

    def _constant(self, name: str) -> Array | None:
        """The value of a leaf that llama.cpp fills with the same numbers each time."""
        seen = [probe.tensors.get(name) for probe in self.recording.probes]
        values = [tensor.value for tensor in seen if tensor and tensor.value is not None]
        if not values or not all(np.array_equal(values[0], other) for other in values[1:]):
            return None
        return freeze(values[0].reshape(trimmed(values[0].shape)))

    def graph(self, *, hands_on_cache: bool) -> Graph:
        return _Builder(self, hands_on_cache).graph()


class _Builder:
    def __init__(self, blueprint: Blueprint, hands_on_cache: bool) -> None:
        self._blueprint, self._hands_on_cache = blueprint, hands_on_cache
        self._weights, self._fit = blueprint.weights, blueprint.fitter.fit
        self._nodes: list[Node] = []
        self._types = dict(self._weights.types)
        self._shapes: dict[str, Any] = {name: kind.shape for name, kind in self._types.items()}
        self._inputs, self._outputs = [IDS], []
        self._text = PRESENT_IDS if hands_on_cache else IDS
        self._declare(IDS, _ONE_ROW, "I64")

    def graph(self) -> Graph:
        blueprint = self._blueprint
        if self._hands_on_cache:
            self._declare(PAST_IDS, (1, symbol("past")), "I64")
            self._inputs.append(PAST_IDS)
            self._outputs.append(PRESENT_IDS)
            self._add(PRESENT_IDS, "CONCAT", [PAST_IDS, IDS], {"dim": 0}, (1, _WHOLE_TEXT), "I64")
        for name, steps in blueprint.steps.items():
            shape = trimmed(tuple(map(self._fit, zip(*(step.shape for step in steps)))))
            if name in blueprint.caches:
                self._add_cache(name, shape, steps[0].type)
            elif name not in self._weights:
                self._add_step(name, steps, shape)
        self._hand_on_caches()
        is_scores = blueprint.recording.has_cache or blueprint.output == "result_output"
        output = "logits" if is_scores else "embeddings"
        self._reshape(output, blueprint.output, (1, *self._shapes[blueprint.output]))
        assign_modules(self._nodes, blueprint.recording.contents.weights)
        name = str(blueprint.recording.contents.metadata.get("general.architecture", ""))
        outputs = [output, *self._outputs]
        graph = build_graph(name, self._inputs, outputs, self._nodes, self._weights, self._types)
        graph.packed = self._packed(graph)
        return graph

    def _packed(self, graph: Graph) -> dict[str, Array]:
        """The quantised weights that only such ops read as can take their blocks."""
        weights, packed = self._weights, {}
        for name in filter(weights.is_quantised, weights):
            ops = _READERS_OF_BLOCKS.get(len(self._shapes[name]), ())
            readers = graph.consumers.get(name, ())
            if all(x.op in ops and name not in x.inputs[1:] for x in readers):
                packed[name] = weights.stored(name)
        return packed

    def _declare(self, name: str, shape: Shape, ggml_type: str) -> None:
        self._shapes[name] = shape
        cells = rounded_to_cells(f"past+{TOKENS}" if self._hands_on_cache else TOKENS)
        dims = tuple(x.written({CELLS: cells}) if isinstance(x, Formula) else x for x in shape)
        self._types[name] = ValueType(DTYPES.get(ggml_type, dtypes.FLOAT32), dims)

    def _add_step(self, name: str, steps: Sequence[Step], shape: Shape) -> None:
        first = steps[0]
        op, inputs, attrs = first.op, list(first.inputs), self._fitted(steps, len(shape))
        if not op and (filling := find_filling(name, self._blueprint.recording)):
            op, attrs = filling
            inputs = [IDS] if op == "Tokens" else [IDS, self._text]
        is_ours = first.is_added or not first.op
        if attrs is None or not self._add(name, op, inputs, attrs, shape, first.type, is_ours):
            self._add_recorded(name, first, shape)

    def _fitted(self, steps: Sequence[Step], rank: int) -> dict[str, Any] | None:
        """The attributes, with a formula for each number that differs between the probes."""
        each = [step.attrs for step in steps if step.attrs is not None]
        if len(each) < len(steps) or any(attrs.keys() != each[0].keys() for attrs in each):
            return None
        fitted = {}
        for key, value in each[0].items():
            values = [attrs[key] for attrs in each]
            is_list = isinstance(value, tuple)
            fitted[key] = tuple(map(self._fit, zip(*values))) if is_list else self._fit(values)
        if "strides" in fitted:
            is_write = steps[0].op == "Write"
            rank = len(self._shapes[steps[0].inputs[1]]) if is_write else rank
            fitted["strides"] = fitted["strides"][-rank:]
        return {key: value for key, value in fitted.items() if (key, value) != ("offset", 0)}

    def _add(
        self,
        name: str,
        op: str,
        inputs: list[str],
        attrs: dict[str, Any],
        shape: Shape,
        ggml_type: str,
        is_ours: bool = True,
    ) -> bool:
        """False if the node's inputs do not tell all its sizes, or its type is quantised."""
        known = OPS[op]
        attrs = attrs | {
            k: v for k, v in [("shape", shape), ("type", ggml_type)] if k in known.keywords
        }
        spelled = self._spelled(attrs, inputs)
        if spelled is None and "shape" in attrs:
            inputs = [*inputs, IDS]
            spelled = self._spelled(attrs, inputs)
        # A view of a quantised weight is one of its numbers.
        if spelled is None or not (ggml_type in DTYPES or known.definition.traits.view):
            return False
        ranks = [len(self._shapes[source]) for source in inputs if source]
        if "shape" not in attrs and len(shape) != max(ranks):
            spelled["rank"] = len(shape)
        node = Node(len(self._nodes), name, op, tuple(inputs), (name,), spelled, DOMAIN * is_ours)
        node.definition = known.definition
        self._nodes.append(node)
        self._declare(name, shape, ggml_type)
        return True

    def _spelled(self, attrs: dict[str, Any], inputs: Sequence[str]) -> dict[str, Any] | None:
        shapes = [self._shapes.get(name, ()) for name in inputs]
        has_past = self._blueprint.recording.has_cache

        def spell(value: Any) -> Any:
            if type(value) is tuple:
                return None if None in (items := tuple(map(spell, value))) else items
            return in_terms_of(value, shapes, has_past) if isinstance(value, Formula) else value

        spelled = {key: spell(value) for key, value in attrs.items()}
        return None if None in spelled.values() else spelled

    def _add_recorded(self, name: str, step: Step, shape: Shape) -> None:
        op, inputs = step.op or "Input", (*step.inputs, IDS, self._text)
        node = Node(len(self._nodes), name, op, inputs, (name,), domain=DOMAIN * (not step.op))
        node.definition = self._blueprint.recorded.definition(name, op, len(shape))
        self._nodes.append(node)
        self._declare(name, shape, step.type)

    def _reshape(self, name: str, source: str, shape: Shape) -> None:
        kind = next(key for key, dtype in DTYPES.items() if dtype == self._types[source].dtype)
        if not self._add(name, "RESHAPE", [source], {}, shape, kind):
            raise LoadError(f"cannot tell how the size of {source} follows from the tokens")

    def _add_cache(self, name: str, shape: Shape, ggml_type: str) -> None:
        if self._is_transposed(name):
            shape = shape[::-1]
        if any(size != symbol(CELLS) and not isinstance(size, int) for size in shape):
            raise LoadError(f"cannot tell how its {name} grows with the tokens")
        inputs = [self._text]
        if self._hands_on_cache:
            inputs.append(past := f"past_{name}")
            self._inputs.append(past)
            grown = (x if isinstance(x, int) else symbol("past_cells") for x in shape)
            self._declare(past, tuple(grown), ggml_type)
        sizes = tuple(size if isinstance(size, int) else -1 for size in shape)
        self._add(name, "Cache", inputs, {"sizes": sizes}, shape, ggml_type)

    def _is_transposed(self, cache: str) -> bool:
        """Whether it is written one element at a time, each to a row that has all the cells."""
        first, *_, last = self._blueprint.steps[self._blueprint.caches[cache]]
        return first.op == "SET_ROWS" and first.shape[-1] == 1 and first.shape != last.shape

    def _hand_on_caches(self) -> None:
        for name, last in self._blueprint.caches.items() if self._hands_on_cache else ():
            self._reshape(f"present_{name}", last, self._shapes[name])
            self._outputs.append(f"present_{name}")
