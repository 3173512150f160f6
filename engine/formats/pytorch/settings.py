"""Sets torch up for a run that can be repeated and seen op by op, and then back."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, Literal, TypeAlias

import torch

# What autograd does: keep what a backward pass needs, build its graph but keep nothing, or nothing.
Autograd: TypeAlias = Literal["keeps", "forgets", "off"]


class ForgottenError(BaseException):
    """The run takes a derivative, for which nothing was kept. It passes `except Exception`."""


@contextmanager
def settings(
    seed: int | torch.Tensor, autograd: Autograd = "keeps", *, compiles: bool = False
) -> Iterator[None]:
    """`seed` may be a state of torch's generator."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=()))
        seed_generator(seed)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(autograd != "off"))
        if autograd == "forgets":
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_forget, _miss))
        stack.enter_context(redirect_stdout(sys.stderr))  # Standard output may be carrying JSON.
        # nn.Transformer's fast path would be one node for a whole layer, on nested tensors.
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if not compiles:  # Neither what has been wrapped, nor `cond`, which wraps itself.
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(setattr, torch, "compile", torch.compile)
            torch.compile = _uncompiled
        yield


def seed_generator(seed: int | torch.Tensor) -> None:
    if isinstance(seed, int):
        torch.default_generator.manual_seed(seed % 2**64)
    else:
        torch.default_generator.set_state(seed)


def _forget(tensor: torch.Tensor) -> None:
    return None


def _miss(packed: None) -> torch.Tensor:
    raise ForgottenError


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return _uncompiled if model is None else model
