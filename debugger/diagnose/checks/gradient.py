"""`gradient`: a trainable weight that changes the loss must get a gradient of a usable size."""

import math
from collections.abc import Iterable, Sequence

import ml_dtypes

from ....engine import dtypes
from ....engine.ir.graph import Node
from ...lookup.names import listed, quoted
from ...results.judgement import Finding, Judgement
from .evidence.blocks import apart
from .evidence.case import Case, named
from .evidence.flow import downstream, upstream

_MOST_TRIED = 8  # Each cut costs a run.
_ROUNDING = 1e-6
_HUGE, _LARGE = 1e6, 1e4
_VANISHED = 1e-8  # Of the largest weight's. Adam's epsilon is of this size.
_SUDDEN = 1e4  # A fall by this factor in one node is a sum that cancels, and no decay.


def check(case: Case) -> Judgement:
    if case.model.loss is None:
        return Judgement()
    case.require_outputs()
    backward = _Backward(case, case.model.loss)
    verdict = Judgement(checked=("the gradients",))
    return verdict + backward.underflow() + backward.cuts() + backward.sizes()


class _Backward:
    def __init__(self, case: Case, loss: str) -> None:
        self._case, self._graph = case, case.model.graph
        self._sizes = case.survey.gradients
        self._forward = [node for node in self._graph.nodes if not node.origin.gradient_of]
        self._backward = [node for node in self._graph.nodes if node.origin.gradient_of]
        self._loss = loss
        self._is_sum = loss not in self._graph.outputs  # The model gives no loss of its own.
        self._tracked = {self._loss}  # The values that autograd follows.
        for node in self._forward:
            self._tracked.update(node.inputs[at] for at in node.traits.differentiable)
        parameters = case.module_facts.parameters if case.module_facts else {}
        self._trainable = [
            name
            for name in self._graph.constants
            if parameters.get(name, name in self._tracked) and name in self._graph.consumers
        ]
        self._peaks = {
            name: self._sizes[f"{name}.grad"].peak
            for name in self._trainable
            if f"{name}.grad" in self._sizes
        }
        self._starved: set[str] = set()  # The weights that are accounted for.

    def _incoming(self, node: Node) -> float:
        return max((self._sizes[n].peak for n in node.inputs if n in self._sizes), default=0)

    def _way_to(self, weight: str) -> list[tuple[Node, str]]:
        """The backward nodes that make a weight's gradient, each with its result on that way."""
        needed = upstream(self._graph, [f"{weight}.grad"]) & self._sizes.keys()
        return [(node, name) for node in self._backward for name in node.outputs if name in needed]

    def _finding(self, headline: str, message: str, node: Node, cure: str) -> Finding:
        commands = [f"until @{node.index}", "print $out"]
        return self._case.finding("gradient", headline, message, node, cure, commands)

    def underflow(self) -> Judgement:
        """In float16 a gradient under 6e-8 is zero, and one near that keeps few digits."""
        for node in self._backward:
            for name in filter(self._sizes.__contains__, node.outputs):
                size = self._sizes[name]
                limit = 64 * float(ml_dtypes.finfo(size.dtype).smallest_subnormal)
                is_tiny = size.dtype in dtypes.NARROW_FLOATS and size.peak < limit
                is_tiny = is_tiny and 0 < self._incoming(node) < limit * _SUDDEN
                if is_tiny and (verdict := self._of_underflow(node, name, limit)):
                    return verdict
        return Judgement()

    def _of_underflow(self, node: Node, name: str, limit: float) -> Judgement | None:
        behind = downstream(self._case.model, [name])
        lost = [
            weight
            for weight, peak in self._peaks.items()
            if f"{weight}.grad" in behind and self._sizes[f"{weight}.grad"].zeros > 0.5
            if peak < limit and len(self._case.survey.shapes[weight]) > 1
        ]
        if not lost or not self._changes_loss(lost[0]):
            return None
        self._starved.update(weight for weight in self._peaks if f"{weight}.grad" in behind)
        size = self._sizes[name]
        message = (
            f"At {named(node)} the gradient is at most {size.peak:.1e}, too small for "
            f"{size.dtype.name}, so most of it is zero for {listed(lost)}"
        )
        cure = "scale the loss up, as torch.amp.GradScaler does, or train in bfloat16"
        return Judgement((self._finding("A gradient underflows", message, node, cure),))

    def cuts(self) -> Judgement:
        by_cut: dict[Node, list[str]] = {}
        for weight in self._trainable:
            if self._peaks.get(weight, 0) == 0 and weight not in self._starved:
                cut = self._zeroed_at(weight) if weight in self._peaks else self._cut_at(weight)
                if cut:
                    by_cut.setdefault(cut, []).append(weight)
        joined: dict[Node, list[str]] = {}
        for node in sorted(by_cut, key=lambda node: node.position):
            joined.setdefault(self._first_of_block(node, joined), []).extend(by_cut[node])
        groups, verdict = list(joined.items()), Judgement()
        for node, weights in groups[:_MOST_TRIED]:
            verdict += self._of_cut(node, weights)
        untried = [weight for _, weights in groups[_MOST_TRIED:] for weight in weights]
        gap = f"whether {listed(untried)}, which get no gradient, change the loss"
        return verdict + Judgement(not_checked=(gap,) * bool(untried))

    def _first_of_block(self, cut: Node, earlier: Iterable[Node]) -> Node:
        """Under no_grad each layer is a cut of its own, in a row with the first."""
        if not any(cut.inputs[at] in self._graph.constants for at in cut.traits.differentiable):
            return cut
        before = upstream(self._graph, cut.outputs)
        return next((first for first in earlier if first.outputs[0] in before), cut)

    def _cut_at(self, weight: str) -> Node | None:
        """The first node whose result autograd does not follow: on the way to the loss, if any."""
        behind = downstream(self._case.model, [weight])
        on_the_way = behind & upstream(self._graph, [self._loss])
        for node in self._forward:
            results = [name for name in node.outputs if name in (on_the_way or behind)]
            if results and self._tracked.isdisjoint(results):
                return node
        # A value may be cut off and then ask for a gradient anew, as in nn.Parameter(value).
        ends = (n for n in self._forward[::-1] if on_the_way.intersection(n.outputs))
        return next((node for node in ends if f"{node.outputs[0]}.grad" not in self._sizes), None)

    def _zeroed_at(self, weight: str) -> Node | None:
        way = self._way_to(weight)
        zeroing = (
            node for node, name in way if not self._sizes[name].peak and self._incoming(node)
        )
        return next(zeroing, None)

    def _change_of(self, weight: str) -> str:
        text = quoted(weight)
        return f"{text} = {text} * 1.5 + sin({text} * 50 + 1) / 10"

    def _changes_loss(self, weight: str) -> bool:
        case, outputs = self._case, self._case.require_outputs()
        judged = self._graph.producers[self._loss][0].inputs[0] if self._is_sum else self._loss
        # Python may carry a value to the loss, as after item(), where the graph shows no way.
        has_way = weight in upstream(self._graph, [self._loss])
        if not has_way:
            case.require_repeatable()
        variant = case.variant([self._change_of(weight)], records=not has_way)
        old, new = outputs[judged], dict(zip(outputs, case.outputs_of(variant)))[judged]
        return bool(old.any()) and apart(old, new) > _ROUNDING

    def _is_of_product(self, backward: Node) -> bool:
        return any(n.traits.product and n.op == backward.origin.gradient_of for n in self._forward)

    def _of_cut(self, node: Node, weights: Sequence[str]) -> Judgement:
        case, shapes = self._case, self._case.survey.shapes
        largest = max(weights, key=lambda name: math.prod(shapes.get(name, ())))
        is_felt = self._changes_loss(largest)
        if not is_felt and (not node.origin.gradient_of or self._is_of_product(node)):
            return Judgement()  # It is only logged, or meets a layer that starts at zero.
        case.explained.update(weights)
        subject = f"{listed(weights)} {'gets' if len(weights) == 1 else 'get'}"
        if op := node.origin.gradient_of:
            message = f"{subject} a gradient of zero, since that of {op} is zero everywhere"
            cure = f"use a smooth op in place of {op}, or keep its input where it has a slope"
        else:
            message = f"{subject} no gradient, since autograd stops at {named(node)}"
            cure = (
                "keep this value attached: no detach(), item(), .data, no_grad() or integer "
                "result; or, if it is not to learn, freeze it with requires_grad_(False)"
            )
        if not is_felt:
            return Judgement(notes=(self._finding("A layer is dead", message, node, cure),))
        message += f". Yet the loss changes with {largest}"
        commands = [f"until @{node.index}"]
        if largest in upstream(self._graph, [self._loss]):
            change = [f"set {self._change_of(largest)}", f"goto {quoted(self._loss)}", "diff $out"]
            commands = [*change, f"goto {quoted(node.outputs[0])}"]
        headline = "A weight changes the loss but cannot learn"
        return Judgement((case.finding("gradient", headline, message, node, cure, commands),))

    def sizes(self) -> Judgement:
        peaks = {name: peak for name, peak in self._peaks.items() if 0 < peak < math.inf}
        if not peaks or self._case.has_found("nonfinite"):
            return Judgement()
        if self._is_sum:
            gap = "the size of the gradients: the model gives no loss, and a sum stands in for it"
            return Judgement(not_checked=(gap,))
        largest = max(peaks, key=peaks.__getitem__)
        if peaks[largest] > _LARGE:
            return self._of_huge(largest, peaks[largest])
        shapes = self._case.survey.shapes
        for weight in peaks:
            is_layer = len(shapes[weight]) > 1 and weight not in self._starved
            if is_layer and peaks[weight] < _VANISHED * min(peaks[largest], 1):
                return self._of_vanishing(weight, largest)
        return Judgement()

    def _gains(self, weight: str) -> list[tuple[float, Node]]:
        """By what factor each node on the way changes the gradient's size."""
        way = self._way_to(weight)
        return [(self._sizes[name].peak / old, n) for n, name in way if (old := self._incoming(n))]

    def _of_huge(self, weight: str, peak: float) -> Judgement:
        gain, node = max(self._gains(weight), key=lambda pair: pair[0])
        message = (
            f"The gradient of {weight} reaches {peak:.1e}. "
            f"It grows most at {named(node)}, by a factor of {gain:.3g}"
        )
        cure = "keep that op's operands in range: a larger epsilon, normalised inputs and targets"
        cure += ", or smaller initial weights"
        finding = self._finding("A gradient is huge", message, node, cure)
        return Judgement((finding,)) if peak > _HUGE else Judgement(notes=(finding,))

    def _of_vanishing(self, weight: str, largest: str) -> Judgement:
        gain, node = min((pair for pair in self._gains(weight) if pair[0]), key=lambda p: p[0])
        message = (
            f"The gradient of {weight} is at most {self._peaks[weight]:.1e}, against "
            f"{self._peaks[largest]:.1e} for {largest}. It shrinks most at {named(node)}, "
            f"by a factor of {1 / gain:.3g}"
        )
        cure = (
            "use activations that do not saturate, residual connections, or a norm between layers"
        )
        finding = self._finding("A gradient vanishes", message, node, cure)
        return Judgement((finding,)) if gain * _SUDDEN > 1 else Judgement(notes=(finding,))
