"""What a node computes, as a pure function from torch tensors to torch tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeAlias

import torch
from torch._ops import OpOverload

from .arrays import as_tensor, may_overlap
from .packing import Packing, packing_of

Tensors: TypeAlias = Sequence[Any]  # Each a tensor, or None where an op gives none.

_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands in a call's arguments for the node's input at `position`."""

    position: int
    is_number: bool = False  # The op takes it as a Python number, such as a size.
    packing: Packing | None = None


def mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    """Applies a function to an argument, or to each item of its lists."""
    if isinstance(argument, list | tuple):
        return [mapped(function, item) for item in argument]
    return function(argument)


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def by_name(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_formals(op), args)) | kwargs


@cache
def _formals(op: OpOverload) -> list[str]:
    return [formal.name for formal in op._schema.arguments]


@cache
def _defaults(function: Any) -> dict[str, Any]:
    """The arguments that a call may leave out, unless they are None or stand for an enum."""
    formals = function._schema.arguments if isinstance(function, OpOverload) else ()
    return {
        formal.name: formal.default_value
        for formal in formals
        if formal.default_value is not None and str(formal.real_type) == str(formal.type)
    }


class Computation:
    """Runs on PyTorch's kernels, and changes none of its inputs."""

    def run(self, inputs: Tensors) -> Tensors:
        raise NotImplementedError

    @property
    def attributes(self) -> dict[str, Any]:
        return {}

    @property
    def draws_anew(self) -> bool:
        """Whether it takes random numbers from torch's generator as it finds it."""
        return False


@dataclass(eq=False)
class Call(Computation):
    """One call of an ATen op, or of one of Python's operators on sizes.

    It gives the op's results, then the arguments that the op writes to without returning them,
    then the `saved` tensors.
    """

    function: Any
    arguments: dict[str, Any]
    autocast: torch.dtype | None = None
    cast_to: torch.dtype | None = None  # What a GPU's autocast made of its floating-point inputs.
    generator_state: torch.Tensor | None = None  # What the recorded run drew from.
    storage_offset: int = 0  # Of its first input in the program, which `as_strided` counts in.
    has_failed: bool = False  # In the recorded run.
    # The inputs that needed a gradient, and which of the tensors that autograd then saved inside
    # the op are read by the backward pass.
    differentiable: tuple[int, ...] = ()
    saved: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.function.__name__.partition(".")[0]

    @cached_property
    def written(self) -> dict[str, int | None]:
        """The arguments that the op writes to, each with the result that it is returned as."""
        # The schemas of the batch norms do not tell that they update their statistics.
        learns = self.arguments.get("training") or self.arguments.get("use_input_stats")
        if not isinstance(self.function, OpOverload) or not (
            learns or self.function._schema.is_mutable
        ):
            return {}
        schema, written = self.function._schema, {}
        returned = [result.alias_info and result.alias_info.before_set for result in schema.returns]
        for formal in schema.arguments:
            if self.arguments.get(formal.name) is None:
                continue
            if formal.alias_info and formal.alias_info.is_write:
                aliases = formal.alias_info.before_set
                written[formal.name] = returned.index(aliases) if aliases in returned else None
            elif learns and formal.name in _STATISTICS:
                written[formal.name] = None
        return written

    def writes(self, result_count: int) -> dict[int, int]:
        """For each output that is the new value of an input, that input's position."""
        found, appended = {}, result_count
        for name, result in self.written.items() if not self.changes_layout else ():
            for operand in leaves(self.arguments[name]):
                found[appended if result is None else result] = operand.position
                appended += result is None
        return found

    @property
    def changes_layout(self) -> bool:
        """As `unsqueeze_` does, which is in place but changes no element."""
        return torch.Tag.inplace_view in getattr(self.function, "tags", ())

    @property
    def is_random(self) -> bool:
        if torch.Tag.nondeterministic_seeded not in getattr(self.function, "tags", ()):
            return False
        given = _defaults(self.function) | self.arguments
        is_off = given.get("train") is False or given.get("training") is False
        return not is_off and given.get("dropout_p", given.get("dropout")) != 0

    @property
    def draws_anew(self) -> bool:
        return self.generator_state is None and self.is_random

    @property
    def attributes(self) -> dict[str, Any]:
        def shown(value: Any) -> Any:
            if isinstance(value, Operand):
                return f"$in{value.position}"
            is_plain = value is None or isinstance(value, bool | int | float | str)
            return value if is_plain else str(value).removeprefix("torch.")

        defaults = {k: v for k, v in _defaults(self.function).items() if k not in self.arguments}
        return {
            name: mapped(shown, value)
            for name, value in (self.arguments | defaults).items()
            if not all(isinstance(leaf, Operand) for leaf in leaves(value)) or value == []
        }

    def filled(self, inputs: Sequence[Any]) -> dict[str, Any]:
        def fill(value: Any) -> Any:
            if not isinstance(value, Operand):
                return value
            given = inputs[value.position]
            if not isinstance(given, torch.Tensor):
                return given
            if value.is_number:
                return given.item()
            if self.cast_to and given.is_floating_point():
                return given.to(self.cast_to)
            return value.packing.packed(given) if value.packing else given

        return {name: mapped(fill, value) for name, value in self.arguments.items()}

    def invoke(self, arguments: dict[str, Any]) -> Any:
        """The call as the program makes it, which may write to its arguments."""
        if not isinstance(self.function, OpOverload):
            return self.function(*arguments.values())
        if self.autocast is None:
            return self.function(**arguments)
        with torch.autocast("cpu", self.autocast):
            return self.function(**arguments)

    def run(self, inputs: Tensors) -> Tensors:
        if not self.saved and self.generator_state is None:
            return self._run(inputs)
        kept: list[torch.Tensor] = []
        with ExitStack() as stack:
            if self.generator_state is not None:
                stack.callback(torch.set_rng_state, torch.get_rng_state())
                torch.set_rng_state(self.generator_state)
            if self.saved:
                inputs = [
                    tensor.detach().requires_grad_() if at in self.differentiable else tensor
                    for at, tensor in enumerate(inputs)
                ]
                stack.enter_context(torch.enable_grad())
                if self.name == "lstm" and not torch.are_deterministic_algorithms_enabled():
                    # It saves a workspace, parts of which it would leave as it found them.
                    stack.callback(torch._C._set_deterministic_algorithms, False)
                    torch._C._set_deterministic_algorithms(True)
                hooks = torch.autograd.graph.saved_tensors_hooks
                stack.enter_context(
                    hooks(lambda tensor: kept.append(tensor.detach()), torch.as_tensor)
                )
            results = self._run(inputs)
        return [*results, *(kept[at] for at in self.saved)]

    def _run(self, inputs: Tensors) -> Tensors:
        arguments = self.filled(inputs)
        for name in self.written:
            arguments[name] = mapped(torch.clone, arguments[name])
        if self.name == "as_strided" and arguments.get("storage_offset") is not None:
            arguments["storage_offset"] += arguments["self"].storage_offset() - self.storage_offset
        if self.function is torch.ops.aten.view.default and not self.has_failed:
            # An edit, or a copy made for an in-place op, may have another layout than the original.
            returned = arguments["self"].reshape(arguments["size"])
        else:
            returned = self.invoke(arguments)
        if "empty" in self.name.split("_") and isinstance(returned, torch.Tensor):
            returned.zero_()  # Whatever the memory held would differ from run to run.
        unreturned = [arguments[name] for name, result in self.written.items() if result is None]
        results = [] if returned is None else [returned]
        return [as_tensor(result) for result in leaves([*results, *unreturned])]


