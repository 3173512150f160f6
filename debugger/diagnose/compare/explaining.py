"""Says in words what differs at a culprit, and picks the node of each side that shows it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....engine.ir.graph import Node
from ....engine.values import Value, describe
from ...tensors.distances import distance
from ...tensors.tolerance import Tolerance
from .difference import (
    CONSTANT,
    TRANSPOSED,
    Difference,
    ops_of,
    place_of,
    stale_statistics,
    unnumbered,
)
from .gradients import is_real
from .lookalikes import Twin, are_spelt_apart, is_product, op_kind
from .lowered import FUSED, Lowered, in_pads, with_settings
from .narrowing import Culprit
from .quantised.masks import lost_constant
from .relations import (
    REORDER_IT,
    TRANSPOSE_IT,
    exact_factor,
    fitted_factor,
    is_rearranged,
    is_repeated,
    is_scaled_by_channel,
    relation,
)
from .settings import fixed_numbers, has_too, in_attributes, numbers_in, only_in, shown
from .trail import Computed, Held, after_matches, operands_of, redone, region_of, varying_names

_CODE_NOISE = 0.015  # The most that int8 is taken to move a weight by, as a relative error.
_AS_LOADED = "as you load or convert it"
_TRAINING = ("training", "train", "training_mode")
_STATISTICS = re.compile(r"running_(mean|var)|moving_(mean|var)")


def explain(culprit: Culprit, other: str) -> Difference:
    """`other` is what the other side is called."""
    return next(_Explaining(culprit, other).differences())


def explain_at_once(ours: Held, twin: Twin, other: str) -> Difference | None:
    """One change of the source that accounts for a whole tensor.

    A converter folds factors from layer to layer, so that one fault can look like several.
    """
    culprit = Culprit(ours, twin, None, None, region_of(ours.maker), region_of(twin.held.maker))
    runs = _computing(culprit.runs), _computing(culprit.their_runs)
    is_pair = is_real(ours.value) and is_real(twin.value) and ours.value.shape == twin.value.shape
    if not (is_pair and all(runs) and are_spelt_apart(ours, twin.held)):
        return None
    return next(Lowered(culprit, *runs, other).proven(), None)


def weight_difference(
    name: str, ours: Value, theirs: Value, node: Node | None, their_node: Node | None
) -> Difference:
    """For a weight or a constant, given theirs in the same layout."""
    if np.size(ours) <= 4 and np.size(theirs) <= 4 and not _STATISTICS.search(name):
        text = f"{name} is {shown(ours)} here and {shown(theirs)} there"
        cure, likeness = f"make it {shown(theirs)} here", (shown(ours), shown(theirs))
        return Difference(text, node, their_node, "diverge", cure, likeness, name, title=CONSTANT)
    is_coded = node is not None and any(map(node.graph.quantisation_of, node.inputs))
    if related := relation(ours, theirs, _CODE_NOISE * is_coded):
        text, undoing = f"the weight {name} is {related.words}", related.undoing
        cure, title = undoing and f"{undoing} {_AS_LOADED}", TRANSPOSED * (undoing == TRANSPOSE_IT)
        if is_coded and undoing not in (TRANSPOSE_IT, REORDER_IT):
            cure = "check its scale and zero point"
        facts = "weights", cure, unnumbered(text), name
        return Difference(text, node, their_node, *facts, title=title)
    apart = distance(ours, theirs)
    if _STATISTICS.search(name):
        text = (
            f"the running statistics are stale on one side: {name} is {apart.relative_l2:.1%} off"
        )
        return replace(stale_statistics(text, node, their_node), weight=name)
    text = f"the weight {name} differs by {apart.relative_l2:.2g}, as if it came from "
    text += "another checkpoint" + ", or was never loaded" * (apart.cosine < 0.5)
    cure = "load the same checkpoint on both sides"
    return Difference(text, node, their_node, "weights", cure, "checkpoint", name)


class _Explaining:
    def __init__(self, culprit: Culprit, other: str) -> None:
        self._culprit, self._other = culprit, other
        self._ours, self._theirs = culprit.ours.value, culprit.twin.value
        self._runs, self._their_runs = _computing(culprit.runs), _computing(culprit.their_runs)
        maker, their_maker = culprit.ours.maker, culprit.twin.held.maker
        self._first = next((run.node for run in self._runs), maker and maker.node)
        self._last = self._runs[-1].node if self._runs else self._first
        self._their_last = self._their_runs[-1].node if self._their_runs else None
        self._their_last = self._their_last or (their_maker and their_maker.node)
        for in_tables in False, True:
            numbers = [
                numbers_in(x, in_tables=in_tables) for x in (culprit.runs, culprit.their_runs)
            ]
            lone = only_in(*numbers), only_in(*numbers[::-1])
            if not in_tables or (not self._lone_numbers[0] and list(map(len, lone)) == [1, 1]):
                self._lone_numbers = lone

    def differences(self) -> Iterator[Difference]:
        """The most telling first."""
        culprit, ours, theirs = self._culprit, self._ours, self._theirs
        is_lowered = are_spelt_apart(culprit.ours, culprit.twin.held)
        yield from self._in_mode()
        yield from self._in_stored_values()
        if not isinstance(ours, np.ndarray) or np.shape(ours) != np.shape(theirs):
            yield self._in_shape()
        if is_lowered:
            yield from in_pads(culprit)
        if not self._runs and is_real(ours) and is_real(theirs) and is_rearranged(ours, theirs):
            yield self._in_order()
        yield from self._in_operand()
        yield from self._in_ops_that_one_side_lacks()
        yield from self._in_settings()
        if factor := exact_factor(ours, theirs):
            yield self._in_scale(factor)
        lowered = None
        if is_lowered and self._runs and self._their_runs and is_real(ours) and is_real(theirs):
            lowered = Lowered(culprit, self._runs, self._their_runs, self._other)
            yield from lowered.differences()
        yield from self._in_transposed_weight()
        yield from self._in_weights_of_other_shapes()
        yield from self._in_bias()
        if is_real(ours) and is_real(theirs):
            if is_rearranged(ours, theirs):
                yield self._in_order()
            folded = [run for run in self._their_runs + self._runs if _has_statistics(run)]
            if folded and ours.ndim > 1 and is_scaled_by_channel(ours, theirs, 1):
                text = (
                    "each channel is scaled and shifted: the batch norm's running statistics "
                    "or weights are stale on one side"
                )
                yield stale_statistics(text, self._first, folded[0].node)
        if distance(ours, theirs).max_abs == np.inf:
            text = "one side has a NaN or Inf that the other lacks"
            yield Difference(
                text, self._last, self._their_last, likeness=(text, place_of(self._last))
            )
        ops, their_ops = ops_of(self._runs or culprit.runs), ops_of(self._their_runs)
        if lowered:
            ops, their_ops = (
                ", ".join(map(with_settings, x)) if len(x) < 4 else ops_of(x)
                for x in (self._runs, self._their_runs)
            )
        text = f"from the same values, {ops} here and {their_ops} there give other results"
        if ops == their_ops:
            text = f"from the same values, {ops} gives other results on the two sides"
        for numbers, side in zip(self._lone_numbers, ("here", "there")):
            for number, node in numbers if len(numbers) == 1 and numbers[0][0] > 1e-3 else ():
                text += f"; only {node.op} {side} has the constant {number:g}"
        node, their_node = (lowered and lowered.kin()) or (self._first, self._their_last)
        likeness = their_node and their_node.op, place_of(their_node) or text
        yield Difference(text, node, their_node, likeness=likeness)

    def _in_mode(self) -> Iterator[Difference]:
        ours, theirs = (
            next((run.node for run in runs if _is_training(run)), None)
            for runs in (self._runs, self._their_runs)
        )
        if (node := ours or theirs) and not (ours and theirs):
            sides = ("this model", self._other)[:: 1 if ours else -1]
            text = f"{sides[0]} runs {node.op} in training mode, and {sides[1]} does not"
            cure = f"call .eval() on {sides[0]} before it is run or exported"
            yield Difference(text, ours, theirs, "mode", cure, ("mode", sides[0]))

    def _in_stored_values(self) -> Iterator[Difference]:
        culprit, maker = self._culprit, self._culprit.ours.maker
        if (reader := culprit.reader) is None or not culprit.is_stored:
            return
        name, their_reader = culprit.ours.name, culprit.their_reader
        if lost := lost_constant(reader.node, name, self._ours, self._theirs):
            yield replace(lost, their_node=their_reader.node if their_reader else self._their_last)
        is_one_op = their_reader and their_reader.node.qualified_op == reader.node.qualified_op
        if their_reader and is_one_op:
            yield from in_attributes(reader, their_reader)
        if _says_nothing(name, reader):
            twin = culprit.twin.held.name
            name = f"of {reader.node.op}" + f" ({twin} there)" * (
                not _says_nothing(twin, their_reader)
            )
            name = "the weight " * (np.size(self._ours) <= 4) + name
            name = name if np.size(self._ours) > 1 else f"the constant in {reader.node.op}"
        elif np.size(self._ours) <= 4:
            name = f"the constant in {reader.node.op}" if maker or "::" in name else name
        elif (their_name := culprit.twin.held.name) != name and not re.search("[a-z]\\.", name):
            name = f"{name} ({their_name} there)"
        their_node = their_reader.node if their_reader else self._their_last
        found = weight_difference(name, self._ours, self._theirs, reader.node, their_node)
        if their_node and found.likeness == "checkpoint" and (kin := _kin(self._ours, their_node)):
            text = f"the weight {culprit.ours.name} is the other side's {kin}, "
            text += f"where that uses {culprit.twin.held.name}"
            cure = "check which weight is loaded, or passed, to which place"
            found = replace(found, text=text, cure=cure, likeness=unnumbered(text))
        yield replace(found, weight=culprit.twin.held.name)

    def _in_scale(self, factor: float) -> Difference:
        """Each side's place is where it scales, or else the product that it should scale."""
        own, others = self._lone_numbers
        first, second = (math.prod(number for number, _ in side) or 1 for side in (own, others))
        ratios = [first / second, second / first, first * second, 1 / first / second]
        if not np.isclose(factor, ratios, 1e-2, 0).any():  # The constants do not explain it.
            own = others = []
        node, their_node = (
            [last, *_scaling(runs), *(x for _, x in numbers)][-1]
            for last, runs, numbers in (
                (self._last, self._runs, own),
                (self._their_last, self._their_runs, others),
            )
        )
        text = f"it is {factor:.4g} times the other side's: a factor of {1 / factor:.4g} is missing"
        if len(own) == 1 == len(others):
            text = f"it is {factor:.4g} times the other side's: {_constants(*own, *others).text}"
        cure = f"multiply it by {1 / factor:.4g}"
        return Difference(text, node, their_node, cure=cure, title="A factor differs")

    def _in_shape(self) -> Difference:
        theirs = describe(self._theirs)
        text = f"it is {describe(self._ours)} here and {theirs} there"
        if self._ours is None:
            text = f"it fails here, and is {theirs} there"
        runs = self._culprit.runs
        node = next((run.node for run in runs[::-1] if run.node.traits.reshapes), None)
        if node and any(run.node.is_constant or not run.varies for run in runs):
            text += "; a size may have been baked in"
        elif self._ours is None and (node := self._last):
            text += "; a size may have been baked in" * node.traits.reshapes
        return Difference(text, node or self._last, self._their_last, title="The shapes differ")

    def _in_operand(self) -> Iterator[Difference]:
        """Both sides have the two tensors, and go on with different ones."""
        culprit, reader = self._culprit, self._culprit.reader
        if reader and not (self._runs or self._their_runs or _selections(culprit.runs)):
            ours, theirs = _called(culprit.ours), _called(culprit.twin.held)
            text = f"{reader.node.op} takes {ours}, where {self._other} takes {theirs}"
            their_node = culprit.their_reader and culprit.their_reader.node
            cure, title = f"pass it your own counterpart of {theirs}", "Another tensor is passed"
            likeness = place_of(reader.node)
            yield Difference(text, reader.node, their_node, "diverge", cure, likeness, title=title)

    def _in_transposed_weight(self) -> Iterator[Difference]:
        """Tried, as the two sides may keep their weights in different layouts."""
        culprit = self._culprit
        for run in (run for run in self._runs if is_product(run.node)):
            for held in operands_of(run):
                is_square = is_real(held.value) and held.value.shape == held.value.shape[-1:] * 2
                if is_square and held.name not in varying_names(run.node.graph):
                    mended = redone(culprit.runs, {held.name: held.value.T}).get(culprit.ours.name)
                    if mended is not None and not Tolerance().judge(mended, self._theirs)[1]:
                        name = (
                            next(iter(held.maker.operands), held.name) if held.maker else held.name
                        )
                        text = f"the weight {name} is used as the transpose of the other side's"
                        facts = "weights", f"{TRANSPOSE_IT} {_AS_LOADED}", unnumbered(text)
                        yield Difference(text, run.node, self._their_last, *facts, title=TRANSPOSED)

    def _in_bias(self) -> Iterator[Difference]:
        if not (is_real(self._ours) and is_real(self._theirs)):
            return
        for runs, sign, side in (self._their_runs, 1, "there"), (self._runs, -1, "here"):
            gaps = sign * (self._theirs.astype(float) - self._ours)
            for name, weight in _weights(runs[-1]) if runs and gaps.ndim else ():
                parts = _blocks(weight, np.empty(gaps.shape[-1]))  # It may be fused with others.
                if any(is_repeated(part, gaps) for part in (weight, *parts)):
                    text, node = f"the bias {name} is added only {side}", self._last
                    cure = "add that bias here too" if sign > 0 else "leave that bias out here"
                    likeness, title = (side, place_of(node)), "One side adds a bias"
                    yield Difference(
                        text, node, self._their_last, cure=cure, likeness=likeness, title=title
                    )

    def _in_ops_that_one_side_lacks(self) -> Iterator[Difference]:
        culprit, factor = self._culprit, exact_factor(self._ours, self._theirs)
        if self._their_runs and not self._runs and (chosen := _selections(culprit.runs)):
            text = f"{ops_of(chosen)} here takes a part, where {self._other} runs "
            text += ops_of(self._their_runs)
            yield Difference(
                text, chosen[0].node, self._their_last, likeness=place_of(chosen[0].node)
            )
        elif self._their_runs and not self._runs:
            sources = (run for run in culprit.runs[::-1] if run.varies)
            maker = culprit.ours.maker
            while (copy := next(sources, None)) and copy.is_copy:
                maker = next((run for run in copy.parents.values() if run.varies), None)
            after = maker.node if maker else None
            if has_too(after, self._their_runs):
                yield _constants(*fixed_numbers(after), *numbers_in(self._their_runs))
            text = f"{self._other} also runs {ops_of(self._their_runs)} on "
            text += f"the result of {after.op}" if after else culprit.ours.name
            text += (
                f", so a factor of {1 / factor:.4g} is missing"
                if factor
                else ", and this model does not"
            )
            # In the user's code, the op belongs after the line that makes its operand.
            is_after = after and (factor or after.origin.source or not culprit.reader)
            is_after = is_after or (after and FUSED in after.attrs and not self._merges())
            node = after if is_after else culprit.reader and culprit.reader.node
            likeness = ops_of(self._their_runs), place_of(self._their_last)
            cure = f"run {ops_of(self._their_runs)} on it here too"
            cure, title = (
                f"multiply it by {1 / factor:.4g}" if factor else cure,
                "A step is missing",
            )
            yield Difference(
                text, node, self._their_last, cure=cure, likeness=likeness, region=(), title=title
            )
        elif self._runs and not self._their_runs:
            if has_too(self._their_last, self._runs):
                yield _constants(*numbers_in(self._runs), *fixed_numbers(self._their_last))
            fused = fixed_numbers(culprit.their_reader and culprit.their_reader.node)
            if len(fused) == 1 == len(own := numbers_in(self._runs)) and not self._runs[-1].varies:
                yield _constants(*own, *fused)  # Their op adds its own to the same weight.
            text = f"this model also runs {ops_of(self._runs)}, and {self._other} does not"
            text += f": it multiplies by {factor:.4g}" if factor else ""
            cure, title = f"take {ops_of(self._runs)} out here", "A step is extra"
            likeness = text, place_of(self._first)
            yield Difference(
                text, self._first, self._their_last, cure=cure, likeness=likeness, title=title
            )

    def _merges(self) -> bool:
        """Whether their ops bring two tensors together, which no activation does."""
        varying = varying_names(self._their_runs[0].node.graph)
        return any(len(varying.intersection(run.operands)) > 1 for run in self._their_runs)

    def _in_settings(self) -> Iterator[Difference]:
        """Attributes of one op, or else the numbers that only one side's nodes hold."""
        runs, their_runs = self._runs, self._their_runs
        slices = [
            [run for run in side if run.node.attrs.get("step") == 2 and not run.is_matched]
            for side in (self._culprit.runs, self._culprit.their_runs)
        ]
        if bool(slices[0]) != bool(slices[1]) and _keeps_lengths(self._ours, self._theirs):
            forms = ("interleaved pairs (a step of 2)", "the two halves")[:: 1 if slices[0] else -1]
            text = f"it rotates {forms[0]} of the last axis, and {self._other} {forms[1]}"
            cure = "pair the elements alike, or reorder the rows of the query and key weights"
            node = slices[0][0].node if slices[0] else self._first
            their_node = (slices[1] or their_runs)[0].node
            yield Difference(text, node, their_node, cure=cure, title="The rotation differs")
        if [op_kind(run.node) for run in runs] == [op_kind(run.node) for run in their_runs]:
            for run, twin in zip(runs, their_runs):
                yield from in_attributes(run, twin)
        own, others = self._lone_numbers
        if len(own) == 1 == len(others) and not exact_factor(self._ours, self._theirs):
            yield _constants(*own, *others)
        for side, name in (runs, "here"), (their_runs, "there"):
            is_causal = len(side) == 1 and side[0].node.attrs.get("is_causal")
            if is_causal and _end_alike(self._ours, self._theirs):
                text, title = f"attention is causal only {name}", "The attention's mask differs"
                cure = f"{'show' if side is runs else 'hide'} the later positions here too"
                yield Difference(text, self._last, self._their_last, cure=cure, title=title)

    def _in_weights_of_other_shapes(self) -> Iterator[Difference]:
        """One side has fused several weights into one."""
        pairs = [(run, twin) for run in self._runs[:1] for twin in self._their_runs[:1]]
        for run, twin in pairs if len(self._runs) == 1 == len(self._their_runs) else ():
            for (name, ours), (_, theirs) in zip(_weights(run), _weights(twin)):
                blocks = [(a, b) for a in _blocks(ours, theirs) for b in _blocks(theirs, ours)]
                if len(blocks) > 1 and all(Tolerance().judge(*pair)[1] for pair in blocks):
                    related = [pair for pair in blocks if relation(*pair)]
                    closest = min(blocks, key=lambda pair: distance(*pair).relative_l2)
                    yield weight_difference(name, *(related or [closest])[0], run.node, twin.node)

    def _in_order(self) -> Difference:
        moves = [
            run.node for run in after_matches(self._culprit.runs) if run.varies and run.only_moves
        ]
        views = [node for node in moves if node.traits.view == "if_in_order"]
        node = next(reversed(views or moves), self._first)
        theirs = ops_of([run for run in after_matches(self._culprit.their_runs) if run.varies])
        text = f"it has the other side's numbers in another order{theirs and f', against {theirs}'}"
        likeness, title = ("order", place_of(node)), "The elements are in another order"
        return Difference(text, node, self._their_last, likeness=likeness, title=title)


