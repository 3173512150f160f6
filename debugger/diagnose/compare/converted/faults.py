"""Lists what an inquiry has found, each fault with how far it alone moves the output."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .....engine.ir.conversion import Setting
from .....engine.ir.graph import Graph, Node
from ....lookup.names import listed
from ....tensors.distances import distance
from ..explaining import Difference
from ..faults import MOST_SHARES
from ..relations import exact_factor
from ..trail import only_moves, varying_names
from .inquiry import Change, Inquiry, Suspect
from .search import EXACT, Mended
from .source import readers_of
from .stretches import Stretch
from .wording import Mistake, Wording, names_by_layer

_LONGEST_VALUE = 40


class Found(NamedTuple):
    difference: Difference  # Its `node` is the converted file's, whichever side that is.
    effect: float | None
    count: int = 1
    counts: bool = True  # Against the file. If not, it is a note.
    weights: tuple[str, ...] = ()
    settings: Suspect = ()
    is_explained: bool = True


class Listing:
    def __init__(self, inquiry: Inquiry, graph: Graph, file: str, source: str) -> None:
        """`graph` is the file's own; `file` and `source` are what the two sides are called."""
        self._inquiry, self._graph, self._file, self._source = inquiry, graph, file, source
        last = inquiry.stretches[-1][0]
        self._left = None if last.anchor.value is None else last.error({last.end: inquiry.output})
        self._wrong = [(at, mended) for at, mended in inquiry.stretches if not mended.is_right]
        if self._left is not None and self._left < EXACT:  # So they only hold a tensor otherwise.
            self._wrong = []

    def faults(self) -> list[Found]:
        return [*self._in_weights(), *self._in_settings(), *self._unexplained()]

    def _in_weights(self) -> Iterator[Found]:
        inquiry = self._inquiry
        wording = Wording(inquiry.origins, inquiry.conversion.runner, self._file, self._source)
        groups: dict[str, tuple[Mistake, list[Change]]] = {}
        for change in inquiry.changes:
            for mistake in wording.mistakes(change):
                groups.setdefault(mistake.cure, (mistake, []))[1].append(change)
        for number, (mistake, changes) in enumerate(groups.values()):
            names = list(dict.fromkeys(change.weight for change in changes))
            sources = [change.right.sources[0] for change in changes]
            text = mistake.text(names_by_layer(names), names_by_layer(sources, counts=False))
            node = self._reader(changes[0])
            their_node = next(readers_of(sources[0], inquiry.their_graph), None)
            difference = Difference(text, node, their_node, "weights", mistake.cure)
            uses = [change.use for change in changes]
            effect = inquiry.effect(uses=uses) if number < MOST_SHARES else None
            yield Found(difference, effect, len(names), weights=tuple(names))

    def _reader(self, change: Change) -> Node | None:
        ends, weight = change.use
        stretch = next(at for at, _ in self._inquiry.stretches if at.anchor.their_name == ends)
        return self._own(next(node for node in stretch.nodes if weight in node.inputs))

    def _own(self, node: Node) -> Node | None:
        """The file's node, for one of a graph with other settings."""
        return next(iter(self._graph.producers.get(node.outputs[0], ())), None)

    def _in_settings(self) -> Iterator[Found]:
        inquiry = self._inquiry
        for suspect in inquiry.applied:
            nodes, effect = inquiry.nodes_changed_by(suspect), inquiry.effect([suspect])
            if nodes or effect or any(x.value is not None for x in suspect):
                remark = "" if effect else f"; on these {len(inquiry.ids)} tokens it is idle"
                difference = self._of_setting(suspect, next(iter(nodes), None), remark)
                yield Found(difference, effect, len(nodes) or 1, bool(effect), settings=suspect)
        for suspect in inquiry.untried:
            if self._wrong or inquiry.their_conversion:
                remark = "; the file cannot be run with that, to try it"
                difference = self._of_setting(suspect, None, remark)
                yield Found(difference, None, counts=bool(self._wrong), settings=suspect)

    def _of_setting(self, suspect: Suspect, node: Node | None, remark: str) -> Difference:
        text = "; ".join(
            f"{x.key} is {_spelt(x.value, x.default)} in {self._file}, "
            f"and {_spelt(x.right, x.default)} in {self._source}"
            for x in suspect
        )
        their_node = next((x.their_node for x in suspect if x.their_node), None)
        return Difference(text + remark, node, their_node, cure="; ".join(map(_cure, suspect)))

    def _unexplained(self) -> Iterator[Found]:
        """One fault for all, as what is left wrong in one layer may spoil the next."""
        if not self._wrong:
            return
        inquiry, (stretch, mended) = self._inquiry, self._wrong[0]
        nodes = [node for node in stretch.nodes if not only_moves(node)] or stretch.nodes
        their_nodes = self._their_nodes(stretch)
        text = (
            f"from the same values and weights, {stretch.end} is off by {mended.error:.2g}, and no "
            f"weight or setting that was tried explains it{self._hints(stretch, mended)}. "
            f"{self._file} runs {_ops(nodes)}, from {nodes[0].label} on; "
            f"{self._source} runs {_ops(their_nodes)}"
        )
        cure = "load the source in float32, to rule out its own rounding"
        their_node = their_nodes[-1] if their_nodes else None
        node = self._own(nodes[0]) if len(nodes) == 1 else None
        difference = Difference(text, node, their_node, cure=cure if inquiry.narrow_type else None)
        yield Found(difference, self._left, len(self._wrong), is_explained=False)

    def _their_nodes(self, stretch: Stretch) -> list[Node]:
        graph, ends = self._inquiry.their_graph, []
        for at, _ in self._inquiry.stretches:
            ends.append(graph.position_of(at.anchor.their_name) or 0)
        end = graph.position_of(stretch.anchor.their_name) or 0
        start = max((position for position in ends if position < end), default=-1)
        return [
            node
            for node in graph.nodes[start + 1 : end + 1]
            if not (only_moves(node) or node.traits.casts or node.traits.recodes)
            if not varying_names(graph).isdisjoint(node.outputs)
        ]

    def _hints(self, stretch: Stretch, mended: Mended) -> str:
        hints = []
        ours, theirs = mended.values[stretch.end], stretch.anchor.value
        if factor := exact_factor(np.ravel(ours), np.ravel(theirs)):
            hints.append(f"it is {factor:.4g} times the source's")
        if lone := [name for name, making in mended.choice.items() if not making]:
            hints.append(f"{self._source} has nothing like {names_by_layer(lone)}")
        if spare := unused_parameters(self._inquiry):
            hints.append(f"{self._file} has nothing like {names_by_layer(spare)}")
        return "".join(f"; {hint}" for hint in hints)

    def rounding(self, output: np.ndarray) -> float:
        """How far the file's own output is from what unrounded weights give, faults and all."""
        inquiry = self._inquiry
        uses = [change.use for change in inquiry.changes]
        is_sound = not (uses or inquiry.applied)
        exact = inquiry.output if is_sound else inquiry.output_with(inquiry.applied, uses)
        return distance(output, latest(exact, output)).relative_l2


