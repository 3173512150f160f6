"""Runs a program as PyTorch alone would, to check a recording against."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field

import torch

from ...errors import OpError
from ...values import Value
from .arrays import to_array, to_tensor
from .kernels import reason_of
from .program import Program
from .settings import Autograd, ForgottenError, seed_generator, settings
from .state import Snapshot


def input_tensors(
    program: Program, values: Mapping[str, Value], backward: bool
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """The inputs, which a run may write to, and the originals of those that get a gradient."""
    # As in training, an input has no gradient unless it asks for one, or nothing else has one.
    is_alone = backward and not any(x.requires_grad for x in program.weights().values())
    wanted = program.differentiable_inputs or (values if is_alone else ())
    inputs, learned = {}, {}
    for name, value in values.items():
        tensor = to_tensor(value)
        if name in wanted and (tensor.is_floating_point() or tensor.is_complex()):
            learned[name] = tensor.requires_grad_()
        inputs[name] = tensor.clone()
    return inputs, learned


@contextmanager
def without_gradients(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """A backward pass inside starts from none, and leaves none."""
    with ExitStack() as stack:
        for tensor in tensors:
            stack.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None
        yield


@dataclass(eq=False)
class RealRun:
    """What a recording started from, and what it calls the results."""

    program: Program
    seed: int | torch.Tensor
    autograd: Autograd
    start: Snapshot
    backward: bool
    written: Sequence[torch.Tensor] = ()  # The weights that the recorded run wrote to.
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)  # Those that learn.
    outputs: Sequence[str] = ()  # One for each result.
    loss_at: int | None = None
    needs_compiler: bool = False  # For the gradient of `cond`.

    def __call__(
        self, values: Mapping[str, Value], calls: int = 1, *, compiles: bool = False
    ) -> dict[str, Value]:
        """The outputs of the last of some calls in a row. Raises OpError if one fails."""
        present = Snapshot(self.program.state(), self.written)
        # What is compiled must not have the hooks by which autograd forgets.
        autograd = "keeps" if compiles and self.autograd == "forgets" else self.autograd
        try:
            self.start.restore()
            with (
                warnings.catch_warnings(action="ignore"),
                redirect_stderr(io.StringIO()),  # The recorded run has printed it all.
                settings(self.seed, autograd, compiles=compiles or self.needs_compiler),
            ):
                return [self._call(values, compiles) for _ in range(calls)][-1]
        except (Exception, SystemExit, ForgottenError) as error:
            raise OpError(f"{type(error).__name__}: {reason_of(error)}") from None
        finally:
            present.restore()

    def _call(self, values: Mapping[str, Value], compiles: bool) -> dict[str, Value]:
        seed_generator(self.seed)
        inputs, learned = input_tensors(self.program, values, self.backward)
        run = self.program.run_compiled if compiles else self.program.run
        results = [x for _, x in run(inputs, lambda label: None) if torch.is_tensor(x)]
        # A result may be a buffer, which is about to be put back.
        found = {name: to_array(x.detach().clone()) for name, x in zip(self.outputs, results)}
        if self.loss_at is not None:
            learned = {**self.weights, **learned}
            with without_gradients(list(learned.values())):
                results[self.loss_at].sum().backward()
                for name, tensor in learned.items():
                    if tensor.grad is not None:
                        found[f"{name}.grad"] = to_array(tensor.grad)
        return found
