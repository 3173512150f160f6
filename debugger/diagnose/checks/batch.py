"""`batch`: a row's result must not depend on the other rows, or on its place among them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.values import is_numeric
from ...lookup.names import quoted
from ...results.judgement import Judgement
from .evidence.blocks import Axis
from .evidence.case import CannotCheck, Case, Variant
from .evidence.flow import downstream
from .evidence.leaks import Experiment, Leak, last_tensor
from .evidence.reporting import report
from .evidence.roles import Batch, arrays_of, find_batch, part, varied

_OTHER_ROWS, _PLACE = "the other rows", "its place in the batch"
_MOST_SHARED = 3


class _Trial(NamedTuple):
    cause: str
    change: str  # What is done to the row.
    variant: Variant
    axis: Axis


def check(case: Case) -> Judgement:
    case.require_repeatable()
    batch = find_batch(case)
    value = case.inputs[batch.main]
    is_last_axis = value.ndim == 1 + batch.axes[batch.main]
    if is_last_axis and value.dtype in dtypes.FLOATS and not batch.is_declared:
        raise CannotCheck(f"no axis of {batch.main} is clearly a batch")
    results = _outputs_with_rows(case, batch)
    if not results and not batch.is_declared and _may_be_time_major(case, batch):
        turned = find_batch(case, axis=1)
        if found := _outputs_with_rows(case, turned):
            batch, results = turned, found
    results = results or last_tensor(case, batch.main, lambda shape: _has_rows(shape, batch))
    if not results:
        raise CannotCheck(f"no output has a row for each row of {batch.main}")
    verdict, leak = _first_leak(case, batch, results)
    if leak is None:
        return verdict
    # An input may have as many elements as there are rows, and yet be shared by all of them.
    sides = [name for name in batch.axes if name != batch.main]
    if sides and len(leak[0].variant.changed) > 1 and not batch.is_declared and not case.is_random:
        for shared in dict.fromkeys([(*sides,), *((name,) for name in sides[:_MOST_SHARED])]):
            axes = {name: axis for name, axis in batch.axes.items() if name not in shared}
            with suppress(GraphdbgError, CannotCheck):
                if _first_leak(case, replace(batch, axes=axes), results)[1] is None:
                    return verdict
    return _judge(case, batch, *leak)


def _first_leak(
    case: Case, batch: Batch, results: list[str]
) -> tuple[Judgement, tuple[_Trial, Leak] | None]:
    """With the verdict that holds if there is none."""
    checked = Judgement(checked=("mixing of the batch's rows",))
    for trial in _trials(case, batch):
        try:
            leak = Experiment(case, trial.variant, [trial.axis], batch.rows).leak(results)
        except (GraphdbgError, CannotCheck):
            if trial.axis.sizes[1] != 1:
                raise
            alone = "a batch of one row: the model then fails, or gives other shapes"
            return checked + Judgement(not_checked=(alone,)), None
        if leak:
            return checked, (trial, leak)
    return checked, None


def _has_rows(shape: tuple[int, ...], batch: Batch) -> bool:
    return len(shape) > 1 and shape[0] == batch.rows


def _outputs_with_rows(case: Case, batch: Batch) -> list[str]:
    """First, second as in [layers, rows, features], or merged with the tokens."""
    sizes = batch.rows, int(np.prod(case.inputs[batch.main].shape[:2]))
    shapes = {name: getattr(x, "shape", ()) for name, x in case.require_outputs().items()}
    return [
        name
        for name, shape in sorted(shapes.items(), key=lambda item: len(item[1]) < 2)
        if (shape and shape[0] in sizes) or (len(shape) > 2 and shape[1] == batch.rows)
    ]


def _may_be_time_major(case: Case, batch: Batch) -> bool:
    value = case.inputs[batch.main]
    return batch.axes[batch.main] == 0 and value.ndim == (2 if value.dtype.kind in "iu" else 3)


def _others_changed(case: Case, batch: Batch) -> _Trial:
    """It keeps the last row, since a recurrence along the batch leaves the first alone."""
    others, last = part(batch.main, {batch.axes[batch.main]: ":-1"}), batch.rows - 1
    variant = case.variant([f"{others} = {varied(others, case.inputs[batch.main])}"])
    change = f"When only the other rows of {batch.main} are changed, row {last}"
    return _Trial(_OTHER_ROWS, change, variant, Axis.keeping("rows", batch.rows, [last]))


def _trials(case: Case, batch: Batch) -> Iterator[_Trial]:
    rows, axes = batch.rows, batch.axes
    may_resize = all(case.may_resize(name, axis) for name, axis in axes.items())
    if rows < 2:
        if not rows or not may_resize:
            raise CannotCheck(f"{batch.main} takes no second row")
        if case.is_random:
            raise CannotCheck(f"the model is random, and {batch.main} has one row; give two")
        variant = case.variant(_among_others(case, batch, name) for name in axes)
        axis = Axis("rows", (1, 3), (np.array([0]), np.array([1])))
        yield _Trial(_OTHER_ROWS, "Between two other rows, the row", variant, axis)
        return
    yield _others_changed(case, batch)
    copies = case.variant(
        f"{part(name, {axis: '1:'})} = {part(name, {axis: ':1'})}" for name, axis in axes.items()
    )
    change = "When the other rows are made copies of it, row 0"
    yield _Trial(_OTHER_ROWS, change, copies, Axis.keeping("rows", rows, [0]))
    if case.is_random:  # Each place has its own random numbers.
        return
    moved = Axis("rows", (rows, rows), (np.array([0]), np.array([rows - 1])))
    yield _Trial(_PLACE, f"Copied to row {rows - 1}, row 0", copies, moved)
    if may_resize:
        alone = case.variant(f"{quoted(name)} = {part(name, {axes[name]: ':1'})}" for name in axes)
        axis = Axis("rows", (rows, 1), (np.array([0]), np.array([0])))
        yield _Trial("the size of the batch", "Run alone, row 0", alone, axis)


def _among_others(case: Case, batch: Batch, name: str) -> str:
    value, text = case.inputs[name], quoted(name)
    before = varied(text, value) if name == batch.main else text
    after = f"{text} * 2" if name == batch.main and value.dtype in dtypes.FLOATS else before
    return f"{text} = concatenate([{before}, {text}, {after}], axis={batch.axes[name]})"


def _judge(case: Case, batch: Batch, trial: _Trial, leak: Leak) -> Judgement:
    node = leak.node
    message = f"{trial.change} of {leak.result} changes {leak.amount}. {leak.way_in}"
    if trial.cause == _PLACE:
        cure = "index by the position in the row here, not by the row: check the order of the axes"
    elif trial.cause != _OTHER_ROWS:
        cure = "do not use the number of rows here: check which axis the size is taken from"
    elif node and node.traits.moves:
        cure = "keep the rows on their own axis: to swap axes use permute or transpose, not a view"
    else:
        cure = (
            "make it work along another axis than the batch's: check its `dim`, "
            "or set batch_first=True on a recurrent or attention layer"
        )
    headline = f"A row's result depends on {trial.cause}"
    finding = case.finding("batch", headline, message, node, cure, leak.commands)
    return report(case, leak, finding, _doubt(case, batch, leak))


def _doubt(case: Case, batch: Batch, leak: Leak) -> str:
    """Why the rows may meet on purpose, or may be no batch at all."""
    entry, shape = leak.entry, case.survey.shapes.get(leak.result, ())
    is_inner = leak.result not in case.model.graph.outputs
    square = (batch.rows,) * 2
    reads_square = entry and any(np.shape(x)[:2] == square for x in entry.operands if is_numeric(x))
    if entry and entry.is_pairwise and reads_square and shape[:2] in (square, square[:1]):
        return "That may be meant: each row is scored against every other, as in a contrastive loss"
    if is_inner and not (entry and (entry.node.traits.takes_mask or entry.node.traits.recurrent)):
        return "That may be meant: no output has a row for each sample, as with a loss"
    if reads_square and len(shape) == 1:
        return "The result may have an element for each column, as there are as many as rows"
    if batch.is_declared:
        return ""
    value, unsure = case.inputs[batch.main], f"The first axis of {batch.main} may not be a batch"
    if value.ndim == 1:
        return f"{unsure}: it is the only one"
    for name, other in arrays_of(case).items():
        is_square = other.shape == square and value.ndim == 2
        is_edges = other.dtype in dtypes.INTEGERS and other.ndim == 2 and name not in batch.axes
        if name != batch.main and (is_square or is_edges):
            return f"{unsure}: {name} may link its rows, as in a graph"
    if entry and entry.node.traits.product and len(entry.operands) > 1:
        first, second = entry.operands[:2]
        if entry.node.traits.product == "conv" and first.ndim < second.ndim:
            return f"{unsure}: a convolution takes it as the channels"
        if entry.node.inputs[0] not in downstream(case.model, case.inputs):
            return f"{unsure}: a weight has a column for each row"
    if _may_be_time_major(case, batch) and value.shape[0] > value.shape[1]:
        turned = find_batch(case, axis=1)
        if (results := _outputs_with_rows(case, turned)) and turned.rows > 1:
            other = _others_changed(case, turned)
            if not Experiment(case, other.variant, [other.axis], turned.rows).leak(results):
                return f"{unsure}: it may be [time, batch, ...], and axis 1 is kept apart"
        elif results:
            return f"{unsure}: it may be [time, batch, ...]"
    return ""