def _computing(runs: Sequence[Computed]) -> list[Computed]:
    """Those that do more than move values about, or hand on stored ones."""
    varies = bool(runs) and runs[-1].varies
    return [
        run
        for run in runs
        if run.varies == varies and not run.node.traits.stored
        if not run.only_moves
    ]


def _selections(runs: Sequence[Computed]) -> list[Computed]:
    """Those that take a part of a tensor, and another part than any that the other side has."""
    moves = (x for x in after_matches(runs) if x.varies and x.only_moves and not x.is_matched)
    return [
        run
        for run in moves
        if max(map(np.size, run.results.values())) < max(map(np.size, run.operands.values()))
    ]


def _says_nothing(name: str, reader: Computed | None) -> bool:
    """As the names that a converter makes up for weights."""
    is_long = reader is not None and name in reader.dispatcher.model.short_names
    return is_long or name.startswith("arith.constant")


def _called(held: Held) -> str:
    node = held.maker and held.maker.node
    if node and node.origin.source:
        return f"{node.variable or held.name} from {node.origin.source}"
    return held.name


def _scaling(runs: Sequence[Computed]) -> list[Node]:
    """Those that may have left a factor out, among them or right before them."""
    before = [parent for run in runs[:1] for parent in run.parents.values() if parent.varies]
    products = [run.node for run in (*before, *runs) if is_product(run.node)]
    return [run.node for run in runs if not _keeps_its_operand(run)] + products


