"""Follows each step of training, and decides which one has gone wrong.

A bad loss is only noted at `backward`. The stop comes just before the update, where the step is
whole, the weights are still sound, and no rank waits for another.
"""

import math
import os
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..ending import causes
from ..notes import Notes, stack_of
from . import faults, script
from .events import Event, frames
from .faults import Fault, kind_of
from .logbook import MISSING, Logbook, module_groups, norms_of, total
from .scaling import Skips
from .tape import Tape
from .updates import Update, weights_of

_SPELLING = {"nan": "NaN", "inf": "Inf"}


class Steps:
    def __init__(self, notes: Notes) -> None:
        self.notes, self.tape = notes, Tape(notes, self)
        self.optimisers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.unreplayable: str | None = None  # Why no step of this script can be replayed.
        self.skips = Skips()
        self._count = 0
        when = notes.settings["when"]
        self._condition = compile(when, "--when", "eval") if when else None
        self._pending: Fault | None = None
        self._failure: Fault | None = None  # An error that the script may yet handle.
        self._seen_by_script: Fault | None = None
        self._norms: dict[int, float] = {}  # By weight: its gradient's, before any clipping.
        self._is_unmeasured = False
        self._scale: float | None = None  # That of the last backward pass, under a GradScaler.
        self._own_sums: list[Tensor] | None = None  # Of this rank's gradients, before all-reduce.
        self._stale: set[int] = set()  # The weights that began the step with a gradient.
        self._logbook = Logbook()
        self._logbooks: dict[int, Logbook] = {}
        self._groups: dict[int, str] = {}
        self._trainer: Any = None
        notes.ending.listeners.append(self._at_end)

    @property
    def has_begun(self) -> bool:
        return self._count > 0

    def add_optimiser(self, optimiser: Any) -> None:
        self.optimisers.add(optimiser)
        self.tape.weights.update({id(weight): weight for weight in weights_of(optimiser)})

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        with self.tape.paused(), self.notes.guard("watching a step"), torch.no_grad():
            yield

    def _variables(self) -> dict[str, int]:
        if not self._count and self._trainer is None:
            self._trainer = script.find_trainer(frames())
        counted = script.counters_of(self._trainer)
        return counted | script.integers(script.namespace(frames())) | counted

    def _fault(self, kind: Any, phase: Any, message: str, *, is_own: bool = True) -> Fault:
        return Fault(kind, phase, message, self._variables(), stack_of(), is_own=is_own)

    # The backward pass.

    def backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        if self.notes.has_caught:
            faults.stop(self.notes)
            return original(tensors, *args, **kwargs)
        loss, variables = math.nan, {}
        with self._unseen():
            loss, variables = self._before_backward(tensors)
        self.tape.call("backward", original, (tensors, *args), kwargs)
        for event in self.tape.segment.of_kind("backward")[-1:]:
            event.loss, event.scale, event.variables = loss, self._scale or 1, variables
        self._norms, self._is_unmeasured = {}, True
        return None

    def _before_backward(self, tensors: Any) -> tuple[float, dict[str, int]]:
        self.notes.ending.busy_pid = os.getpid()
        self.notes.tell("checked", "the loss, the gradients and the new weights of each step")
        earlier = self.tape.segment.of_kind("backward")
        if not earlier:
            probes = (x for optimiser in self.optimisers for x in weights_of(optimiser)[-1:])
            self._stale = {id(x) for x in probes if x.grad is not None and norms_of([x.grad])[0]}
        roots = [tensors] if torch.is_tensor(tensors) else filter(torch.is_tensor, tensors)
        loss = sum(float((x if x.element_size() > 2 else x.float()).sum().real) for x in roots)
        self._scale, loss = self.skips.unscaled(loss)
        if self._pending is None and (kind := self._stopping_kind([loss], "a loss")):
            self._pending = self._fault(kind, "forward", f"the loss is {_SPELLING[kind]}")
        if self._condition and "grad_norm" not in self._condition.co_names:
            self._ask("forward", loss + sum(event.loss for event in earlier))
        return loss, self._variables()

    def _stopping_kind(self, numbers: Sequence[float], what: str) -> str | None:
        if (kind := kind_of(numbers)) is None or kind in self.notes.stops_on:
            return kind
        advice = f"--stop-on {kind} stops there"
        self.notes.tell("note", f"{what} held {_SPELLING[kind]}, which passed; {advice}")
        return None

    def _ask(self, phase: str, loss: float, **measured: float) -> None:
        """Evaluates `--when`. The script's own `loss` is the one that its author has in mind."""
        if self._pending or not self._condition:
            return
        text, known = self.notes.settings["when"], script.namespace(frames(), with_globals=True)
        with suppress(Exception):
            loss = float(known["loss"])
        known |= script.counters_of(self._trainer) | measured | {"loss": loss}
        try:
            holds = bool(eval(self._condition, known))
        except Exception as error:
            self.notes.warn(f"--when could not be evaluated at some steps: {error}"[:300])
            return
        if holds:
            figures = {"loss": loss} | measured
            shown = ", ".join(f"{name} = {value:.4g}" for name, value in figures.items())
            self._pending = self._fault("when", phase, f"{text}, with {shown}")

    def follow_own_gradients(self, module: torch.nn.Module) -> None:
        """A weight's hook sees its gradient before DistributedDataParallel averages it."""
        self._own_sums = sums = self._own_sums if self._own_sums is not None else []

        @torch.utils.hooks.unserializable_hook
        def note(gradient: Tensor | None) -> None:
            if gradient is not None and not self.notes.has_caught:
                sums.append(
                    gradient.detach().sum(dtype=torch.promote_types(gradient.dtype, torch.float))
                )

        for weight in (weight for weight in module.parameters() if weight.requires_grad):
            weight.register_hook(note)

    # The gradients.

    def before_gradient_is_read(self) -> None:
        if self._is_unmeasured:
            self._is_unmeasured = False
            with torch.no_grad():
                self._gradient_norms(list(self.tape.weights.values()))

    def _gradient_norms(self, weights: Sequence[Any]) -> dict[Tensor, float]:
        new = [x for x in weights if id(x) not in self._norms and x.grad is not None]
        for weight, norm in zip(new, norms_of([weight.grad for weight in new])):
            self._norms[id(weight)] = norm / (self._scale or 1)
        return {weight: self._norms[id(weight)] for weight in weights if id(weight) in self._norms}

    def _judge_gradients(self, norms: dict[Tensor, float], preface: str = "") -> None:
        if self._pending or not (kind := self._stopping_kind([*norms.values()], "a gradient")):
            return
        is_own = not self._own_sums or not all(x.isfinite() for x in self._own_sums)
        message = f"{preface}the gradient of {self._named_among(norms)} holds {_SPELLING[kind]}"
        self._pending = self._fault(kind, "backward", message, is_own=is_own)
        for event in self.tape.segment.of_kind("backward")[-1:]:
            self._pending.stack = stack_of(event.summaries())

    def _named_among(self, norms: dict[Tensor, float]) -> str:
        *earlier, last = [weight for weight, norm in norms.items() if not math.isfinite(norm)]
        return self.names().of(last) + f" (one of {len(earlier) + 1})" * bool(earlier)

    def names(self) -> script.Names:
        called = [event.state.module for event in self.tape.recent if event.state]
        return script.Names(list(frames()), called, list(self.tape.weights.values()))

    def zero_grad(self, weights: list[Tensor]) -> None:
        """A script that skips its bad steps comes here, and never to an update."""
        with self._unseen():
            if self.tape.segment.of_kind("backward"):
                self._judge_gradients({} if self._scale else self._gradient_norms(weights))
                self._stop_if_pending(weights)
            self._stale -= set(map(id, weights))
            self.tape.add("op", partial(_clear_gradients, weights), is_root=True)

    def clip(self, call: Callable[[], object]) -> None:
        with self._unseen():
            self.before_gradient_is_read()
            self.tape.add("op", call, is_root=True)

    def unscale(self, optimiser: Any, scale: float) -> None:
        with self._unseen():
            self._gradient_norms(weights := weights_of(optimiser))
            self.tape.add("op", partial(_unscale_gradients, weights, scale), is_root=True)

    # The update.

    def update(self, optimiser: Any, step: Callable[[Any], Any], closure: Any = None) -> Any:
        """`step` takes the closure, inside which Lightning runs all the rest of a step."""
        event: Event | None = None

        def begin() -> None:
            nonlocal event
            with self._unseen():
                event = self._before_update(optimiser)

        def end() -> None:
            with self._unseen():
                self._after_update(event.function if event else None)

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
                if event and not self._failure:
                    self.on_failure(error, event)
                raise
            end()
        return result

    def _before_update(self, optimiser: Any) -> Event | None:
        if self.notes.has_caught:
            return None
        norms = self._gradient_norms(weights_of(optimiser))
        self._log(optimiser, norms)
        if self._scale and kind_of(norms.values()):  # The GradScaler skips this step.
            if preface := self.skips.note_skip(optimiser, self._scale):
                self._judge_gradients(norms, preface)
            self._stop_if_pending()
            return None
        self.skips.note_success(optimiser, self._scale)
        self._judge_gradients(norms)
        self._ask_with_norms(norms)
        event = self.tape.add("update", self._kept(optimiser))
        self._stop_if_pending()
        return event

    def _ask_with_norms(self, norms: dict[Tensor, float]) -> None:
        if self._condition and "grad_norm" in self._condition.co_names:
            self._ask("backward", self._loss(), grad_norm=total(norms.values()))

    def _kept(self, optimiser: Any) -> Update:
        """Its last update, and all that came before, can then no longer be replayed."""
        earlier = None
        for count, segment in enumerate(self.tape.segments, 1):
            updates: list[Any] = [event.function for event in segment.of_kind("update")]
            if earlier := next((x for x in updates if x.optimiser is optimiser), None):
                self.tape.drop_segments(count)
                break
        copies = self.notes.settings["copies_weights"] and not self.unreplayable
        return Update(optimiser, earlier, copies=copies)

    def _after_update(self, update: Any) -> None:
        if update:
            update.is_done = True
            self._judge_weights(update.moving, update.before)
        self._end_step()

    def _judge_weights(self, weights: list[Tensor], before: Callable[[Tensor], Any]) -> None:
        norms = dict(zip(weights, norms_of(weights)))
        self._logbook.set_norms("weights", self._groups_of(weights), [*norms.values()])
        for weight in (weight for weight in weights if not math.isfinite(norms[weight])):
            self._forgive_mask(weight, before(weight), norms)
        if kind := self._stopping_kind([*norms.values()], "a weight"):
            message = f"the new value of {self._named_among(norms)} holds {_SPELLING[kind]}"
            self._pending = self._fault(kind, "update", message, is_own=not faults.rank())
            self._stop_if_pending()

    @staticmethod
    def _forgive_mask(weight: Tensor, before: Tensor | None, norms: dict[Tensor, float]) -> None:
        """A weight may hold -inf from the start, for what is not allowed."""
        wrong = ~weight.isfinite()
        if before is not None and torch.equal(before[wrong], weight[wrong]):
            norms[weight] = 0

    def _end_step(self) -> None:
        self._failure = self._seen_by_script = None
        if self._own_sums:
            self._own_sums.clear()
        self.tape.end_segment()

    def before_weight_is_written(self) -> None:
        """With no optimiser, that is the script's update. It is not replayed."""
        if self.tape.segment.of_kind("backward") and not self.notes.has_caught:
            with torch.no_grad():
                norms = self._gradient_norms(weights := list(self.tape.weights.values()))
                self._log(None, norms)
                self._logbook.set_norms("weights", self._groups_of(weights), norms_of(weights))
                self._judge_gradients({} if self._scale else norms)
                self._ask_with_norms(norms)
                self._stop_if_pending()
            self._end_step()
            self.tape.drop_segments(len(self.tape.segments) - 1)

    def compiled(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls a compiled function. If the update is inside it, only its effects can be seen."""
        with self.tape.paused():
            versions = [(weight, weight._version) for weight in self.tape.weights.values()]
        result = self.tape.call("module", function, args, kwargs)
        with self._unseen():
            moved = [weight for weight, version in versions if weight._version != version]
            if moved and not self.notes.has_caught:
                self._after_compiled_update(moved, result)
        return result

    def _after_compiled_update(self, weights: list[Tensor], result: Any) -> None:
        self.refuse_replay("a compiled function updates the weights")
        results = result if isinstance(result, tuple | list) else [result]
        if losses := [x for x in results if torch.is_tensor(x) and x.numel() == 1][:1]:
            loss = self._before_backward(losses)[0]
            self.tape.add("backward", None).loss = loss
        self._norms = {}
        self._log(next(iter(self.optimisers), None), norms := self._gradient_norms(weights))
        self._judge_gradients(norms)
        self._ask_with_norms(norms)
        self._stop_if_pending()
        self._judge_weights(weights, lambda weight: None)
        self._end_step()

    def refuse_replay(self, reason: str) -> None:
        self.unreplayable = reason
        self.notes.warn(f"{reason}, so a bad step will be reported, but not opened as a graph")

    # The history.

    def _loss(self) -> float:
        passes = self.tape.segment.of_kind("backward")
        return sum(event.loss for event in passes) if passes else MISSING

    def _log(self, optimiser: Any, norms: dict[Tensor, float]) -> None:
        """Updates with no new pass between them share a row. Each kind of step has its own book."""
        if self.tape.segment.has_work or not self._logbook.length:
            self._count += 1
            self._logbook = self._logbooks.setdefault(id(optimiser), Logbook())
            rate = optimiser.param_groups[0].get("lr") if optimiser else None
            passes = self.tape.segment.of_kind("backward")
            variables = (passes and passes[-1].variables) or self._variables()
            self._logbook.add_row(variables, self._loss(), MISSING if rate is None else float(rate))
            self._stale &= set(map(id, norms))
            self._logbook.kept_gradients += bool(self._stale)
        self._logbook.set_norms("gradients", self._groups_of([*norms]), [*norms.values()])
        for weight in norms:
            del self._norms[id(weight)]

    def _groups_of(self, weights: Sequence[Tensor]) -> list[str]:
        if not all(id(weight) in self._groups for weight in weights):
            names, known = self.names(), [*self.tape.weights.values(), *weights]
            groups = module_groups([names.of(weight) for weight in known])
            self._groups = dict(zip(map(id, known), groups)) | self._groups
        return [self._groups[id(weight)] for weight in weights]

    # Faults.

    def on_failure(self, error: Exception, event: Event) -> None:
        with self._unseen():
            phase = event.kind if event.kind in ("backward", "update") else "forward"
            self._failure = self._fault("error", phase, _worded(error))
            self._failure.stack += stack_of(traceback.extract_tb(error.__traceback__))
            self._failure.events = [event]
            if "error" in self.notes.stops_on and not self.notes.has_caught:
                self._pending = self._pending or self._failure
                self._stop_if_pending([])
            advice = "--stop-on error stops there"
            self.notes.tell("handled", f"a step raised an error that the script handled; {advice}")

    def on_loss_read(self, loss: Tensor, maker: Event) -> None:
        """The script may end on seeing a NaN. If it goes on without it, it has handled it."""
        if (
            kind := kind_of([abs(loss.item())])
        ) in self.notes.stops_on and not self._seen_by_script:
            fault = self._seen_by_script = self._fault(
                kind, "forward", f"the loss is {_SPELLING[kind]}"
            )
            fault.events = [maker]
            self.notes.tell("handled", "the script saw a loss that was not finite, and left it out")

    def _stop_if_pending(self, unlogged: list[Tensor] | None = None) -> None:
        if self._pending:
            self._report(self._pending, unlogged)
            faults.stop(self.notes)

    def _report(self, fault: Fault, unlogged: list[Tensor] | None) -> None:
        self._pending = self._failure = None
        if unlogged is not None and self.tape.segment.of_kind("backward"):
            optimisers = (x for x in self.optimisers if self._logbooks.get(id(x)) is self._logbook)
            self._log(next(optimisers, None), self._gradient_norms(unlogged))
        else:
            self._count += unlogged is not None
        faults.report(self.notes, fault, self._count, self._logbook, partial(self._save, fault))
        self.tape.thread = None

    def _save(self, fault: Fault, folder: Path) -> list[str]:
        if self.unreplayable:
            raise ValueError(self.unreplayable)
        from .replaying import save_step

        return save_step(self.tape, self.names(), fault, folder, stale=bool(self._stale))

    def _at_end(self, error: BaseException | None) -> None:
        """The script may end amid a step: by an error, or on seeing a NaN itself."""
        if self.tape.thread is None or self.notes.has_caught:
            return
        with self._unseen():
            self.notes.ending.busy_pid = os.getpid()
            if self.tape.segment.of_kind("backward") and not self._scale:
                self._judge_gradients(self._gradient_norms(list(self.tape.weights.values())))
            if fault := self._pending or self._last_words(error):
                self._report(fault, list(self.tape.weights.values()))
            elif unfinished := self.skips.unfinished():
                self.notes.tell("note", unfinished)

    def _last_words(self, error: BaseException | None) -> Fault | None:
        errors = [cause for cause in causes(error) if isinstance(cause, Exception)]
        if self._failure and self._failure.message in map(_worded, errors):
            return self._failure
        latest = self.tape.latest
        if self._seen_by_script or not (errors and latest and latest.segment is self.tape.segment):
            return self._seen_by_script
        trace = errors[0].__traceback__
        variables = script.integers(
            script.namespace([frame for frame, _ in traceback.walk_tb(trace)][::-1])
        )
        variables |= script.counters_of(self._trainer)
        phase = "backward" if self.tape.segment.of_kind("backward") else "forward"
        stack = stack_of(traceback.extract_tb(trace))
        return Fault("error", phase, _worded(errors[0]), variables, stack, [latest])


def _worded(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _clear_gradients(weights: list[Tensor]) -> None:
    for weight in weights:
        weight.grad = None


def _unscale_gradients(weights: list[Tensor], scale: float) -> None:
    for gradient in (weight.grad for weight in weights if weight.grad is not None):
        gradient.mul_(1 / scale)
