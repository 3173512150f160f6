"""Mends a converted model as far as it can be, and measures what each change is worth."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeAlias

from .....engine import dtypes
from .....engine.errors import GraphdbgError
from .....engine.execution.dispatch import Dispatcher
from .....engine.execution.machine import Machine
from .....engine.execution.walk import walk
from .....engine.ir.conversion import Conversion, Setting, SourceFacts, Storage
from .....engine.ir.graph import Model, Node
from .....engine.values import Array, Value
from ....history.timeline import Reporter, Timeline
from ....tensors.distances import distance
from ..gradients import is_real
from .makings import Making, Weights
from .origins import Origins
from .search import Mended, Search, expected_making
from .source import Keeper, RotaryTables, epsilons, multiplied_by
from .stretches import Anchor, Course, Stretch, Values

# How far a stretch may be off, by the type of the source's numbers. In float32 it leaves room
# for one approximation of GELU in place of another.
_TOLERANCES = {"bfloat16": 0.06, "float16": 0.01}
_TOLERANCE = 3e-3
_NOISE = 1e-5

Suspect: TypeAlias = tuple[Setting, ...]
Use: TypeAlias = tuple[str, str]  # A weight, after the other side's name for a stretch's end.


class Change(NamedTuple):
    """One weight that must be made otherwise than it is."""

    use: Use
    found: Making | None
    right: Making

    @property
    def weight(self) -> str:
        return self.use[1]


class Inquiry:
    """`converted` and `source` stand at the start of their runs. Raises NodeError if that fails."""

    def __init__(
        self, converted: Machine, source: Machine, rtol: float | None, timeline: Timeline
    ) -> None:
        model, their_model = converted.model, source.model
        conversion = conversion_of(model)
        assert conversion is not None
        self._model, self._timeline = model, timeline
        self._inputs = conversion.whole_text(converted.inputs)
        self.ids: list[int] = next(iter(self._inputs.values())).ravel().tolist()
        self.conversion, self.their_conversion = conversion, conversion_of(their_model)
        self.facts = their_model.format.module_facts(their_model)
        self._variants: dict[tuple[Suspect, ...], Model] = {}
        self._weights = Weights(model.graph), Weights(their_model.graph)
        self.origins = self._find_origins(model)
        self._their_values = self._run_source(source)
        met = {dtypes.name_of(value.dtype) for value in self._their_values.values()}
        self.narrow_type = next((name for name in _TOLERANCES if name in met), "")
        self.tolerance = _TOLERANCES.get(self.narrow_type, _TOLERANCE) if rtol is None else rtol
        self.untried = [suspect for suspect in self.suspects if not self._can_try(suspect)]
        self.applied = [suspect for suspect in self.suspects if suspect not in self.untried]
        while refuted := self._mend():
            self.applied.remove(refuted)
        self.output = self.output_with()

    # Preparing.

    def _advance(self, activity: str) -> Callable[[float], None]:
        def advance(share: float) -> None:
            self._timeline.pause.check()
            self._timeline.progress(activity, share)

        return advance

    def _find_origins(self, model: Model) -> Origins:
        ours, theirs = self._weights
        declared = {
            name: theirs.graph.types[name].dtype or dtypes.FLOAT32 for name in theirs.shapes
        }
        stored = {name: Storage(dtypes.name_of(x), 8 * x.itemsize) for name, x in declared.items()}
        stored |= self.their_conversion.weights if self.their_conversion else {}
        heads, advance = self.conversion.rotated_heads(model), self._advance("pairing weights")
        return Origins(ours, theirs, self.conversion, stored, heads, advance)

    def _run_source(self, source: Machine) -> dict[str, Array]:
        """Also finds the settings that differ."""
        graph, tables = source.model.graph, RotaryTables()
        watchers = [] if self.their_conversion else [tables]
        if self.their_conversion:
            source = Machine(Dispatcher(self.their_conversion.with_settings(())), self._inputs)
        self.their_graph = source.model.graph
        self._operands = dict(self._their_operands())
        keeper = Keeper({*self._operands.values(), *self.their_graph.outputs})
        walk(source.restarted(), keeper, *watchers, Reporter(self._timeline, "running the source"))
        config = self.facts.config if self.facts else {}
        facts = SourceFacts(config, list(epsilons(graph)), tables.frequencies)
        self.suspects = self.conversion.differences(self.their_conversion or facts)
        return {name: value for name, value in keeper.values.items() if is_real(value)}

    def _their_operands(self) -> Iterator[tuple[str, str]]:
        """For each matrix, what the source applies its own to. The results may differ in order."""
        ours, theirs = self._weights
        for name in self.origins.found:
            if len(ours.shapes[name]) == 2 and (making := expected_making(self.origins, name)):
                source = making.sources[0]
                operand = multiplied_by(source, self.their_graph)
                if operand and theirs.stacked(source)[0] == 1:
                    yield name, operand

    def _variant(self, suspects: tuple[Suspect, ...]) -> Model:
        if suspects not in self._variants:
            self._advance("trying a setting")(0)
            settings = [setting for suspect in suspects for setting in suspect]
            self._variants[suspects] = self.conversion.with_settings(settings)
        return self._variants[suspects]

    def _can_try(self, suspect: Suspect) -> bool:
        if not all(setting.shapes_run for setting in suspect):
            return False
        try:
            self._variant((suspect,))
        except GraphdbgError:
            return False
        return True

    def anchors(self, model: Model) -> dict[str, Anchor]:
        """By their names in the converted model. Its output is one, even if it has no twin."""
        graph, shapes, values = model.graph, self._weights[0].shapes, self._their_values
        tokens, found = len(self.ids), {}
        for weight, theirs in self._operands.items():
            ours, value = multiplied_by(weight, graph), values.get(theirs)
            size = tokens * (width := shapes[weight][-1])
            if ours and value is not None and (value.size, *value.shape[-1:]) == (size, width):
                found.setdefault(ours, Anchor(theirs, value))
        output = graph.outputs[0]
        size = tokens * int((graph.types[output].shape or [0])[-1] or 0)
        twins = (x for x in self.their_graph.outputs if x in values and values[x].size == size)
        found[output] = Anchor(twin := next(twins, ""), values.get(twin))
        return found

    def _course(self, suspects: Collection[Suspect], activity: str) -> Course:
        model, inputs = self._variant(tuple(suspects)), self._inputs
        return Course(model, inputs, self.anchors(model), self.origins, self._advance(activity))

    # Mending.

    def _mend(self) -> Suspect | None:
        """Gives a setting that was better as it was. A converter may have its reasons."""
        course = self._course(self.applied, "checking")
        self.origins.heads = self.conversion.rotated_heads(course.model)
        self.stretches = self._search(course, is_wary=False)
        found = self.origins.found
        is_usual = all(expected_making(self.origins, name) == found[name] for name in found)
        if _count_wrong(self.stretches) and not is_usual:
            # A norm hides a scaled embedding from its own stretch, and it shows in the next.
            self.stretches = min(
                self.stretches, self._search(course, is_wary=True), key=_count_wrong
            )
        self._plan = {
            (stretch.anchor.their_name, name): making
            for stretch, mended in self.stretches
            for name, making in mended.choice.items()
        }
        return next(filter(self._is_refuted, self.applied), None)

    def _search(self, course: Course, *, is_wary: bool) -> list[tuple[Stretch, Mended]]:
        search, stretches = Search(course, self.origins, self.tolerance, is_wary), []

        def mend(stretch: Stretch, live: Values) -> Values:
            mended = search.mend(stretch, live)
            end = {stretch.end: mended.values.get(stretch.end)}
            stretches.append((stretch, mended._replace(values=end)))
            return mended.values

        for _ in course.walk(mend):
            pass
        return stretches

    def _is_refuted(self, suspect: Suspect) -> bool:
        without = {
            stretch.anchor.their_name: stretch.error(values)
            for stretch, values in self._walk([suspect], (), is_anchored=True)
        }
        pairs = [(x.error, without.get(at.anchor.their_name, x.error)) for at, x in self.stretches]
        harms = any(error > 2 * before + _NOISE for error, before in pairs)
        return harms and not any(before > 2 * error + _NOISE for error, before in pairs)

    def _walk(
        self, suspects: Collection[Suspect], uses: Collection[Use], *, is_anchored: bool
    ) -> Iterator[tuple[Stretch, Values]]:
        """The mended model, but with these settings and weights as the file has them."""
        course = self._course([x for x in self.applied if x not in suspects], "weighing")
        found = self.origins.found

        def run(stretch: Stretch, live: Values) -> Values:
            own = ((stretch.anchor.their_name, name) for name in stretch.weights)
            choice = {x[1]: found[x[1]] if x in uses else self._plan.get(x) for x in own}
            return course.run(stretch, live, choice)

        return course.walk(run, is_anchored=is_anchored)

    # What was found.

    @property
    def changes(self) -> list[Change]:
        found = self.origins.found
        return [
            Change(use, found[use[1]], making)
            for use, making in self._plan.items()
            if making and making != found[use[1]]
        ]

    def output_with(self, suspects: Collection[Suspect] = (), uses: Collection[Use] = ()) -> Value:
        """On unrounded weights, with every fault mended but these."""
        output: Value = None
        for stretch, values in self._walk(suspects, set(uses), is_anchored=False):
            output = values.get(stretch.end)
        return output

    def effect(self, suspects: Collection[Suspect] = (), uses: Collection[Use] = ()) -> float:
        """How far these faults alone move the output."""
        error = distance(self.output_with(suspects, uses), self.output).relative_l2
        return error if error > _NOISE / 10 else 0.0

    def nodes_changed_by(self, suspect: Suspect) -> list[Node]:
        """Those of the file's own graph."""
        variant = {node.label: node for node in self._variant((suspect,)).nodes}
        own = {node.label: node for node in self._model.nodes}
        return [
            own[node.label]
            for node in self._variant(()).nodes
            if (twin := variant.get(node.label)) and node.label in own
            if (node.op, repr(node.attrs), node.inputs) != (twin.op, repr(twin.attrs), twin.inputs)
        ]


def _count_wrong(stretches: list[tuple[Stretch, Mended]]) -> int:
    return sum(not mended.is_right for _, mended in stretches)


def conversion_of(model: Model) -> Conversion | None:
    return model.format.conversion(model)