def _keeps_its_operand(run: Computed) -> bool:
    """As adding a small epsilon does."""
    pairs = ((x, y) for x in run.operands.values() for y in run.results.values())
    return any(abs((fitted_factor(*pair) or 0) - 1) < 1e-3 for pair in pairs)


def _is_training(run: Computed) -> bool:
    switch = run.node.traits.random_if_given
    given = [run.operands.get(name) for name in run.node.inputs[switch:][:1] if switch is not None]
    is_on = any(run.node.attrs.get(key) for key in _TRAINING) or any(map(np.any, given))
    return is_on and run.node.attrs.get("p") != 0


def _has_statistics(run: Computed) -> bool:
    return op_kind(run.node).startswith("batchnorm")


def _constants(ours: tuple[float, Node], theirs: tuple[float, Node]) -> Difference:
    (number, node), (their_number, their_node) = ours, theirs
    text = f"{node.op} has the constant {number:g} where {their_node.op} has {their_number:g}"
    cure, likeness = f"make it {their_number:g} here", (f"{number:g}", f"{their_number:g}")
    if op_kind(node) == op_kind(their_node):
        text = f"the constant in {node.op} is {number:g} here and {their_number:g} there"
    else:
        cure += ", if the two stand for the same thing"
    return Difference(text, node, their_node, cure=cure, likeness=likeness, title=CONSTANT)


