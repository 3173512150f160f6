"""`padding`: a row's result must be the same as without its padding."""

import numpy as np

from ....engine.errors import GraphdbgError
from ....engine.ir.graph import Node
from ....engine.values import Array, is_numeric
from ...lookup.names import listed, quoted
from ...results.judgement import Judgement
from .evidence.blocks import Axis
from .evidence.case import CannotCheck, Case
from .evidence.flow import downstream
from .evidence.leaks import Entry, Experiment, Leak
from .evidence.reporting import report
from .evidence.roles import Padding, find_batch, find_paddings, is_content, part, varied

_RESAMPLING = ("conv", "conv_transpose")


def check(case: Case) -> Judgement:
    paddings = find_paddings(case)
    masks = {name for name in case.inputs if "mask" in name.lower()}
    unclear = sorted(masks - {padding.marker for padding in paddings})
    gap = f"the effect of padding: {listed(unclear)} marks neither end of another input as such"
    verdict = Judgement(not_checked=(gap,) * bool(unclear))
    for padding in paddings:
        if (padding.real.all(axis=1) | ~padding.real.any(axis=1)).all():
            gap = f"the effect of padding: {padding.marker} has none; give rows of unequal length"
            verdict += Judgement(not_checked=(gap,))
        else:
            case.require_repeatable()
            verdict += _PaddedRow(case, padding).judge()
    return verdict


