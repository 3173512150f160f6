"""Runs an export and its source in step, and pairs the tensors that have equal values.

No name is trusted here: an exporter renames, folds and fuses. As in any comparison, a shadow of
our run goes on with the other side's value after each match, so rounding never builds up.
"""

from dataclasses import dataclass

from .....engine import dtypes
from .....engine.execution.failures import NodeError
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer, last_evaluation, walk_to_end
from .....engine.ir.graph import Node
from .....engine.values import Value
from ....tensors.distances import Distance
from ....tensors.tolerance import Tolerance
from ..sides import converted
from .pool import Held, Pool, pass_node

# The other side stays this many nodes ahead of the latest match, whatever the memory allowed.
_LEAD = 48


@dataclass(frozen=True, slots=True)
class Pair:
    name: str
    node: Node | None
    twin: Node | None
    total: Distance
    created: float
    is_past: bool = False


class Matching:
    def __init__(
        self, ours: Machine, theirs: Machine, tolerance: Tolerance, budget: int, progress: Observer
    ) -> None:
        """Both machines stand at their start. `budget` bounds the bytes of theirs that are kept."""
        self.ours, self.theirs, self.shadow = ours, theirs, ours.restarted()
        self.pairs: dict[str, Pair] = {}
        self.matched: set[str] = set()
        self.their_matched: set[str] = set()
        # The nodes whose results are right beyond chance. All that they read must be right too.
        self.proven: set[Node] = set()
        self.their_proven: set[Node] = set()
        self._tolerance, self._budget, self._progress = tolerance, budget, progress
        self._pool = Pool(tolerance)
        self._latest = 0  # The position of their latest node that has a match.
        self.their_error: NodeError | None = None
        self.our_error: NodeError | None = None

    def run(self) -> None:
        try:
            while (node := self.ours.frames[0].node) is not None:
                self._keep_ahead()
                self._pass(node)
        except NodeError as error:
            self.our_error = error
        self.their_error = self.their_error or walk_to_end(self.theirs, self._progress)

    def _keep_ahead(self) -> None:
        pool, frame = self._pool, self.theirs.frames[0]
        while frame.node is not None and self.their_error is None:
            if frame.position > self._latest + (_LEAD if pool.size > self._budget else 4 * _LEAD):
                break
            try:
                pool.add(frame.node, pass_node(self.theirs, self._progress))
            except NodeError as error:
                self.their_error = error
        while pool.size > self._budget and (oldest := next(iter(pool))):
            if oldest.node.position >= self._latest:
                break
            pool.remove(oldest)

    def _pass(self, node: Node) -> None:
        values = pass_node(self.ours, self._progress)
        try:
            evaluation = last_evaluation(self.shadow, 0, self._progress)
        except NodeError:  # It holds a value of theirs that this node cannot take.
            self.shadow.complete(0, tuple(values.get(name) for name in node.outputs))
            return
        if not isinstance(evaluation.outcome, tuple):
            self.shadow.step()
            return
        redone = list(evaluation.outcome)
        self._tolerance.meet(redone)
        for at, name in enumerate(node.outputs):
            if name and (equal := self._pool.equal_to(redone[at], evaluation.inputs)):
                held = self._note(name, node, values.get(name), equal)
                replacement = converted(held.value, redone[at])
                redone[at] = redone[at] if replacement is None else replacement
        self.shadow.complete(0, tuple(redone))

    def _note(
        self, name: str, node: Node, value: Value, equal: list[tuple[Held, Distance]]
    ) -> Held:
        """Of several that are as close, such as a tensor and its copy, the first that is free."""
        closest = equal[0][1].relative_l2
        same = [held for held, apart in equal if apart.relative_l2 <= closest]
        twin = next((held for held in same if held.name not in self.their_matched), same[0])
        total, _ = self._tolerance.judge(value, twin.value)
        self.pairs[name] = Pair(name, node, twin.node, total, closest)
        self.matched.add(name)
        self.their_matched.update(held.name for held in same)
        if twin.is_telling:
            self._latest = max(self._latest, twin.node.position)
            if twin.value.dtype in dtypes.INEXACT:  # An argmax may be right in spite of its input.
                self.proven.add(node)
                self.their_proven.add(min((held.node for held in same), key=lambda n: n.position))
        return twin