def _kin(weight: Value, their_node: Node) -> str | None:
    """The name under which the other side has it. Ones and zeros could be any layer's."""
    graph = their_node.graph
    shapes = ((name, graph.types.get(name)) for name in graph.constants)
    names = (name for name, declared in shapes if declared and declared.shape == weight.shape)
    is_telling = weight.min() != weight.max()
    return next(
        (x for x in names if is_telling and np.array_equal(graph.constants[x], weight)), None
    )


def _weights(run: Computed) -> list[tuple[str, Value]]:
    constants = run.node.graph.constants
    return [(name, x) for name, x in run.operands.items() if name in constants and is_real(x)]


def _blocks(weight: Value, like: Value) -> list[Value]:
    """Cut to the other's shape, along the one axis on which it is a multiple of that."""
    axes = [axis for axis, (a, b) in enumerate(zip(weight.shape, like.shape)) if a != b]
    if weight.ndim != like.ndim or len(axes) != 1 or weight.size < like.size:
        return [weight]
    size = like.shape[axes[0]]
    blocks = np.split(weight, range(size, weight.shape[axes[0]], size), axes[0])
    return [block for block in blocks if block.shape == like.shape]


def _end_alike(ours: Value, theirs: Value) -> bool:
    """Whether they are equal at the last position, from which no later one can be hidden."""
    if not (is_real(ours) and is_real(theirs)):
        return False
    ends = ((ours.take(-1, axis), theirs.take(-1, axis)) for axis in range(ours.ndim - 1))
    return any(not Tolerance().judge(np.asarray(a), np.asarray(b))[1] for a, b in ends)


def _keeps_lengths(ours: Value, theirs: Value) -> bool:
    """Whether each row is as long on both sides, as after any rotation."""
    if not (is_real(ours) and is_real(theirs)):
        return False
    first, second = (np.square(x, dtype=float).sum() for x in (ours, theirs))
    return bool(np.isclose(first, second, 0.2))
