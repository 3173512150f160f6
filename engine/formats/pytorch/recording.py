"""Runs a program once on torch, and gives the graph of what it did."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace

import torch

from ...errors import LoadError, OpError
from ...ir.graph import Model
from ...ir.origin import NodeOrigin
from ...values import Value
from .arrays import to_tensor
from .building import Builder
from .calls import Computation, Tensors
from .gradients import Gradients
from .origins import Origins, forget_sources
from .program import Label, Program
from .recorder import Recorder
from .running import reason_of

_BRANCHES = (
    "this is a recorded run: an edit changes the values that follow, "
    "but not a Python branch that the run has already taken"
)


@dataclass(eq=False)
class Raise(Computation):
    """Stands where the recorded run ended with an exception."""

    message: str

    def run(self, inputs: Tensors) -> Tensors:
        raise OpError(self.message)


def record(model: Model, values: Mapping[str, Value], seed: int, backward: bool) -> Model:
    program: Program = model.parsed
    builder = Builder()
    gradients = Gradients(builder) if backward else None
    forget_sources()
    recorder = Recorder(Origins(program.module, sys._getframe()), gradients, builder)
    outputs: list[str] = []
    try:
        with _settings(seed, backward):
            inputs, learned = _give(recorder, program, values, backward)
            try:
                with recorder.recording():
                    results = program.run(inputs, recorder.announce)
                    tensors = [result for result in results if torch.is_tensor(result)]
                    outputs += [builder.read(recorder.variable(tensor)) for tensor in tensors]
                    if gradients:
                        outputs += _run_backward(recorder, gradients, tensors, learned)
            except LoadError:
                raise
            except (Exception, SystemExit) as error:
                _add_failure(recorder, error)
            else:
                if recorder.failed:  # The user's code has caught the error.
                    builder.nodes.remove(recorder.failed[1])
            finally:
                if gradients:
                    gradients.end()
    except OpError as error:
        raise LoadError(str(error)) from None
    names = gradients.merge(outputs) if gradients else {}
    outputs = [names.get(name, name) for name in outputs]
    graph = builder.graph(model.graph.name, model.graph.inputs, list(dict.fromkeys(outputs)))
    notes = [*model.notes, *[_BRANCHES] * recorder.reads_numbers]
    return replace(model, graph=graph, constraints=(), notes=notes, edit_caveat=_BRANCHES)


@contextmanager
def _settings(seed: int, backward: bool) -> Iterator[None]:
    """nn.Transformer's fast path would be one node for a whole layer, on nested tensors."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.random.fork_rng(devices=()),
            torch.inference_mode(False),
            torch.set_grad_enabled(backward),
            redirect_stdout(sys.stderr),  # Standard output may be carrying JSON.
        ):
            torch.default_generator.manual_seed(seed % 2**64)
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


def _give(
    recorder: Recorder, program: Program, values: Mapping[str, Value], backward: bool
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Returns the inputs, and the tensors whose gradients are wanted."""
    weights = program.weights()
    learned = {}
    for name, weight in weights.items():
        if not recorder.known(weight):
            name = recorder.builder.fresh(f"self_{name}") if name in values else name
            recorder.add_given(name, weight, is_constant=True)
            learned |= {name: weight} if weight.requires_grad and weight.is_leaf else {}
    # As in training, an input has no gradient unless it asks for one, or nothing else has one.
    wanted = program.differentiable_inputs if learned or program.differentiable_inputs else values
    inputs = {}
    for name, value in values.items():
        tensor = to_tensor(value)
        if backward and name in wanted and (tensor.is_floating_point() or tensor.is_complex()):
            learned[name] = tensor.requires_grad_()
        inputs[name] = tensor.clone()  # The run may write to it.
        recorder.add_given(name, inputs[name], is_constant=False)
    return inputs, learned


def _run_backward(
    recorder: Recorder,
    gradients: Gradients,
    results: Sequence[torch.Tensor],
    learned: Mapping[str, torch.Tensor],
) -> list[str]:
    """Returns the values that are the gradients of the `learned` tensors."""
    if not results or not results[0].requires_grad:
        raise LoadError(
            "--backward needs a first output that depends on a parameter or on a floating-point "
            "input, outside torch.no_grad()"
        )
    builder, loss = recorder.builder, results[0]
    gradients.read = lambda tensor: builder.read(recorder.variable(tensor))
    if loss.ndim:
        recorder.announce(
            Label("loss", (), builder.nodes[-1].origin if builder.nodes else NodeOrigin())
        )
        loss = loss.sum()
    gradients.begin(gradients.read(loss))
    for name, tensor in learned.items():
        gradients.watch(name, tensor)
    found = torch.autograd.grad(loss, list(learned.values()), allow_unused=True)
    return [gradients.read(gradient) for gradient in found if gradient is not None]


def _add_failure(recorder: Recorder, error: BaseException) -> None:
    builder, origin = recorder.builder, recorder.origin_of(error)
    message = f"{type(error).__name__}: {reason_of(error)}"
    if recorder.failed and recorder.failed[0] is error:
        origin = recorder.failed[1].origin
        message = f"the recorded run ended here, with {message}"
    builder.node(builder.fresh("exception"), "python.raise", [], [], origin, Raise(message))