def latest(whole: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Of an output for a whole text, the rows that one step of a generation has too."""
    return whole[:, -like.shape[1] :]


def unused_parameters(inquiry: Inquiry) -> list[str]:
    """The source's, that no weight of the file stands for even when it is mended."""
    used = {x for change in inquiry.changes for x in (*change.right.sources, change.right.bias)}
    spare = (name for name in inquiry.origins.spare if name not in used)
    return [name for name in spare if not inquiry.facts or name in inquiry.facts.parameters]


def quantised_types(inquiry: Inquiry) -> str | None:
    """Of the quantised weights, on whichever side has any."""
    sides = filter(None, (inquiry.conversion, inquiry.their_conversion))
    stored = [x for side in sides for x in side.weights.values() if x.bits < 16]
    types = Counter(x.type for x in stored)
    return listed([name for name, _ in types.most_common()]) if types else None


def _ops(nodes: Sequence[Node]) -> str:
    return listed(list(dict.fromkeys(node.op for node in nodes)))


def spelt_value(value: object) -> str:
    if isinstance(value, tuple):
        return f"{len(value)} factors from {value[0]:.4g} to {value[-1]:.4g}"
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        return f"{value[:_LONGEST_VALUE]!r}… ({len(value):,} characters)"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _spelt(value: object, default: object) -> str:
    if value is not None:
        return spelt_value(value)
    return "not set" if default is None else f"not set (so {spelt_value(default)})"


def _cure(setting: Setting) -> str:
    if setting.right is None:
        return f"leave {setting.key} out"
    if isinstance(setting.right, tuple):
        return f"write the tensor {setting.key}: each plain frequency divided by the source's"
    return f"write {setting.key} = {spelt_value(setting.right)}"
