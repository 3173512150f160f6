"""Puts the watcher at the few places in torch that every training loop passes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import dataloader

from ..notes import Notes
from ..wrapping import arguments_of, wrap, wrapped
from .calls import Calls
from .scaling import unscale
from .steps import Steps
from .updates import weights_of


class _Hooks:
    """Each public method stands in for one of torch's, which it is given first."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._steps = notes, Steps(notes)
        self._tape = self._steps.tape
        self._calls = Calls(notes) if notes.keeps_all else None

    def while_on(self, around: Callable[..., Any]) -> Callable[..., Any]:
        def stand_in(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self._tape.is_on:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        return stand_in

    def _start(self) -> None:
        """Training begins with an optimiser or a backward pass, on whichever thread makes it."""
        tape = self._tape
        if tape.is_paused or tape.is_on or self._notes.has_caught:
            return
        if tape.thread and tape.thread.is_alive() and self._steps.logbook.count:
            self._notes.warn("several threads train at once, and only the first is watched")
        else:
            tape.start()

    def make_optimiser(self, original: Any, optimiser: Any, *args: Any, **kwargs: Any) -> None:
        with self._tape.paused():
            original(optimiser, *args, **kwargs)
        with self._notes.guard("watching an optimiser"):
            self._start()
            self._steps.add_optimiser(optimiser)

    def backward(self, original: Any, *args: Any, **kwargs: Any) -> None:
        if torch.compiler.is_compiling() or self._tape.is_paused:
            return original(*args, **kwargs)
        self._start()
        if self._notes.has_caught or self._tape.is_on:
            return self._steps.backward(original, *args, **kwargs)
        return original(*args, **kwargs)

    def call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._tape.is_paused:
            return original(module, *args, **kwargs)
        if not self._tape.is_on:
            if self._calls and self._tape.thread is None and not self._notes.has_caught:
                return self._calls.keep(original, module, args, kwargs)
            return original(module, *args, **kwargs)
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            return original(module, *args, **kwargs)  # The model in it is what a replay calls.
        kind = type(module).__name__
        if kind.startswith(("FullySharded", "FSDP")):
            self._steps.faults.refuse_replay("the model is sharded by FSDP")
        elif kind == "OptimizedModule" or module._compiled_call_impl is not None:
            self._warn_of_compiler()
        return self._tape.call("module", original, (module, *args), kwargs)

    def _warn_of_compiler(self) -> None:
        self._notes.warn(
            "what is compiled is watched from outside, and a bad step is replayed without the "
            "compiler, so its rounding and its random draws may differ"
        )

    def make_parallel(self, original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        with self._tape.paused():
            original(wrapper, *args, **kwargs)
            with self._notes.guard("watching DistributedDataParallel"):
                self._steps.faults.follow_own_gradients(wrapper)

    def compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        if torch.compiler.is_compiling() or not hasattr(compiled, "_torchdynamo_orig_callable"):
            return compiled
        if isinstance(compiled, torch.nn.Module):
            return compiled
        return wrapped(compiled, self.while_on(self._call_compiled))

    def _call_compiled(self, compiled: Any, *args: Any, **kwargs: Any) -> Any:
        self._warn_of_compiler()
        return self._steps.compiled(compiled, *args, **kwargs)

    def apply_function(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        return self._tape.call("module", original, args, kwargs)

    def unseen(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._tape.paused():
            return original(*args, **kwargs)

    def step(self, original: Any, optimiser: Any, *args: Any, **kwargs: Any) -> Any:
        closure = args[0] if args else kwargs.get("closure")

        def run(watched: Any) -> Any:
            if not callable(closure):
                return original(optimiser, *args, **kwargs)
            if args:
                return original(optimiser, watched, *args[1:], **kwargs)
            return original(optimiser, **kwargs | {"closure": watched})

        return self._steps.update(optimiser, run, closure if callable(closure) else None)

    def zero_grad(self, original: Any, owner: Any, *args: Any, **kwargs: Any) -> None:
        is_module = isinstance(owner, torch.nn.Module)
        self._steps.zero_grad(list(owner.parameters()) if is_module else weights_of(owner))
        self.unseen(original, owner, *args, **kwargs)

    def clip(self, original: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        """As one call, since its ops for each weight would cost more to note than to run."""
        weights = [parameters] if torch.is_tensor(parameters) else list(parameters)
        # A replay goes weight by weight, so that `why` can follow an element.
        given = arguments_of(original, weights, *args, **kwargs) | {"foreach": False}
        self._steps.change_gradients(partial(original, **given))
        return self.unseen(original, weights, *args, **kwargs)

    def scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if scaler.is_enabled():
            with self._tape.paused():
                self._steps.skips.note_scaling(scaler.get_scale(), outputs)
        return scaled

    def unscale_(self, original: Any, scaler: Any, optimizer: Any) -> None:
        self._note_unscaling(scaler, optimizer)
        self.unseen(original, scaler, optimizer)

    def _note_unscaling(self, scaler: Any, optimiser: Any) -> None:
        with self._tape.paused(), self._notes.guard("watching a GradScaler"):
            if scaler.is_enabled():
                stage = scaler._per_optimizer_states[id(optimiser)]["stage"]
                if stage.name == "READY":
                    self._steps.change_gradients(
                        partial(unscale, weights_of(optimiser), scaler.get_scale())
                    )

    def scaled_step(self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kw: Any) -> Any:
        """A skipped step reaches no optimiser, and a fused one unscales by itself."""
        run = partial(original, scaler, optimizer, *args, **kw)
        if not scaler.is_enabled():
            return run()
        self._note_unscaling(scaler, optimizer)
        return self._steps.update(getattr(optimizer, "optimizer", optimizer), lambda _: run())


def watch(_: Any, notes: Notes) -> None:
    hooks, optimiser, scaler = _Hooks(notes), torch.optim.Optimizer, torch.amp.GradScaler  # pyright: ignore
    wrap(optimiser, "__init__", hooks.make_optimiser)
    wrap(torch.autograd, "backward", hooks.backward)
    wrap(torch.nn.Module, "__call__", hooks.call_module)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", hooks.make_parallel)
    wrap(torch, "compile", hooks.compile)
    for owner, name, around in (
        (optimiser, "zero_grad", hooks.zero_grad),
        (torch.nn.Module, "zero_grad", hooks.zero_grad),
        (torch.nn.utils, "clip_grad_norm_", hooks.clip),
        (torch.nn.utils, "clip_grad_value_", hooks.clip),
        (scaler, "scale", hooks.scale),
        (scaler, "unscale_", hooks.unscale_),
        (scaler, "step", hooks.scaled_step),
        (scaler, "update", hooks.unseen),
        # A batch is where a step begins. Workers that are forked here stay unseen.
        (dataloader.DataLoader, "__iter__", hooks.unseen),
        (dataloader._BaseDataLoaderIter, "__next__", hooks.unseen),
    ):
        wrap(owner, name, hooks.while_on(around))

    # Each class of optimiser has its `step` decorated by this, as the first of them is made.
    decorated, on_step = optimiser.profile_hook_step, hooks.while_on(hooks.step)
    optimiser.profile_hook_step = staticmethod(lambda func: wrapped(decorated(func), on_step))
    function = torch.autograd.Function
    apply = wrapped(function.apply.__func__, hooks.while_on(hooks.apply_function))
    function.apply = classmethod(apply)  # pyright: ignore[reportAttributeAccessIssue]
