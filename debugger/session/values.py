"""Reads, saves and changes values."""

import ast
from collections.abc import Sequence

import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.storage.tensor_files import write_tensors
from ...engine.values import Value, buffer_of, describe, read_only
from ..lookup.expressions.evaluation import evaluate_value, reference_in, references
from ..lookup.expressions.parsing import Expression
from ..lookup.names import unquoted
from ..lookup.scope import Pending, Scope
from ..results.common import Shown
from ..results.values import Difference, EditInfo, MemoryDump, Saved
from ..tensors.differences import difference
from ..values.editing import assign, describe_edit, undo
from .core import FilePath, SessionCore

_DUMPED_BYTES = 256


def shown(expression: Expression, scope: Scope) -> Shown:
    """Under the tensor's whole name, if the expression is only a name."""
    value, name = evaluate_value(expression, scope), expression.text
    reference = reference_in(expression, expression.tree)
    if reference and isinstance(value, np.ndarray) and value.ndim:
        is_positional = not reference.verbatim and scope.is_positional(reference.name)
        name = name if is_positional else scope.symbol(reference.name).name
    return Shown(name, read_only(value), "; ".join(dict.fromkeys(scope.notes)) or None)


class Values(SessionCore):
    def print(self, expression: str) -> Shown:
        """An expression's value with its summary. Any earlier tensor is recomputed as needed."""
        return shown(self._state.parse(expression), self._state.scope())

    def evaluate(self, expression: str) -> Value:
        """An expression's value alone, as a read-only array."""
        return self.print(expression).value

    def check(self, expression: str) -> bool:
        """What `assert` tests: whether every element of the value is true."""
        value = self.evaluate(expression)
        return bool(value.astype(bool).all() if isinstance(value, np.ndarray) else value)

    def sides(self, comparison: str) -> tuple[Shown, ...]:
        """The values that a comparison compares, less the plain numbers."""
        expression = self._state.parse(comparison)
        tree = expression.tree
        parts = [tree.left, *tree.comparators] if isinstance(tree, ast.Compare) else []
        sides = (expression.part(part) for part in parts)
        return tuple(shown(side, self._state.scope()) for side in sides if any(references(side)))

    def outputs(self) -> dict[str, Value]:
        """The model's outputs by name, once they are computed."""
        state = self._state
        scope = Scope(state.timeline, state.names, depth=0)
        names = state.model.graph.outputs
        return {name: read_only(scope.lookup(name, verbatim=True)) for name in names}

    def locals(self) -> tuple[Shown, ...]:
        """The live values of the selected frame, and the slots of the instructions done."""
        state, scope = self._state, self._state.scope()
        values = dict(state.now.frames[scope.depth].values)
        if state.timeline.instruction and not state.frames_up:
            for instruction in state.now.trace().instructions[: state.timeline.instruction]:
                values.update((str(each.source), each.value) for each in instruction.results)
        return tuple(Shown(name, read_only(value)) for name, value in values.items())

    def memory(self, expression: str) -> MemoryDump:
        array = self.evaluate(expression)
        if not isinstance(array, np.ndarray) or array.dtype == dtypes.STRING:
            raise GraphdbgError(f"{describe(array)} has no bytes to show")
        buffer = buffer_of(array)
        head = array.flat[: _DUMPED_BYTES // array.itemsize].tobytes().hex()
        return MemoryDump(
            *(array.dtype.name, array.shape, array.itemsize, array.nbytes, head),
            *(array.strides, array.flags.c_contiguous, buffer.nbytes),
            offset=array.ctypes.data - buffer.ctypes.data,
        )

    def save(self, file: FilePath, tensors: str | Sequence[str] = ()) -> Saved:
        """Writes tensors, by default the model's outputs, keyed by name."""
        path, scope = self._writable(file), self._state.scope()
        values = {} if tensors else self.outputs()
        for text in [tensors] if isinstance(tensors, str) else tensors:
            is_port = text.lower().startswith(("$in", "$out")) and text[1:].isalnum()
            is_name = unquoted(text) in self._state.names.graphs_by_name
            found = self.print(f"`{text}`" if is_name and text.isdecimal() else text)
            values[scope.symbol_of(text).name if is_port or is_name else found.name] = found.value
        write_tensors(path, values)
        return Saved(str(path), tuple(values))

    def set(self, assignment: str) -> EditInfo:
        """Makes an edit, such as `$out[0, 2] = 0`, that belongs to the present position."""
        return assign(self._state, assignment)

    def edits(self) -> tuple[EditInfo, ...]:
        return tuple(describe_edit(self._state, edit) for edit in self._state.now.edits)

    def undo(self, *ids: int) -> tuple[EditInfo, ...]:
        """Removes edits, by default the last, and recomputes the present without them."""
        return undo(self._state, ids)

    def diff(self, expression: str) -> Difference:
        """Compares a value with the one that the unedited run has at this position."""
        state = self._state
        parsed = state.parse(expression)
        new = shown(parsed, state.scope())
        if not state.now.edits_met:
            return difference(new, new)
        unedited = state.timeline.unedited()
        is_level = unedited.now.place == state.now.place
        try:
            if not is_level and "$" in parsed.text:
                raise Pending("it does not reach this position")
            depth = state.scope().depth if is_level else None
            old = shown(parsed, Scope(unedited, state.names, depth=depth))
        except GraphdbgError as error:
            old = Shown(new.name, note=f"in the unedited run, {error}", available=False)
        return difference(old, new)
