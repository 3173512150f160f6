"""Reads values: to show, to save, or to compare with the unedited run."""

import ast
from collections.abc import Sequence

import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.storage.tensor_files import SAVED_TENSORS, save_tensors
from ...engine.values import Value, buffer_of, describe, read_only
from ..lookup.expressions.evaluation import (
    callee,
    evaluate_value,
    reference_in,
    references,
    variable_in,
)
from ..lookup.expressions.parsing import Expression
from ..lookup.names import Pending, is_string, unquoted
from ..lookup.scope import Scope
from ..lookup.showing import shown_variables
from ..results.common import Shown
from ..results.values import Difference, MemoryDump, Saved
from ..run import Run
from ..target import FilePath
from ..tensors.candidates import candidates
from ..tensors.differences import difference

_DUMPED_BYTES = 256
_MOST_CANDIDATES = 20


def shown(expression: Expression, scope: Scope) -> Shown:
    """Under the tensor's whole name, if the expression is only a name."""
    value, name = evaluate_value(expression, scope), expression.text
    reference = reference_in(expression, expression.tree)
    is_tensor, how = isinstance(value, np.ndarray) and value.ndim, None
    if reference and is_tensor and not variable_in(expression, expression.tree, scope):
        is_positional = not reference.verbatim and scope.is_positional(reference.name)
        name = name if is_positional else scope.symbol(reference.name).name
        if how := scope.quantisation(reference.name, verbatim=reference.verbatim):
            scope.notes.append(f"quantised with {how}; codes() gives what is stored")
    if note := _candidates(expression, value, scope):
        scope.notes.append(note)
    notes, scope.notes = dict.fromkeys(scope.notes), []
    return Shown(
        name,
        read_only(value),
        "; ".join(notes) or None,
        quantised=how and how.zero_point.dtype.name,
    )


def _candidates(expression: Expression, ids: Value, scope: Scope) -> str | None:
    """If the expression is `topk` of logits: the tokens that it found, with their probabilities."""
    name, operands = callee(expression.tree) if isinstance(expression.tree, ast.Call) else ("", [])
    if name != "topk" or not operands or not ids.size:
        return None
    logits = np.atleast_1d(evaluate_value(expression.part(operands[0]), scope))
    companions, last = scope.names.companions, (-1,) * (logits.ndim - 1)
    # A model's table may be padded, or lack the tokens that were added later.
    if not 0.9 * companions.vocabulary_size <= logits.shape[-1] <= 1.1 * companions.vocabulary_size:
        return None
    found = candidates(logits[last], ids[last][:_MOST_CANDIDATES], companions)
    return "last row: " * (ids.size > ids.shape[-1]) + ", ".join(map(str, found))


def sides(comparison: Expression, scope: Scope) -> tuple[Shown, ...]:
    tree = comparison.tree
    parts = map(
        comparison.part, [tree.left, *tree.comparators] if isinstance(tree, ast.Compare) else []
    )
    return tuple(shown(part, scope) for part in parts if any(references(part)))


def outputs(run: Run) -> dict[str, Value]:
    scope, names = Scope(run.timeline, run.target.names, depth=0), run.now.model.graph.outputs
    return {name: read_only(scope.lookup(name, verbatim=True)) for name in names}


def live_values(scope: Scope, *, tensors: bool = False) -> tuple[Shown, ...]:
    """In a recorded call its variables, unless the graph's `tensors` are asked for."""
    is_python = not tensors and scope.line is not None and bool(scope.line.call.names)
    frame = scope.machine.frames[scope.depth]
    values = {} if is_python else dict(frame.values)
    done = scope.timeline.instruction
    if done and not scope.frames_up:
        for instruction in scope.machine.trace().instructions[:done]:
            values.update((str(slot.source), slot.value) for slot in instruction.results)
    variables = shown_variables(scope) if is_python else []
    return (
        *variables,
        *(Shown.from_held(frame.graph, name, value) for name, value in values.items()),
    )


def memory_dump(array: Value) -> MemoryDump:
    if not isinstance(array, np.ndarray) or array.dtype == dtypes.STRING:
        raise GraphdbgError(f"{describe(array)} has no bytes to show")
    buffer = buffer_of(array)
    return MemoryDump(
        dtype=array.dtype.name,
        shape=array.shape,
        itemsize=array.itemsize,
        nbytes=array.nbytes,
        hex=array.flat[: _DUMPED_BYTES // array.itemsize].tobytes().hex(),
        strides=array.strides,
        contiguous=array.flags.c_contiguous,
        buffer_bytes=buffer.nbytes,
        offset=array.ctypes.data - buffer.ctypes.data,
    )


def save(run: Run, scope: Scope, file: FilePath, tensors: Sequence[str]) -> Saved:
    output, values = run.output(file, SAVED_TENSORS), {} if tensors else outputs(run)
    for given in map(scope.names.meant, tensors):
        text = unquoted(given) if is_string(given) else given  # Quotes hold words together.
        is_port = text.lower().startswith(("$in", "$out")) and text[1:].isalnum()
        is_name = unquoted(text) in scope.names.graphs_by_name
        found = shown(
            run.target.parse(f"`{text}`" if is_name and text.isdecimal() else text), scope
        )
        is_variable = text in scope.names.functions_by_variable
        values[
            scope.symbol_of(text).name if is_port or (is_name and not is_variable) else found.name
        ] = found.value
    save_tensors(output, values)
    return Saved(str(output.path), tuple(values))


def diff(run: Run, scope: Scope, expression: Expression) -> Difference:
    new = shown(expression, scope)
    if not run.now.edits_met:
        return difference(new, new)
    unedited = scope.unedited()
    try:
        if unedited.machine.place != run.now.place and "$" in expression.text:
            raise Pending("it does not reach this position")
        old = shown(expression, unedited)
    except GraphdbgError as error:
        old = Shown(new.name, note=f"in the unedited run, {error}", available=False)
    return difference(old, new)
