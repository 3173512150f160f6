"""Runs a group as one recipe, which like groups in other layers share."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from ..execution.dispatch import Dispatcher
from ..execution.joining import END_OF_NODE, Joiner
from ..execution.learning import Inspector
from ..execution.machine import Evaluation, Machine
from ..execution.recipes import Recipes, Stored, kind_of
from ..execution.runners import Operands, call
from ..ir.graph import Node
from ..primitives.checks import stand_in
from ..tracing.tape import Timings
from ..tracing.tensor import Tensor

# A node, and where its inputs are among the group's inputs and then its results.
_Wiring = list[tuple[Node, list[int]]]


class GroupRecipes:
    """The constants between a group's nodes count as its inputs, so their values may differ."""

    def __init__(
        self, dispatcher: Dispatcher, span: Sequence[Node], by_kind: dict[Hashable, Recipes]
    ) -> None:
        nodes = [node for node in span if not node.is_constant]
        self._span = span
        self._constants = {
            node.outputs[0]: Stored(dispatcher.definition(node), node).outcome[0]
            for node in span
            if node.is_constant
        }
        results = [node.outputs[0] for node in nodes]
        read = dict.fromkeys(name for node in nodes for name in node.inputs)
        self._inputs = [name for name in read if name not in results]
        places = {name: at for at, name in enumerate(self._inputs + results)}
        self._wiring = [(node, [places[name] for name in node.inputs]) for node in nodes]
        kind = tuple((kind_of(node), *inputs) for node, inputs in self._wiring)
        function = partial(_run_nodes, dispatcher, self._wiring)
        self._recipes = by_kind.setdefault(kind, Recipes(function, is_eager=True))

    def evaluate(self, machine: Machine, inspector: Inspector | None) -> list[Evaluation] | None:
        constants = self._constants
        values = [
            constants[name] if name in constants else machine.read(name) if name else None
            for name in self._inputs
        ]
        if (cooked := self._recipes.cook(values, inspector)) is None:
            return None
        values += cooked[0]
        steps = zip(self._wiring, cooked[0], _by_node(cooked[1]))
        evaluations = []
        for node in self._span:
            if node.is_constant:
                evaluations.append(Evaluation([], (constants[node.outputs[0]],), 0.0, []))
                continue
            (_, places), result, (seconds, timings) = next(steps)
            inputs = [values[place] for place in places]
            evaluations.append(Evaluation(inputs, (result,), seconds, timings))
        return evaluations


def _run_nodes(dispatcher: Dispatcher, wiring: _Wiring, tape: Joiner, inputs: Operands) -> Operands:
    """Gives a stand-in for each result but the last."""
    last_reader = {place: node for node, places in wiring for place in places}
    tensors, stand_ins = list(inputs), []
    for node, places in wiring:
        result = call(dispatcher.definition(node), node, [tensors[place] for place in places])[0]
        assert result is not None
        tape.end_node(result)
        tensors.append(result)
        stand_ins.append(Tensor(stand_in(result.shape, result.dtype)))
        for place in places:
            if last_reader[place] is node:
                tensors[place] = None
    return [*stand_ins[:-1], tensors[-1]]


def _by_node(timings: Timings) -> Iterator[tuple[float, Timings]]:
    total, own = 0.0, []
    for timing in timings:
        if timing[0] is END_OF_NODE:
            yield total, own
            total, own = 0.0, []
        else:
            total += timing[1]
            own.append(timing)
