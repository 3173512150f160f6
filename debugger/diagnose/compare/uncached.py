"""Cuts the tensors of a run over all tokens down to what a cached step should have."""

from ....engine import dtypes
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, walk_to_end
from ....engine.ir.graph import Graph, Node
from ....engine.values import Array, Value, is_numeric
from ...tensors.tolerance import Tolerance
from .sides import Other, of_tensors


class _Tensors(Observer):
    """What the main graph's nodes compute. A body's names may differ between the two runs."""

    def before(self, machine: Machine, node: Node) -> None:
        outcome = machine.evaluate().outcome
        if not machine.depth and isinstance(outcome, tuple) and not node.is_constant:
            for name, value in zip(node.outputs, outcome):
                if name and is_numeric(value):
                    self.meet(name, value)

    def meet(self, name: str, value: Array) -> None:
        raise NotImplementedError


class _Cached(_Tensors):
    def __init__(self, graph: Graph, ids: str) -> None:
        self._from_inputs = set(graph.inputs).difference(graph.constants)
        self._from_tokens = {ids}  # These depend on which tokens there are, not only on how many.
        for node in graph.nodes:
            if not self._from_inputs.isdisjoint(node.reads):
                self._from_inputs.update(node.outputs)
            if not node.traits.reads_only and not self._from_tokens.isdisjoint(node.reads):
                self._from_tokens.update(node.outputs)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.plumbing: dict[str, Array] = {}  # Positions, masks and the like.

    def meet(self, name: str, value: Array) -> None:
        if name not in self._from_inputs:
            return
        self.shapes[name] = value.shape
        if name not in self._from_tokens:
            self.plumbing[name] = value


class _Uncached(_Tensors):
    def __init__(self, cached: _Cached, tokens: int, has_suspects: bool) -> None:
        self._cached, self._tokens, self._has_suspects = cached, tokens, has_suspects
        self.expected: dict[str, Value] = {}

    def meet(self, name: str, value: Array) -> None:
        shape = self._cached.shapes.get(name)
        last = None if shape is None else _one_token(value, shape, self._tokens, -1)
        if last is None:
            return
        ours = self._cached.plumbing.get(name)
        if ours is None:
            is_comparable = value.dtype in dtypes.INEXACT or last.shape != value.shape
        else:
            # A size differs by right, and so does a count that starts at the step's first token.
            first = _one_token(value, ours.shape, self._tokens, 0)
            is_relative = last.shape == value.shape or not Tolerance().judge(ours, first)[1]
            is_comparable = self._has_suspects and not is_relative
        if is_comparable:
            self.expected[name] = last.copy()


def _one_token(value: Array, shape: tuple[int, ...], tokens: int, which: int) -> Array | None:
    """The part of this shape that belongs to one token. None if the shapes do not tell."""
    if value.ndim != len(shape):
        return None
    index = []
    for whole, part in zip(value.shape, shape):
        if whole not in (part, part * tokens):  # An axis may also be the batch times the tokens.
            return None
        index.append(slice(None) if whole == part else slice(which % tokens, None, tokens))
    return value[(*index, ...)]


def expected_of_step(
    name: str,
    cached: Machine,
    whole: Machine,
    ids: tuple[str, str],
    is_wrong: bool,
    progress: Observer,
) -> Other:
    """Both machines are used up: one takes the last token and a cache, the other all tokens.

    `ids` names the input that takes them on each side. Tensors that depend on no token, such as
    positions, may differ by right. So they are offered only for a step that `is_wrong`.
    """
    ours = _Cached(cached.model.graph, ids[0])
    tokens = whole.inputs[ids[1]].shape[1] // cached.inputs[ids[0]].shape[1]
    theirs = _Uncached(ours, tokens, is_wrong)
    walk_to_end(cached, ours, progress)
    walk_to_end(whole, theirs, progress)
    return of_tensors(name, theirs.expected)
