"""Runs a program once on torch, and gives the graph of what it did."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from ...errors import LoadError, OpError
from ...ir.graph import Model
from ...ir.variables import HeldModule
from ...values import Value
from .building import Builder
from .calls import Computation, Tensors
from .gradients import Gradients
from .kernels import reason_of
from .origins import Origins, forget_sources
from .outputs import Result, choose_loss
from .program import Label, Program
from .real_run import RealRun, input_tensors, without_gradients
from .recorder import Recorder
from .settings import Autograd, ForgottenError, settings
from .state import Snapshot

_BRANCHES = (
    "this is a recorded run: an edit changes the values that follow, "
    "but not a Python branch that the run has taken, nor a number or a size that Python has read"
)
_NO_GRAD = "it fails while autograd is on, so it was recorded under torch.no_grad()"


@dataclass(eq=False)
class Raise(Computation):
    """Stands where the recorded run ended with an exception."""

    message: str

    def run(self, inputs: Tensors) -> Tensors:
        raise OpError(self.message)


def record(
    model: Model, values: Mapping[str, Value], seed: int, backward: bool, loss: str | None
) -> Model:
    forget_sources()
    recording = partial(_Recording, model, values, seed, backward, loss)
    if backward:
        return recording("keeps").model()
    # Autograd is on, as in a plain call, but keeping its activations would take much memory.
    first = recording("forgets")
    reason = str(first.error)
    if isinstance(first.error, ForgottenError) or "saved tensor hooks" in reason:
        return recording("keeps").model()
    if isinstance(first.error, RuntimeError) and ("grad" in reason or "inplace" in reason):
        second = recording("off")
        if second.error is None or len(second.builder.nodes) > len(first.builder.nodes):
            second.notes.append(_NO_GRAD)
            return second.model()
    return first.model()


class _Recording:
    """One run under the recorder. It leaves the module as it found it."""

    def __init__(
        self,
        outline: Model,
        values: Mapping[str, Value],
        seed: int,
        backward: bool,
        loss: str | None,
        autograd: Autograd,
    ) -> None:
        self._outline, self._values = outline, values
        self._program: Program = outline.parsed
        self.builder = Builder()
        self._gradients = Gradients(self.builder) if backward else None
        origins = Origins.inside(self._program.module, sys._getframe())
        self._recorder = Recorder(origins, self._gradients, self.builder)
        self.notes: list[str] = []
        self.error: BaseException | None = None
        self._results: list[tuple[str, str]] = []  # Each with its key and the name of its value.
        self._loss: str | None = None
        self._root: HeldModule | None = None
        self._gradient_of: dict[str, str] = {}
        state = self._program.generator_state
        start = Snapshot(self._program.state())
        self._real = RealRun(
            self._program, seed if seed or state is None else state, autograd, start, backward
        )
        try:
            with settings(self._real.seed, autograd):
                self._run(loss)
        finally:
            start.restore()
        self._real.needs_compiler = backward and self._recorder.has_met_control_flow
        self._real.written = self._recorder.written_weights()

    def _run(self, loss: str | None) -> None:
        recorder, values = self._recorder, self._values
        for name, weight in self._program.weights().items():
            if not recorder.known(weight):
                name = self.builder.fresh(f"self_{name}") if name in values else name
                recorder.add_given(name, weight, is_constant=True)
        inputs, learned = input_tensors(self._program, values, self._gradients is not None)
        for name, tensor in inputs.items():
            recorder.add_given(name, tensor, is_constant=False)
        self._root = recorder.follower.holder.hold(self._program.module)
        try:
            with recorder.recording():
                returned = self._program.run(inputs, recorder.announce)
                recorder.follower.leave()
                results = [result for result in returned if torch.is_tensor(result.tensor)]
                self._results = [(key, recorder.read(tensor)) for key, tensor in results]
                if self._gradients:
                    self._run_backward(self._gradients, results, learned, loss)
            recorder.forget_failure()
        except LoadError:
            raise
        except (Exception, SystemExit, ForgottenError) as error:
            add_failure(recorder, error)
            recorder.follower.holder.close()
            self.error = error.with_traceback(None)

    def _run_backward(
        self,
        gradients: Gradients,
        results: Sequence[Result],
        inputs: Mapping[str, torch.Tensor],
        wanted: str | None,
    ) -> None:
        recorder = self._recorder
        at, note = choose_loss(results, [name for _, name in self._results], wanted)
        self.notes += [note] if note else []
        loss = results[at].tensor
        if loss.ndim:
            producer = gradients.producer(recorder.read(loss))
            is_taken = any(key == "loss" for key, _ in results)
            recorder.announce(Label("loss_sum" if is_taken else "loss", (), producer.origin))
            loss = loss.sum()
        constants = recorder.constants.values()
        weights = {name: x for name, x in constants if x.requires_grad and x.is_leaf}
        self._real.weights, self._real.loss_at, self._loss = weights, at, recorder.read(loss)
        learned = {**weights, **inputs}
        with without_gradients(list(learned.values())):
            gradients.begin(self._loss, recorder.read)
            loss.backward()
            for name, tensor in learned.items():
                if tensor.grad is not None:
                    gradient = recorder.read(gradients.name_gradient(name, tensor.grad))
                    self._gradient_of[gradient] = name

    def model(self) -> Model:
        outline, builder, recorder = self._outline, self.builder, self._recorder
        outputs = [name for _, name in self._results]
        merged = self._gradients.merge([*outputs, *self._gradient_of]) if self._gradients else {}
        keyed = builder.name_after_keys(self._results)
        self._real.outputs = outputs = [keyed.get(name, name) for name in outputs]
        gradients = {merged.get(value, value): name for value, name in self._gradient_of.items()}
        if not self._program.must_be_recorded:  # Its inputs keep the symbols that `--dim` may name.
            builder.types |= {name: outline.graph.types[name] for name in outline.graph.inputs}
        outputs = list(dict.fromkeys([*outputs, *gradients]))
        read = {keyed.get(name, name): value for name, value in recorder.read_by_python.items()}
        is_compiled = self._program.is_compiled or recorder.origins.has_met_compiled
        return replace(
            outline,
            graph=builder.graph(outline.graph.name, outline.graph.inputs, outputs),
            constraints=(),
            notes=list(
                dict.fromkeys(
                    [*outline.notes, *recorder.notes, *self.notes, *[_BRANCHES] * bool(read)]
                )
            ),
            edit_caveat=_BRANCHES,
            root_module=self._root,
            read_by_python=read,
            loss=self._loss and keyed.get(self._loss, self._loss),
            gradients=gradients,
            run_for_real=partial(self._real, self._values),
            as_shipped=partial(self._real, compiles=True) if is_compiled else None,
        )


def add_failure(recorder: Recorder, error: BaseException) -> None:
    builder, origin = recorder.builder, recorder.origin_of(error)
    message = f"{type(error).__name__}: {reason_of(error)}"
    if recorder.failed and recorder.failed[0] is error:
        origin = recorder.failed[1].origin
        message = f"the recorded run ended here, with {message}"
    builder.node(builder.fresh("exception"), "python.raise", [], [], origin, Raise(message))