def abstracted(op: OpOverload, arguments: dict[str, Any], tensors: list[torch.Tensor]) -> Call:
    """The call that is about to be made. Appends the arguments that are tensors to `tensors`."""
    generator = torch.default_generator

    def stand_in(value: Any) -> Any:
        nonlocal generator
        if isinstance(value, torch.Generator):
            generator = value
            return None
        if not isinstance(value, torch.Tensor):
            return value
        tensors.append(value)
        return Operand(len(tensors) - 1, packing=packing_of(value))

    call = Call(op, {name: mapped(stand_in, value) for name, value in arguments.items()})
    call.differentiable = tuple(at for at, tensor in enumerate(tensors) if tensor.requires_grad)
    if call.name == "as_strided":
        call.storage_offset = int(tensors[0].storage_offset())
        if call.arguments.get("storage_offset") is None:
            call.arguments["storage_offset"] = call.storage_offset
    if call.is_random:
        call.generator_state = generator.get_state()
    return call


@dataclass(eq=False)
class WriteBack(Computation):
    """A tensor after one of its views was written to.

    It takes the view's new value, and then the inputs of the call that made the view.
    """

    view: Call
    base: int  # The viewed tensor's position among that call's inputs.
    output: int

    def run(self, inputs: Tensors) -> Tensors:
        part, *operands = inputs
        base = operands[self.base]
        if part.dtype != base.dtype:
            operands[self.base] = result = base.clone()
            self.view._run(operands)[self.output].copy_(part)
            return [result]
        # The same view of the elements' numbers tells where each belongs, whatever the layout.
        numbers = torch.arange(base.numel()).reshape(base.shape)
        operands[self.base] = torch.empty_like(base, dtype=torch.int64).copy_(numbers)
        places, part = self.view._run(operands)[self.output], part.reshape(-1)
        is_overlapping, places = may_overlap(places), places.reshape(-1)
        result = base.flatten().clone()
        if is_overlapping:  # Of the copies of one element, the one that was written to counts.
            old = result[places]
            is_new = (part != old) & ((part == part) | (old == old))
            places, part = places[is_new], part[is_new]
        result = result.index_put_((places,), part).reshape(base.shape)
        return [result if base.is_contiguous() else torch.empty_like(base).copy_(result)]


@dataclass(eq=False)
class Written(Computation):
    """A tensor after NumPy, or other code that PyTorch does not see, has written to it."""

    values: torch.Tensor

    def run(self, inputs: Tensors) -> Tensors:
        return [self.values.clone()]


@dataclass(eq=False)
class Series(Computation):
    """Several computations as one node. Each step names its inputs and its outputs."""

    inputs: Sequence[str]
    steps: Sequence[tuple[Computation, Sequence[str], Sequence[str]]]
    outputs: Sequence[str]

    def run(self, inputs: Tensors) -> Tensors:
        values = dict(zip(self.inputs, inputs))
        for computation, read, written in self.steps:
            values.update(zip(written, computation.run([values[name] for name in read])))
        return [values[name] for name in self.outputs]
