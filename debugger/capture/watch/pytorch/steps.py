"""Follows each step of training through its backward passes and its update.

A bad loss is only noted at `backward`. The stop comes just before the update, where the step is
whole, the weights are still sound, and no rank waits for another.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..notes import TRAINING, Notes
from .events import Event
from .faults import Faults
from .logbook import MISSING, Logbook
from .norms import GradientNorms, kind_of, norms_of, total
from .scaling import Skips
from .tape import Tape
from .updates import Update, weights_of


class Steps:
    def __init__(self, notes: Notes) -> None:
        self._notes, self.tape, self.skips = notes, Tape(notes, self), Skips()
        self.faults, self.logbook = Faults(notes, self.tape), Logbook(self._names_of_weights)
        self._optimisers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._norms, self._is_measured = GradientNorms(), True
        self._pid = 0  # Of the process that trains, as opposed to its forks.
        notes.ending.listeners.append(self._at_end)

    def add_optimiser(self, optimiser: Any) -> None:
        self._pid = os.getpid()
        self._optimisers.add(optimiser)
        self._learn_weights(optimiser)

    def _note_training(self) -> None:
        self._pid = self._notes.ending.busy_pid = os.getpid()
        self._notes.tell("checked", TRAINING)

    def _learn_weights(self, optimiser: Any) -> list[Tensor]:
        weights, known = weights_of(optimiser), self.tape.weights
        known.update({id(weight): weight for weight in weights if id(weight) not in known})
        return weights

    def _names_of_weights(self) -> dict[int, str]:
        names = self.faults.names()
        return {id(weight): names.of(weight) for weight in self.tape.all_weights}

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        with self.tape.paused(), self._notes.guard("watching a step"), torch.no_grad():
            yield

    # The passes.

    def backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        if self._notes.has_caught:
            self._notes.stop_unless_keeping()
            return original(tensors, *args, **kwargs)
        facts = {}
        with self._unseen():
            facts = self._before_backward([tensors] if torch.is_tensor(tensors) else tensors)
        return self.tape.call("backward", original, (tensors, *args), kwargs, **facts)

    def _before_backward(self, roots: Any) -> dict[str, Any]:
        self._note_training()
        if not self.tape.passes:
            self.logbook.begin_step(self._optimisers)
        wide = (x if x.element_size() > 2 else x.float() for x in roots if torch.is_tensor(x))
        scale, loss = self.skips.unscaled(sum(float(x.sum().real) for x in wide))
        self._norms, self._is_measured = GradientNorms(scale), False
        self.faults.check_loss(loss)
        self.faults.check_condition(loss + sum(event.loss for event in self.tape.passes))
        return {"loss": loss, "scale": scale or 1, "variables": self.faults.script.integers()}

    def on_loss_read(self, loss: Tensor, maker: Event) -> None:
        self.faults.note_loss_read(loss, maker)

    def on_failure(self, error: Exception, event: Event) -> None:
        with self._unseen():
            self.faults.note_failure(error, event)
            if "error" in self._notes.stops_on:
                self._stop_if_pending(is_logged=event.kind == "update")

    # The gradients.

    def before_gradient_is_read(self) -> None:
        if not self._is_measured:
            self._is_measured = True
            with torch.no_grad():
                self._norms.of(self.tape.all_weights)

    def _check_unless_scaled(self, weights: list[Tensor]) -> None:
        if self.tape.passes and not self._norms.scale:
            self.faults.check_gradients(self._norms.of(weights))

    def zero_grad(self, weights: list[Tensor]) -> None:
        """A script that skips its bad steps comes here, and never to an update."""
        with self._unseen():
            self._check_unless_scaled(weights)
            self._stop_if_pending(is_logged=False)
            self.logbook.uncleared -= set(map(id, weights))
            self.tape.add("op", partial(_clear_gradients, weights), is_root=True)

    def change_gradients(self, call: Callable[[], object]) -> None:
        """Before clipping or unscaling, which a replay does by this call."""
        with self._unseen():
            self.before_gradient_is_read()
            self.tape.add("op", call, is_root=True)

    # The update.

    def update(self, optimiser: Any, step: Callable[[Any], Any], closure: Any = None) -> Any:
        """`step` takes the closure, inside which Lightning runs all the rest of a step."""
        event: Event | None = None

        def begin() -> None:
            nonlocal event
            with self._unseen():
                event = self._before_update(optimiser)

        def end() -> None:
            nonlocal event
            with self._unseen():
                self._after_update(event and event.function)
            event = None

        def watched_closure() -> Any:
            if event:  # It is called again and again, as by LBFGS.
                end()
            with self.tape.resumed():
                loss = closure()
            begin()
            return loss

        with self.tape.paused():
            if closure is None:
                begin()
            try:
                result = step(closure and watched_closure)
            except Exception as error:
                if event:
                    self.on_failure(error, event)
                raise
            end()
        return result

    def _before_update(self, optimiser: Any) -> Event | None:
        if self._notes.has_caught:
            return None
        self._note_training()  # A script may set its gradients with no backward pass.
        norms, scale = self._log(optimiser, self._learn_weights(optimiser)), self._norms.scale
        event = None
        if scale and kind_of(norms.values()):  # The GradScaler skips this step.
            if preface := self.skips.note_skip(optimiser, scale):
                self.faults.check_gradients(norms, preface)
        else:
            self.skips.note_success(optimiser, scale)
            self._check(norms)
            event = self.tape.add("update", self._kept(optimiser))
        self._stop_if_pending()
        return event

    def _check(self, norms: dict[Tensor, float]) -> None:
        self.faults.check_gradients(norms)
        self.faults.check_condition(self._loss, grad_norm=total(norms.values()))

    def _kept(self, optimiser: Any) -> Update:
        """Its last update, and all that came before, can then no longer be replayed."""
        earlier = None
        for count, segment in enumerate(self.tape.segments, 1):
            updates: list[Any] = [event.function for event in segment.of_kind("update")]
            if earlier := next((x for x in updates if x.optimiser is optimiser), None):
                self.tape.drop_segments(count)
                break
        copies = self._notes.settings["copies_weights"] and not self.faults.unreplayable
        return Update(optimiser, earlier, copies=copies)

    def _after_update(self, update: Any) -> None:
        if update:
            update.is_done = True
            self.faults.check_weights(self._log_weights(update.moving), update.before)
            self._stop_if_pending()
        self.faults.end_step()
        self.tape.end_segment()

    def before_weight_is_written(self) -> None:
        """With no optimiser, that is the script's update. It is not replayed."""
        if self.tape.passes and not self._notes.has_caught:
            with torch.no_grad():
                norms = self._log(None, self.tape.all_weights)
                self._log_weights([*norms])
                self._check({} if self._norms.scale else norms)
                self._stop_if_pending()
            self._after_update(None)
            self.tape.drop_segments(len(self.tape.segments) - 1)

    def compiled(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls a compiled function. If the update is inside it, only its effects can be seen."""
        with self.tape.paused():
            versions = [(weight, weight._version) for weight in self.tape.all_weights]
        result = self.tape.call("module", function, args, kwargs)
        with self._unseen():
            if moved := [weight for weight, version in versions if weight._version != version]:
                self._after_compiled_update(moved, result)
        return result

    def _after_compiled_update(self, weights: list[Tensor], result: Any) -> None:
        self.faults.refuse_replay("a compiled function updates the weights")
        results = result if isinstance(result, tuple | list) else [result]
        losses = [x for x in results if torch.is_tensor(x) and x.numel() == 1][:1]
        vars(self.tape.add("backward", None)).update(self._before_backward(losses))
        self.logbook.uncleared.clear()
        self._check(self._log(next(iter(self._optimisers), None), weights))
        self.faults.check_weights(self._log_weights(weights), lambda weight: None)
        self._stop_if_pending()
        self._after_update(None)

    # The history.

    @property
    def _loss(self) -> float:
        return sum(event.loss for event in self.tape.passes) if self.tape.passes else MISSING

    def _log(self, optimiser: Any, weights: list[Tensor]) -> dict[Tensor, float]:
        """Gives the gradients' norms. Updates with no new pass between them share a row."""
        if self.tape.segment.has_work or not self.logbook.count:
            passes = self.tape.passes
            variables = passes[-1].variables if passes else self.faults.script.integers()
            self.logbook.add_row(optimiser, variables, self._loss)
        self.logbook.set_norms("gradients", norms := self._norms.of(weights))
        self._norms.forget(norms)
        return norms

    def _log_weights(self, weights: list[Tensor]) -> dict[Tensor, float]:
        self.logbook.set_norms("weights", norms := dict(zip(weights, norms_of(weights))))
        return norms

    # The end.

    def _stop_if_pending(self, *, is_logged: bool = True) -> None:
        if self._report_pending(is_logged=is_logged):
            self._notes.stop_unless_keeping()

    def _report_pending(self, *, is_logged: bool) -> bool:
        if (fault := self.faults.pending) is None or self._notes.has_caught:
            return False
        if not is_logged:
            self._log(None, self.tape.all_weights if self.tape.passes else [])
        self.faults.report(fault, self.logbook)
        self.tape.thread = None
        return True

    def _at_end(self, error: BaseException | None) -> None:
        is_ours = threading.current_thread() in (self.tape.thread, threading.main_thread())
        if is_ours and self._pid == os.getpid() and not self._notes.has_caught:
            with self._unseen():
                self._check_unless_scaled(self.tape.all_weights)
                self.faults.check_ending(error)
                if not self._report_pending(is_logged=False) and (note := self.skips.unfinished()):
                    self._notes.tell("note", note)


def _clear_gradients(weights: list[Tensor]) -> None:
    for weight in weights:
        weight.grad = None
