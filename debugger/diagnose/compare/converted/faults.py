"""Lists what an inquiry has found, each fault with how far it alone moves the output."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .....engine.execution.runners import RECORDED
from .....engine.ir.conversion import Setting
from .....engine.ir.graph import Graph, Node
from .....engine.values import Array
from ....lookup.names import listed
from ....tensors.distances import distance
from ....tensors.metrics import same_class
from ..difference import SETTING, Difference
from ..faults import MOST_SHARES
from ..relations import exact_factor
from ..trail import only_moves, varying_names
from .inquiry import Change, Inquiry, Suspect
from .search import EXACT, Mended, expected_making
from .source import readers_of
from .stretches import Stretch
from .wording import Mistake, Wording, names_by_layer

SLIGHT = 0.02  # What 16-bit weights and a 16-bit cache may do to the output, with no remark.
_LONGEST_VALUE = 40


class Found(NamedTuple):
    difference: Difference  # Its `node` is the converted file's, whichever side that is.
    effect: float | None
    places: int = 1
    counts: bool = True  # Against the file. If not, it is a note.
    weights: tuple[str, ...] = ()
    settings: Suspect = ()
    is_explained: bool = True
    is_rounding: bool = False


class Listing:
    def __init__(self, inquiry: Inquiry, graph: Graph, file: str, source: str) -> None:
        """`graph` is the file's own; `file` and `source` are what the two sides are called."""
        self._inquiry, self._graph, self._file, self._source = inquiry, graph, file, source
        last = inquiry.stretches[-1][0]
        self._left = None if last.anchor.value is None else last.error({last.end: inquiry.output})
        self._wrong = [(at, mended) for at, mended in inquiry.stretches if not mended.is_right]
        if self._left is not None and self._left < EXACT:  # So they only hold a tensor otherwise.
            self._wrong = []
        recorded = (x for x in graph.nodes if x.definition and x.definition.runs_on == RECORDED)
        self.opaque_ops = list(dict.fromkeys(node.op for node in recorded))
        if self.opaque_ops and (inquiry.origins.rounded_to or inquiry.changes):
            self._wrong = []  # They hand on the rounding, or the fault, that was taken out.
        # Layers that are missing account for one wrong stretch, and renumber those after them.
        short = (x for x in inquiry.untried if x[0].harm and x[0].shapes_run)
        self._short = next(short, None) if self._wrong and inquiry.origins.spare else None

    def faults(self, output: Array) -> list[Found]:
        """The gravest first; then what is unexplained, and rounding. `output` is the file's."""
        origins = self._inquiry.origins
        known = sum(bool(expected_making(origins, name)) for name in origins.found)
        if 2 * known < len(origins.found):
            text = (
                f"{self._source} is not what {self._file} was made from: of its "
                f"{len(origins.found):,} weights, {known:,} have a twin there, by value or by name"
            )
            unrelated = Difference(text, None, None, "weights", title="The weights are other ones")
            return [Found(unrelated, self._left)]
        found = [*self._in_weights(), *self._in_settings(), *self._unexplained()]
        found.sort(key=lambda x: (not x.counts, not x.is_explained, -(x.effect or 0)))
        return [*found, *self._rounding(output, is_sound=not any(x.counts for x in found))]

    def _in_weights(self) -> Iterator[Found]:
        inquiry = self._inquiry
        runner = None if inquiry.their_conversion else inquiry.conversion.runner
        wording = Wording(inquiry.origins, runner, self._file, self._source)
        groups: dict[str, tuple[Mistake, list[Change]]] = {}
        for change in inquiry.changes:
            if self._short and change.found and change.found.sources != change.right.sources:
                continue
            for mistake in wording.mistakes(change):
                groups.setdefault(mistake.cure, (mistake, []))[1].append(change)
        for number, (mistake, changes) in enumerate(groups.values()):
            names = list(dict.fromkeys(change.weight for change in changes))
            sources = [change.right.sources[0] for change in changes]
            theirs = (
                f"its twin in {self._source}" if len(names) == 1 else f"those in {self._source}"
            )
            text = mistake.text(names_by_layer(names), theirs)
            node = self._reader(changes[0])
            their_node = next(readers_of(sources[0], inquiry.their_graph), None)
            difference = Difference(text, node, their_node, "weights", self._cure(mistake.cure))
            uses = [change.use for change in changes]
            effect = inquiry.effect(uses=uses) if number < MOST_SHARES else None
            yield Found(difference, effect, len(names), weights=tuple(names))

    def _cure(self, change: str) -> str:
        """Of two converted files, either may be the wrong one."""
        is_peer = self._inquiry.their_conversion is not None
        return f"to make {self._file} like {self._source}, " * is_peer + change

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
                remark = "" if effect else "; on this text, that changes nothing"
                difference = self._of_setting(suspect, next(iter(nodes), None), remark)
                yield Found(difference, effect, len(nodes) or 1, bool(effect), settings=suspect)
        for suspect in inquiry.untried:
            counts = bool(self._wrong) and suspect[0].shapes_run
            # Where all agrees, a converter has its reasons for another size than the config's.
            if not (counts or inquiry.their_conversion or not suspect[0].shapes_run):
                continue
            harm, effect = suspect[0].harm, None
            remark = "; the file's weights do not allow a trial of that" * counts
            remark = f", so {harm}" if harm else remark
            if suspect is self._short:
                remark += f": it has nothing like {names_by_layer(self._spare_parameters())}"
                effect = None if self._wrong[1:] else self._left
            difference = self._of_setting(suspect, None, remark)
            yield Found(difference, effect, counts=counts or bool(harm), settings=suspect)

    def _of_setting(self, suspect: Suspect, node: Node | None, remark: str) -> Difference:
        text = "; ".join(
            f"{x.key} is {_spelt(x.value, x.default)} in {self._file}, "
            f"and {_spelt(x.right, x.default)} in {self._source}"
            for x in suspect
        )
        their_node = next((x.their_node for x in suspect if x.their_node), None)
        cure = self._cure("; ".join(map(_written, suspect)))
        return Difference(text + remark, node, their_node, cure=cure, title=SETTING)

    def _unexplained(self) -> Iterator[Found]:
        """One fault for all, as what is left wrong in one layer may spoil the next."""
        if len(self._wrong) <= bool(self._short):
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
        graph, stretches = self._inquiry.their_graph, self._inquiry.stretches
        ends = (graph.position_of(other.anchor.their_name) or 0 for other, _ in stretches)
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
        if factor := exact_factor(np.ravel(ours), np.asarray(theirs).ravel()):
            hints.append(f"it is {factor:.4g} times the source's")
        if lone := [name for name, making in mended.choice.items() if not making]:
            hints.append(f"{self._source} has nothing like {names_by_layer(lone)}")
        if spare := self._unused_parameters():
            hints.append(f"{self._file} has nothing like {names_by_layer(spare)}")
        return "".join(f"; {hint}" for hint in hints)

    def _rounding(self, output: Array, is_sound: bool) -> Iterator[Found]:
        """How far the file's own output is from what unrounded weights give, faults and all."""
        inquiry = self._inquiry
        uses = [change.use for change in inquiry.changes]
        exact = inquiry.output_with(inquiry.applied, uses) if uses or inquiry.applied else None
        # In a generation, the file's output is that of the last step.
        exact = (inquiry.output if exact is None else exact)[:, -output.shape[1] :]
        effect, types = distance(output, exact).relative_l2, inquiry.origins.rounded_to
        if effect <= (0 if types else SLIGHT):
            return
        text = f"rounding to {listed([x for x, _ in types.most_common()]) or '16 bits'}"
        is_peer, cure = inquiry.their_conversion is not None, None
        if math.isinf(effect):
            text, cure = f"{text} gives a NaN or Inf", "`scan` finds where"
        else:
            same, rows = same_class(output, exact)
            text += f" moves the output by {effect:.2g}"
            text += (
                f", and changes the likeliest token at {rows - same} of {rows} positions" * is_sound
            )
            cure = "--sort impact ranks the weights" if is_peer and types else None
        # A quantised file is meant to differ from its source. Between two files, that is the point.
        counts = is_peer or math.isinf(effect)
        yield Found(
            Difference(text, None, None, cure=cure), effect, counts=counts, is_rounding=True
        )

    def _unused_parameters(self) -> list[str]:
        """The source's, that no weight of the file stands for even when it is mended."""
        inquiry = self._inquiry
        used = {x for change in inquiry.changes for x in (*change.right.sources, change.right.bias)}
        return self._spare_parameters(used)

    def _spare_parameters(self, used: Container[str | None] = ()) -> list[str]:
        inquiry = self._inquiry
        spare = (name for name in inquiry.origins.spare if name not in used)
        return [name for name in spare if not inquiry.facts or name in inquiry.facts.parameters]


def _ops(nodes: Sequence[Node]) -> str:
    return listed(list(dict.fromkeys(node.op for node in nodes)))


def spelt_value(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, tuple):
        return f"{len(value)} factors from {value[0]:.4g} to {value[-1]:.4g}"
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        return f"{value[:_LONGEST_VALUE]!r}… ({len(value):,} characters)"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _spelt(value: object, default: object) -> str:
    unset = "not set" if default is None else f"not set (so {spelt_value(default)})"
    return spelt_value(value) or unset


def _written(setting: Setting) -> str:
    if setting.cure:
        return setting.cure
    if setting.right is None:
        return f"leave {setting.key} out"
    if isinstance(setting.right, tuple):
        return f"write the tensor {setting.key}: each plain frequency divided by the source's"
    return f"write {setting.key} = {spelt_value(setting.right)}"
