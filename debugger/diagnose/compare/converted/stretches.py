"""Runs the converted graph on weights of our choice, from one shared tensor to the next."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from .....engine.execution.dispatch import Dispatcher
from .....engine.ir.graph import Model, Node
from .....engine.values import Array, Value
from ....tensors.distances import distance
from ..trail import Computed
from .makings import Making
from .origins import Origins

# For each weight, how it is made. With None, it is taken from the file.
Choice: TypeAlias = dict[str, Making | None]
Values: TypeAlias = dict[str, Value]


class Anchor(NamedTuple):
    """A tensor that both sides have, whatever is wrong before it."""

    their_name: str
    value: Array | None  # None for an output that the other side lacks.


class Stretch(NamedTuple):
    """The nodes that one anchor needs, and no earlier one does."""

    nodes: list[Node]
    end: str
    anchor: Anchor
    weights: list[str]

    def error(self, values: Values) -> float:
        ours, theirs = values.get(self.end), self.anchor.value
        if theirs is None or ours is None or ours.size != theirs.size:
            return 0.0 if theirs is None else math.inf
        return distance(ours, theirs.reshape(ours.shape)).relative_l2


class Course:
    """A whole graph as stretches. They follow the data, since branches are interleaved in it."""

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Value],
        anchors: Mapping[str, Anchor],
        origins: Origins,
        advance: Callable[[float], None],
    ) -> None:
        self.model, self._inputs, self._origins, self._advance = model, inputs, origins, advance
        self._dispatcher, graph = Dispatcher(model), model.graph
        self.stretches: list[Stretch] = []
        taken: set[Node] = set()
        for end in sorted(anchors, key=lambda name: graph.position_of(name) or 0):
            nodes, names = [], [end]
            for name in names:
                for node in set(graph.producers.get(name, ())) - taken:
                    taken.add(node)
                    nodes.append(node)
                    names += node.reads
            nodes.sort(key=lambda node: node.position)
            weights = [name for node in nodes for name in node.inputs if name in origins.found]
            self.stretches.append(Stretch(nodes, end, anchors[end], [*dict.fromkeys(weights)]))
        readers = ((at, node) for at, part in enumerate(self.stretches) for node in part.nodes)
        self._last_read = {name: at for at, node in readers for name in node.reads}

    def walk(
        self, run: Callable[[Stretch, Values], Values], *, is_anchored: bool = True
    ) -> Iterator[tuple[Stretch, Values]]:
        """Gives what `run` makes of each. If anchored, each starts from the source's values."""
        live = dict(self._inputs)
        for at, stretch in enumerate(self.stretches):
            self._advance(at / len(self.stretches))
            values = run(stretch, live)
            yield stretch, values
            live = {x: value for x, value in values.items() if self._last_read.get(x, 0) > at}
            ours, theirs = live.get(stretch.end), stretch.anchor.value
            if is_anchored and ours is not None and theirs is not None and ours.size == theirs.size:
                live[stretch.end] = theirs.reshape(ours.shape).astype(ours.dtype)

    @np.errstate(all="ignore")
    def run(self, stretch: Stretch, live: Values, choice: Choice) -> Values:
        """Whatever follows a node that fails is None."""
        values, constants, origins = dict(live), self.model.graph.constants, self._origins
        for node in stretch.nodes:
            operands = {name: values.get(name) for name in node.inputs}
            makings = {name: choice.get(name) for name in node.inputs if name in constants}
            for name, making in makings.items():
                if making:
                    operands[name] = origins.theirs.made(making, origins.ours.shapes[name])
                else:
                    operands[name] = constants[name]
            results = Computed(node, self._dispatcher, operands, {}, {}, True, 0).redo({})
            for making in makings.values():
                if making and making.bias:
                    results = {
                        key: x + origins.theirs.bias_of(making) for key, x in results.items()
                    }
            values |= results
        return values
