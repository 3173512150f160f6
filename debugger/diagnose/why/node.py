"""Follows an element or a size back through the instructions of one node."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ....engine import dtypes
from ....engine.execution.edits import Edit
from ....engine.execution.machine import Machine
from ....engine.tracing.tape import Instruction
from ....engine.tracing.tensor import Tensor
from ...tensors.nonfinite import census, holds, is_finite
from ..fixed import is_fixed
from .edits import named, responsible
from .elements import RULES as ELEMENT_RULES
from .parts import Cause, Part, Read, element, is_same, kind_of, same_array, size, spell
from .sizes import RULES as SIZE_RULES
from .trees import paths_behind

# These hand whole tensors on, and the last two are other people's code.
HANDING_ON = frozenset(
    {"sequence_construct", "sequence_at", "sequence_insert", "sequence_erase", "load", "store"}
)
FOREIGN = frozenset({"opaque", "extension"})

_OPEN_END = 10**9  # Exporters write "to the end" as a huge number.


# What a trail follows through arithmetic, beside NaN and Inf: sizes and indices, or zeros.
Pursuit: TypeAlias = Literal["count", "zero"] | None


class Hop(NamedTuple):
    """One instruction on the trail. `following` is the read that the trail goes on with."""

    instruction: int
    result: Read
    cause: Cause
    following: Read | None

    @property
    def creates(self) -> bool:
        kind = kind_of(self.result.number)
        return kind is not None and kind != kind_of(self.following and self.following.number)

    @property
    def absorbs(self) -> bool:
        is_finite = kind_of(self.result.number) is None
        return is_finite and self.following is not None and bool(kind_of(self.following.number))


class Inside:
    """The recorded instructions of the node that a machine stands before."""

    def __init__(self, machine: Machine) -> None:
        assert machine.node is not None
        self.node, self.trace, self._machine = machine.node, machine.trace(), machine
        self._makers = {
            result.source: at
            for at, instruction in enumerate(self.trace.instructions)
            for result in instruction.results
        }

    def input_name(self, tensor: Tensor) -> str | None:
        source = tensor.source or ""
        return self.node.inputs[int(source[3:])] if source.startswith("$in") else None

    def before_quantising(self, output: Read) -> Read | None:
        """The real number that an element of a quantised result was rounded from."""
        instructions, graph = self.trace.instructions, self.node.graph
        is_rounded = [ran.primitive.name for ran in instructions[-2:]] == ["clamp", "convert"]
        if not (is_rounded and output.part.index and graph.quantisation_of(self.node.outputs[0])):
            return None
        scaling = next(ran for ran in reversed(instructions) if ran.primitive.name == "divide")
        is_edited = self._machine.node_edits("slot")
        return None if is_edited else Read(scaling.operands[0], output.part)

    def hops(self, read: Read | None, pursuit: Pursuit = None) -> Iterator[Hop]:
        """Up to an input or a literal, or to where the trail ends.

        A finite element is followed only while it is moved, unless it is what is pursued.
        """
        while read is not None and (at := self._makers.get(read.tensor.source)) is not None:
            cause = self._cause(self.trace.instructions[at], read)
            following = self._choose(self.trace.instructions[at], read, cause, pursuit)
            yield Hop(at, read, cause, following)
            read = following

    def inputs_behind(self, reads: Sequence[Read]) -> list[Read]:
        """One part of each input that these were computed from."""
        found, seen, pending = [], set(), list(reads)[::-1]
        while pending:
            read = pending.pop()
            if (source := read.tensor.source) in seen:
                continue
            seen.add(source)
            if self.input_name(read.tensor):
                found.append(read)
            elif (at := self._makers.get(source)) is not None:
                pending += self._cause(self.trace.instructions[at], read).reads[::-1]
        return found

    def _cause(self, instruction: Instruction, read: Read) -> Cause:
        name, part = instruction.primitive.name, read.part
        if edit := self._edit_of(instruction, read):
            return Cause(text=f"an edit of {read.tensor.source} set it {named(edit)}")
        if name in FOREIGN:
            return self._foreign(instruction, read)
        if name in HANDING_ON:
            operands = instruction.operands
            parts = [same_array(part, read.tensor.value, operand.value) for operand in operands]
            return Cause(
                [Read(operand, found) for operand, found in zip(operands, parts) if found][:1]
            )
        if part.axis is None:
            with np.errstate(all="ignore"):
                return ELEMENT_RULES[name](instruction, part.index)
        cause = SIZE_RULES[name](instruction, part.axis, self.trace.reads)
        return cause or self._set_by_parameter(read)

    def _edit_of(self, instruction: Instruction, read: Read) -> Edit | None:
        edits = self._machine.node_edits("slot")
        edits = [edit for edit in edits if f"%{edit.key}" == read.tensor.source]
        if not edits:
            return None
        operands = [operand.value for operand in instruction.operands]
        with np.errstate(all="ignore"):
            unedited = instruction.primitive.kernel(*operands, **instruction.params)
        unedited = np.asarray(unedited) if isinstance(unedited, np.generic) else unedited
        return responsible(edits, unedited, read.part, read.number)

    def _foreign(self, instruction: Instruction, read: Read) -> Cause:
        runtime, part = instruction.params.get("runtime"), read.part
        if runtime and self.node.traits.has_trees and part.axis is None:
            return self._trees(instruction.operands[0], read)
        if runtime and self.node.traits.scales_features and part.axis is None:
            return self._scaling(instruction.operands[0], part)
        if runtime and self.node.traits.makes_maps and part.key is not None:
            x, keys = instruction.operands[0], max(self.node.attrs.values(), key=len)
            return Cause([element(x, (part.item, keys.index(part.key))[-x.ndim :])])
        if self.node.traits.spreads_nan and kind_of(read.number) == "nan":
            for operand in (x for x in instruction.operands if holds(x.value, "nan")):
                first = element(operand, census(operand.value, "nan")[1])
                op = instruction.params["op"]
                return Cause([first], f"{op} runs whole, so this follows its first NaN", True)
        what = f"{runtime} runs this node whole" if runtime else "this is a custom op"
        inputs = zip(self.node.inputs, self.trace.inputs) if kind_of(read.number) else ()
        name = next((name for name, value in inputs if not is_finite(value)), None)
        hint = f"; its input {name} is not finite either, so ask about that" if name else ""
        return Cause(text=f"{what}, so the trail ends here{hint}")

    def _trees(self, x: Tensor, read: Read) -> Cause:
        """The paths show the features' values, so only a computed feature is followed further."""
        text, closest = paths_behind(self.node, x.value, read.part.index, read.number)
        name, graph = self.node.inputs[0], self._machine.model.graph
        if closest is None or name in graph.inputs:
            return Cause(text=text)
        return Cause([element(x, closest)], f"{text}; the closest decision is followed")

    def _scaling(self, x: Tensor, part: Part) -> Cause:
        used, feature = element(x, part.index), part.index[min(1, x.ndim - 1)]
        lists = (self.node.attrs[name] for name in ("offset", "scale"))
        offset, scale = (spell(numbers[feature % len(numbers)]) for numbers in lists)
        return Cause([used], f"({spell(used.number)} - {offset}) x {scale}")

    def _set_by_parameter(self, read: Read) -> Cause:
        """The op worked the size out on the host, from numbers that it read or from sizes."""
        host = [tensor for tensor in self.trace.reads if isinstance(tensor.value, np.ndarray)]
        numbers = [element(x, at) for x in host if x.size <= 64 for at in np.ndindex(x.shape)]
        if equal := [found for found in numbers if found.number == read.number]:
            return Cause(equal)
        inputs = [Tensor(value, f"$in{at}") for at, value in enumerate(self.trace.inputs)]
        arrays = [operand for operand in inputs if isinstance(operand.value, np.ndarray)]
        sizes = [size(operand, axis) for operand in arrays for axis in range(operand.ndim)]
        if equal := [found for found in sizes if found.number == read.number > 1]:
            return Cause(equal)
        if numbers:
            return Cause(numbers, "worked out from its inputs")
        return Cause(text="set by the node's attributes")

    def _choose(
        self, instruction: Instruction, read: Read, cause: Cause, pursuit: Pursuit
    ) -> Read | None:
        reads, number = cause.reads, read.number
        if not reads:
            return None
        if read.part.axis is not None:
            return self._varying(reads)
        if not cause.text or self.node.traits.has_trees:
            return reads[0]
        if kind_of(number):
            same = [used for used in reads if is_same(used.number, number)]
            return next((used for used in (*same, *reads) if kind_of(used.number)), None)
        if pursuit == "zero" and number == 0:
            causes = [used for used in reads if kind_of(used.number)]
            causes = causes or [used for used in reads if used.number == 0]
            return self._varying(causes) if causes else None
        primitive = instruction.primitive
        is_simple = primitive.kind == "elementwise" or reads[0].tensor.dtype in dtypes.INTEGERS
        if pursuit != "count" or not is_simple:
            return None
        return (
            reads[0] if primitive.name in ("maximum", "minimum", "clamp") else self._varying(reads)
        )

    def _varying(self, reads: Sequence[Read]) -> Read:
        """The first that is no constant, if there is one."""
        if len(reads) == 1:
            return reads[0]
        return min(reads, key=lambda read: read.tensor.source in self._fixed)

    @cached_property
    def _fixed(self) -> set[str | None]:
        graphs = [frame.graph for frame in self._machine.frames]
        names = enumerate(self.node.inputs)
        fixed = {None, *(f"$in{at}" for at, name in names if is_fixed(name, graphs))}
        for ran in self.trace.instructions:
            if ran.primitive.name != "iota" and all(x.source in fixed for x in ran.operands):
                fixed.update(result.source for result in ran.results)
        return fixed

    def sliced(self, part: Part) -> Hop | None:
        """ONNX's Slice clamps its bounds on the host, where no instruction shows it."""
        output = self.trace.outputs[0] if self.node.traits.slices else None
        if output is None or part.axis is None:
            return None
        given = [Tensor(value, f"$in{at}") for at, value in enumerate(self.trace.inputs)]
        lists = dict(zip(("starts", "ends", "axes"), given[1:]))
        lists |= {name: Tensor(np.array(value)) for name, value in self.node.attrs.items()}
        axes = lists.get("axes", Tensor(None)).value
        axes = range(lists["ends"].size) if axes is None else axes.ravel().tolist()
        at = next((at for at, axis in enumerate(axes) if axis % output.ndim == part.axis), None)
        if at is None:
            return None
        start, end = (element(lists[key], [at] * lists[key].ndim) for key in ("starts", "ends"))
        whole, result = size(given[0], part.axis), Read(output, part)
        is_open = abs(end.number) >= _OPEN_END
        bounds = f"{start.number}:{'' if is_open else end.number}"
        if not is_open and end.number > whole.number:
            text = f"the slice {bounds} is clamped, as the axis has only {whole.number}"
            return Hop(0, result, Cause([whole, end], text), None)
        counts_back = start.number < 0 and -start.number <= whole.number
        reads = [start] if counts_back else [whole] if is_open or end.number < 0 else [end, start]
        return Hop(
            0, result, Cause(reads, f"the slice {bounds} of {whole.number}"), self._varying(reads)
        )
