"""Runs a program once on torch, and gives the graph of what it did."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...errors import LoadError, OpError
from ...ir.graph import Model
from ...values import Value
from .arrays import to_tensor
from .building import Builder
from .calls import Computation, Tensors
from .gradients import Gradients
from .kernels import reason_of
from .origins import Origins, forget_sources
from .program import Label, Program
from .recorder import Recorder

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
    with _settings(seed, () if backward else program.weights().values()):
        inputs, learned = _give(recorder, program, values, backward)
        try:
            with recorder.recording():
                results = [x for x in program.run(inputs, recorder.announce) if torch.is_tensor(x)]
                outputs += map(recorder.read, results)
                if gradients:
                    outputs += _run_backward(recorder, gradients, results, learned)
            recorder.forget_failure()
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            _add_failure(recorder, error)
    names = gradients.merge(outputs) if gradients else {}
    outputs = [names.get(name, name) for name in outputs]
    if not program.must_be_recorded:  # Its inputs keep their symbols, which `--dim` may name.
        builder.types |= {name: model.graph.types[name] for name in model.graph.inputs}
    graph = builder.graph(model.graph.name, model.graph.inputs, list(dict.fromkeys(outputs)))
    notes = [*model.notes, *[_BRANCHES] * recorder.reads_numbers]
    return replace(model, graph=graph, constraints=(), notes=notes, edit_caveat=_BRANCHES)


@contextmanager
def _settings(seed: int, frozen: Iterable[torch.Tensor]) -> Iterator[None]:
    """Sets torch up for a run that can be repeated and seen op by op, and then back."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=()))
        torch.default_generator.manual_seed(seed % 2**64)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # Autograd then keeps no activation, unless the model itself takes a derivative.
        for weight in frozen:
            if weight.requires_grad and weight.is_leaf:
                stack.callback(weight.requires_grad_(False).requires_grad_, True)
        stack.enter_context(redirect_stdout(sys.stderr))  # Standard output may be carrying JSON.
        # nn.Transformer's fast path would be one node for a whole layer, on nested tensors.
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        # Nothing is compiled: neither what has been wrapped, nor `cond`, which wraps itself.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(setattr, torch, "compile", torch.compile)
        torch.compile = _uncompiled
        yield


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return _uncompiled if model is None else model


def _give(
    recorder: Recorder, program: Program, values: Mapping[str, Value], backward: bool
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Returns the inputs, and the originals of those whose gradients are wanted."""
    weights = program.weights()
    for name, weight in weights.items():
        if not recorder.known(weight):
            name = recorder.builder.fresh(f"self_{name}") if name in values else name
            recorder.add_given(name, weight, is_constant=True)
    # As in training, an input has no gradient unless it asks for one, or nothing else has one.
    learns = any(weight.requires_grad for weight in weights.values())
    wanted = program.differentiable_inputs or (values if backward and not learns else ())
    inputs, learned = {}, {}
    for name, value in values.items():
        tensor = to_tensor(value)
        if name in wanted and (tensor.is_floating_point() or tensor.is_complex()):
            learned[name] = tensor.requires_grad_()
        inputs[name] = tensor.clone()  # The run may write to it.
        recorder.add_given(name, inputs[name], is_constant=False)
    return inputs, learned


def _run_backward(
    recorder: Recorder,
    gradients: Gradients,
    results: Sequence[torch.Tensor],
    inputs: Mapping[str, torch.Tensor],
) -> list[str]:
    """Returns the values that are the gradients of the weights and of these inputs."""
    if not results or not results[0].requires_grad:
        raise LoadError(
            "--backward needs a first output that depends on a parameter or on a floating-point "
            "input, outside torch.no_grad()"
        )
    loss = results[0]
    if loss.ndim:
        producer = gradients.producer(recorder.read(loss))
        recorder.announce(Label("loss", (), producer.origin))
        loss = loss.sum()
    weights = {name: x for name, x in recorder.constants.values() if x.requires_grad and x.is_leaf}
    learned, found = {**weights, **inputs}, []
    with ExitStack() as stack:
        for tensor in learned.values():
            stack.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None
        gradients.begin(recorder.read(loss), recorder.read)
        loss.backward()
        for name, tensor in learned.items():
            if tensor.grad is not None:
                found.append(recorder.read(gradients.name_gradient(name, tensor.grad)))
    return found


def _add_failure(recorder: Recorder, error: BaseException) -> None:
    builder, origin = recorder.builder, recorder.origin_of(error)
    message = f"{type(error).__name__}: {reason_of(error)}"
    if recorder.failed and recorder.failed[0] is error:
        origin = recorder.failed[1].origin
        message = f"the recorded run ended here, with {message}"
    builder.node(builder.fresh("exception"), "python.raise", [], [], origin, Raise(message))
