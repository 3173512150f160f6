"""Notes each op that torch runs, as the user wrote it: `linear`, and not `t` and `addmm`.

A dispatch mode sits below autograd, which breaks such ops up. So autograd is switched off around
the run, and on again for each op once the mode has seen it.
"""

import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard
from torch._C._autograd import _get_sequence_nr  # pyright: ignore
from torch._ops import HigherOrderOperator, OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from ...errors import LoadError, OpError
from ...ir.graph import Node
from ...ir.origin import NodeOrigin
from ...ir.variables import HeldTensor
from ...values import Value, freeze
from . import heap
from .arrays import as_tensor, geometry, may_overlap, shares_memory, to_array, type_of
from .building import Alias, Builder, Variable
from .calls import Call, abstracted, by_name, leaves
from .following import Follower
from .foreign import HANDS_OVER, ForeignWrites
from .gradients import Gradients
from .holding import Holder
from .origins import Origins
from .packing import is_sparse, shows_stored_values, stored_values
from .program import Label
from .state import is_cheap_to_copy

_MOST_REMEMBERED = 1024  # Elements of a tensor that Python reads.
_STORED_VALUES = "a large sparse tensor is shown as the values that it stores"


@contextmanager
def _autograd(*, is_on: bool) -> Iterator[None]:
    with (
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, not is_on),
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradOther, not is_on),
        _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, not is_on),
    ):
        yield


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first op would import the compiler, which takes seconds.

    def __init__(self, origins: Origins, gradients: Gradients | None, builder: Builder) -> None:
        super().__init__()
        self.builder, self.origins, self.gradients = builder, origins, gradients
        self.read_by_python: dict[str, Value] = {}
        self.has_met_control_flow = False  # `cond` or `while_loop`.
        self.notes: dict[str, None] = {}
        self.failed: tuple[BaseException, Node] | None = None  # The last op, if it raised.
        self.constants: dict[Variable, tuple[str, torch.Tensor]] = {}
        # For each constant that is written to: its memory, and a copy of its elements.
        self._originals: dict[Variable, tuple[torch.Tensor, torch.Tensor]] = {}
        # By a tensor's id: a weak reference to it, and its variable for each memory that it showed.
        self._variables: dict[int, tuple[weakref.ref[Any], dict[Any, Variable]]] = {}
        # Autograd hands back what it saved as other objects, which are known by their memory.
        self._by_memory: dict[tuple[object, ...], Variable] = {}
        self._failed_origin: NodeOrigin | None = None
        self._label: Label | None = None
        self._saved: list[torch.Tensor] = []
        self._hooks = torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)
        self._foreign = ForeignWrites(builder)
        self.follower = Follower(Holder(self._held))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Leaves the weights as it found them, whatever the run has written to them."""
        try:
            with _autograd(is_on=False), self._saving(), self:
                yield
        finally:
            self.follower.holder.close()
            self.origins.close()
            if self.gradients:
                self.gradients.remove_hooks()
            for variable, (memory, elements) in self._originals.items():
                self.constants[variable][1].data = memory.copy_(elements)

    def _saving(self) -> AbstractContextManager[Any]:
        return self._hooks if self.gradients else nullcontext()

    def written_weights(self) -> list[torch.Tensor]:
        return [self.constants[variable][1] for variable in self._originals]

    def announce(self, label: Label) -> None:
        self._label = label

    def forget_failure(self) -> None:
        """The run has gone on, so the user's code has caught the error."""
        if self.failed:
            self.builder.nodes.remove(self.failed[1])
            self.failed = None

    # Tensors and their variables.

    def add_given(self, name: str, tensor: torch.Tensor, *, is_constant: bool) -> Variable:
        variable = self.builder.given(name, type_of(tensor))
        if is_constant:
            with torch._C._DisableTorchDispatch():
                # Memory that NumPy has seen can never be resized, as a quantiser's observer does.
                shown = tensor.detach().clone() if is_cheap_to_copy(tensor) else tensor
                self.builder.constants[name] = freeze(to_array(shown))
            self.constants[variable] = name, tensor
        self._bind(tensor, variable)
        return variable

    def _bind(self, tensor: torch.Tensor, variable: Variable) -> None:
        memory = _memory(tensor)
        if shows_stored_values(tensor):
            self.notes[_STORED_VALUES] = None
        if self.gradients and self.gradients.has_begun:
            # An op that returns a saved tensor as it is must not become its source for the rest.
            self._by_memory.setdefault(memory, variable)
            variables = {memory: variable} | self._variables_of(tensor)
        else:
            self._by_memory[memory], variables = variable, {memory: variable}
        self._variables[id(tensor)] = weakref.ref(tensor), variables

    def _variables_of(self, tensor: torch.Tensor) -> dict[Any, Variable]:
        found = self._variables.get(id(tensor))
        return found[1] if found and found[0]() is tensor else {}

    def known(self, tensor: torch.Tensor) -> Variable | None:
        """`tensor.data = ...` gives an object other memory, and no op tells of it."""
        if not (variables := self._variables_of(tensor)):
            type_of(tensor)  # For its errors.
        if self.gradients and type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise OpError(f"--backward cannot follow the tensor subclass {type(tensor).__name__}")
        memory = _memory(tensor)
        return variables.get(memory) or self._by_memory.get(memory)

    def _held(self, tensor: torch.Tensor) -> HeldTensor | None:
        """What a Python variable holds. It may be any tensor, such as one inside `vmap`."""
        try:
            for memory, variable in self._variables_of(tensor).items():
                if is_sparse(tensor) or memory[1] == tensor.data_ptr():  # Quicker than `known`.
                    return self.builder.name_in_python(variable)
            with torch._C._DisableTorchDispatch():
                variable = self.known(tensor)
        except (RuntimeError, OpError):
            return None
        return variable and self.builder.name_in_python(variable)

    def variable(self, tensor: torch.Tensor) -> Variable:
        """A tensor that no op has made is a constant."""
        if found := self.known(tensor):
            return found
        variable = self.add_given(self.builder.fresh("constant"), tensor, is_constant=True)
        if not is_cheap_to_copy(tensor):  # It may show an array that the user goes on to change.
            constants = self.builder.constants
            constants[variable.name] = freeze(constants[variable.name].copy("K"))
        return variable

    def read(self, tensor: torch.Tensor) -> str:
        """The name of the tensor's present value."""
        variable = self.variable(tensor)
        self._foreign.catch_up(variable, is_used=True)
        return self.builder.read(variable)

    def _pack(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        self._saved.append(tensor)
        with torch._C._DisableTorchDispatch(), _autograd(is_on=True):
            return tensor.detach(), tensor._version

    def _unpack(self, packed: tuple[torch.Tensor, int]) -> torch.Tensor:
        """With hooks, autograd leaves out its own check."""
        tensor, version = packed
        if tensor._version != version:
            known = self.known(tensor)
            forward = self.gradients and self.gradients.running()
            if forward:
                self._failed_origin = replace(forward.origin, gradient_of=forward.op)
            raise RuntimeError(
                f"the gradient of {forward.name if forward else 'an op'} needs a tensor that an "
                f"inplace operation has since modified{f', into {known.name}' if known else ''}"
            )
        return tensor

    # Ops.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if isinstance(func, HigherOrderOperator):
            self.has_met_control_flow = True
            with self:
                return _run_higher_order(func, args)
        if func.namespace == "profiler":
            return func(*args, **kwargs or {})
        self.forget_failure()
        heap.after_op()
        try:
            return self._record(func, args, kwargs or {})
        except OpError as error:
            raise LoadError(f"{func}: {error}") from None

    def _record(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tensors: list[torch.Tensor] = []
        call = abstracted(op, by_name(op, args, kwargs), tensors)
        operands = [self.variable(tensor) for tensor in tensors]
        written = call.writes(len(op._schema.returns)).values()
        for operand in operands:
            self._foreign.catch_up(operand, is_used=not op.is_view)
        for position in written:
            if (root := operands[position].root) in self.constants and root not in self._originals:
                memory = self.constants[root][1].data
                self._originals[root] = memory, memory.clone()
        label, self._label = self._label, None
        is_backward = self.gradients and self.gradients.has_begun  # Its steps are joined later.
        origin = (
            label.origin if label else self.origins.here(None if is_backward else self.follower)
        )
        wanted = "step" if is_backward else _fx_name(call.name)
        name = self.builder.fresh(label.name if label else wanted)
        first_sequence_number, self._saved = _get_sequence_nr(), []
        try:
            returned = self._invoke(call, args, kwargs)
        except Exception as error:
            call.has_failed = True
            inputs = [self.builder.read(operand) for operand in operands]
            qualified_op = f"{op.namespace}.{call.name}"
            self.failed = error, self.builder.node(name, qualified_op, inputs, [name], origin, call)
            if self.gradients:
                self.gradients.note_step(self.failed[1], ())
            raise
        results = [] if returned is None else list(leaves(returned))
        outputs = self._output_names(name, returned, results, label)
        aliases = _aliases(call, tensors, results)
        start = len(self.builder.nodes)
        node, variables = self.builder.call(name, call, operands, outputs, aliases, origin)
        if not is_backward:
            self.follower.holder.last_node = node
        for position in written:  # The op may have resized it.
            self._bind(tensors[position], operands[position])
            self.builder.types[operands[position].name] = type_of(tensors[position])
            self._foreign.note_write(operands[position])
        for result, variable in zip(results, variables):
            if isinstance(result, torch.Tensor):
                self._bind(result, variable)
                self._foreign.note_result(call.name, variable, result, origin)
            if not label and (isinstance(result, int | float) or call.name == HANDS_OVER):
                self.read_by_python[variable.name] = _remembered(result)
        if self.gradients:
            self._offer_saved(node, call)
            self.gradients.note_step(node, self.builder.nodes[start:])
            self.gradients.note_results(node, results, first_sequence_number)
        self._saved = []
        return returned

    def _invoke(self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs the op with what a dispatch mode turns off: autograd, and autocast for its parts."""
        with torch._C._RestorePythonTLSSnapshot():  # pyright: ignore
            call.autocast = (
                torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
            )
        with (
            _autograd(is_on=not torch.is_inference_mode_enabled()),
            _SetExcludeDispatchKeyGuard(DispatchKey.AutocastCPU, call.autocast is None),
            # Innermost, so that `checkpoint` has nothing to drop and to compute again.
            self._saving(),
        ):
            return call.function(*args, **kwargs)

    def _output_names(
        self, name: str, returned: Any, results: list[Any], label: Label | None
    ) -> list[str]:
        names = []
        for at, result in enumerate(results):
            if (tensor := as_tensor(result)) is None:
                names.append("")
                continue
            wanted = "".join(label.outputs[at : at + 1]) if label else ""
            is_item = isinstance(returned, list | tuple)
            names.append(self.builder.fresh(wanted or "getitem") if is_item else name)
            self.builder.types[names[-1]] = type_of(tensor)
        return names

    def _offer_saved(self, node: Node, call: Call) -> None:
        """What autograd keeps from inside an op, such as a norm's mean, becomes an output."""
        for at, tensor in enumerate(self._saved):
            if not self.known(tensor):
                name = self.builder.fresh(f"{node.name}_saved")
                self.builder.types[name] = type_of(tensor)
                self._bind(tensor, Variable(name))
                node.outputs += (name,)
                call.saved.append(at)

    def origin_of(self, error: BaseException) -> NodeOrigin:
        frames = traceback.walk_tb(error.__traceback__)
        is_backward = self.gradients and self.gradients.has_begun
        return self._failed_origin or self.origins.of(
            frames, None if is_backward else self.follower
        )


def _memory(tensor: torch.Tensor) -> tuple[object, ...]:
    """The weak reference keeps the key from matching memory that is later used again."""
    storage = (stored_values(tensor) if is_sparse(tensor) else tensor).untyped_storage()
    return StorageWeakRef(storage), *geometry(tensor)


def _remembered(result: Any) -> Value:
    tensor = as_tensor(result)
    is_small = tensor is not None and tensor.numel() <= _MOST_REMEMBERED
    return to_array(tensor.clone()) if tensor is not None and is_small else None


def _fx_name(op: str) -> str:
    return op[2:-2] if op.startswith("__") and op.endswith("__") else op


def _aliases(call: Call, tensors: list[torch.Tensor], results: list[Any]) -> dict[int, Alias]:
    found = {}
    for at, result in enumerate(results):
        for position, tensor in enumerate(tensors if isinstance(result, torch.Tensor) else ()):
            if shares_memory(result, tensor):
                is_whole = geometry(result) == geometry(tensor) and not call.changes_layout
                overlaps = not is_whole and may_overlap(result)
                found.setdefault(
                    at, Alias(position, is_whole, overlaps, is_whole and result is tensor)
                )
    return found


def _run_higher_order(op: HigherOrderOperator, args: Sequence[Any]) -> Any:
    """In an eager run these are Python's own `if` and `while`."""
    match op.name(), args:
        case "cond", [condition, if_true, if_false, operands]:
            return (if_true if condition else if_false)(*operands)
        case "while_loop", [test, body, carried, fixed]:
            while test(*carried, *fixed):
                carried = body(*carried, *fixed)
            return tuple(carried)
    raise LoadError(f"it calls {op.name()}, which graphdbg cannot record")