class _PaddedRow:
    """The row with the most padding."""

    def __init__(self, case: Case, padding: Padding) -> None:
        self._case, self._padding = case, padding
        lengths = padding.real.sum(axis=1)
        self._row = int(np.where(lengths, lengths, np.inf).argmin())
        self._real = np.flatnonzero(padding.real[self._row])
        self._rows, self._tokens = padding.real.shape
        self._side = "left" if padding.is_on_the_left else "right"
        self._contents = [name for name in padding.axes if is_content(name, case.inputs[name])]
        self._contents = [n for n in self._contents if n != padding.marker] or self._contents

    def judge(self) -> Judgement:
        """Cutting the padding off is the proof. Changing it gives the clearer evidence."""
        marker = self._padding.marker
        checked = Judgement(checked=(f"padding on the {self._side}, by {marker}",))
        by_length, obstacle = None, None
        try:
            by_length = self._cut_off()
        except CannotCheck as reason:
            obstacle = str(reason)
        except GraphdbgError:
            obstacle = "the model does not run on a shorter row"
        if not (obstacle or by_length) and self._all_outputs_have_rows():
            return checked
        if marker in self._contents:  # Other ids would be no padding.
            if obstacle:
                raise CannotCheck(f"{marker} ends in zeros, but {obstacle}")
        elif by_content := self._changed():
            return self._of_content(by_content, is_proven=bool(by_length))
        if by_length:
            return self._of_length(by_length)
        unseen = f"the effect of the padding's length: {obstacle}"
        return checked + Judgement(not_checked=(unseen,) * bool(obstacle))

    def _all_outputs_have_rows(self) -> bool:
        return all(np.ndim(value) for value in self._case.require_outputs().values())

    def _cut_off(self) -> Leak | None:
        case, row, real = self._case, self._row, self._real
        if case.is_random or case.has_found("batch") or case.learning_norms:
            raise CannotCheck("a row alone differs anyway, by chance or by the batch")
        batch = find_batch(case, self._padding.axes[self._contents[0]][0])
        places = {name: {axis: f"{row}:{row + 1}"} for name, axis in batch.axes.items()}
        for name, (rows, tokens) in self._padding.axes.items():
            places[name] = {rows: f"{row}:{row + 1}", tokens: f"{real[0]}:{real[-1] + 1}"}
        for name, axes in places.items():
            if not all(
                case.may_resize(name, at) or case.inputs[name].shape[at] == 1 for at in axes
            ):
                raise CannotCheck("the sizes are fixed")
        variant = case.variant(f"{quoted(name)} = {part(name, places[name])}" for name in places)
        axes = [
            Axis("rows", (self._rows, 1), (np.array([row]), np.array([0]))),
            Axis("tokens", (self._tokens, len(real)), (real, np.arange(len(real)))),
        ]
        results = [name for name, value in case.require_outputs().items() if np.ndim(value)]
        return Experiment(case, variant, axes, self._rows).leak(results)

    def _changed(self) -> Leak | None:
        case, real, assignments = self._case, self._real, []
        for name in self._contents:
            rows, tokens = self._padding.axes[name]
            padded = f":{real[0]}" if real[0] else f"{real[-1] + 1}:"
            text = part(name, {rows: self._row, tokens: padded})
            assignments.append(f"{text} = {varied(text, case.inputs[name])}")
        axes = [Axis.keeping("tokens", self._tokens, real)]
        experiment = Experiment(case, case.variant(assignments), axes, self._rows)
        return experiment.leak(list(case.require_outputs()), self._far_from_padding)

    def _far_from_padding(self, output: Array) -> Array:
        """After a convolution, an output may have other frames than the input has tokens."""
        has_frames = any(node.traits.product in _RESAMPLING for node in self._case.survey.ran)
        if not has_frames or self._tokens in output.shape[1:] or output.shape[:1] != (self._rows,):
            return output
        ends = [max(size // 4, 1) for size in output.shape[1:]]
        return output[:, *(slice(-n, None) if self._real[0] else slice(n) for n in ends)]

    def _of_content(self, leak: Leak, is_proven: bool) -> Judgement:
        marker, node = self._padding.marker, leak.node
        message = (
            f"When only the positions that {marker} marks as padding are changed, on the "
            f"{self._side} of row {self._row}, {leak.result} changes {leak.amount}. {leak.way_in}"
        )
        if node and node.traits.moves:
            cure = f"take the position from {marker}, or pad on the other side"
            cure += "; to swap axes use permute or transpose, not a view"
        else:
            cure = self._mask_at_fault(node) or f"leave the padded positions out here, by {marker}"
        is_safe = not is_proven and leak.entry is not None and _adds_only_zeros(leak.entry)
        doubt = "It does no harm while the padding gives zeros there, as it does now" * is_safe
        return self._report(leak, message, cure, doubt)

    def _of_length(self, leak: Leak) -> Judgement:
        case, marker, count = self._case, self._padding.marker, self._tokens - len(self._real)
        message = (
            f"Without the {count} positions of padding that {marker} has on the {self._side} of "
            f"row {self._row}, {leak.result} changes {leak.amount}. {leak.way_in}"
        )
        cure = f"count only the real positions here, by {marker}, and not the padded length"
        if self._side == "left":
            cure = "pad on the right, or number the positions from the first real token"
        cure = self._mask_at_fault(leak.node) or cure
        doubt = ""
        if marker in self._contents:
            cure = f"give the model a mask, such as {marker} != 0, and apply it here"
            readers = case.model.graph.consumers.get(marker, ())
            if not any(reader.attrs.get("padding_idx") == 0 for reader in readers):
                doubt = "No mask is given, so the zeros may be tokens, or padding as in training"
        return self._report(leak, message, cure, doubt)

    def _mask_at_fault(self, node: Node | None) -> str | None:
        marker = self._padding.marker
        masked = downstream(self._case.model, [marker])
        if node is None or not node.traits.takes_mask or masked.isdisjoint(node.inputs):
            return None
        return (
            f"{marker} gets here but does not hide the padding: check its sense, its axis, "
            "and that a hidden score is far below the others"
        )

    def _report(self, leak: Leak, message: str, cure: str, doubt: str) -> Judgement:
        if (marker := self._padding.marker) not in self._case.used:
            message += f", and {marker} is never read"
            self._case.explained.add(marker)
        headline = "A row's result depends on its padding"
        finding = self._case.finding("padding", headline, message, leak.node, cure, leak.commands)
        return report(self._case, leak, finding, doubt)


def _adds_only_zeros(entry: Entry) -> bool:
    traits = entry.node.traits
    return bool(traits.sums or traits.product) and all(
        first.shape == second.shape and not first[first != second].any()
        for first, second in zip(entry.operands, entry.other_operands)
        if is_numeric(first)
    )
