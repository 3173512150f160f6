"""Decides which step has gone wrong, and reports it from the process that is to blame."""

import math
import os
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..ending import causes
from ..notes import (
    CLAIM,
    FACTS,
    HISTORY,
    Notes,
    save_tensors,
    show_traceback_if_asked,
    stack_of,
    write_json,
)
from .events import Event, Fault
from .logbook import Logbook
from .norms import kind_of
from .script import Names, Script
from .tape import Tape

_BLAME_SECONDS = 5  # How long a rank that was only handed a NaN leaves to the one that made it.
_SPELLING = {"nan": "NaN", "inf": "Inf"}
_UNCLEARED = "gradients from earlier steps had not been cleared, and the graph lacks them"


class Faults:
    """Each `check_` may make a fault `pending`. The first stands."""

    def __init__(self, notes: Notes, tape: Tape) -> None:
        self._notes, self._tape, self.script = notes, tape, Script()
        self.pending: Fault | None = None
        self.unreplayable: str | None = None  # Why no step of this script can be replayed.
        when = notes.settings["when"]
        self._condition = compile(when, "--when", "eval") if when else None
        # These two are the fault only if the script ends on them.
        self._failure: Fault | None = None
        self._seen_by_script: Fault | None = None
        self._own_sums: list[Tensor] = []  # Of this rank's gradients, before all-reduce.

    def names(self) -> Names:
        called = [event.state.module for event in self._tape.recent if event.state]
        return Names(self.script.frames(), called, self._tape.all_weights)

    def refuse_replay(self, reason: str) -> None:
        self.unreplayable = reason
        self._notes.warn(f"{reason}, so a bad step will be reported, but not replayed")

    def end_step(self) -> None:
        self._failure = self._seen_by_script = None
        self._own_sums.clear()

    def _here(self, kind: Any, phase: Any, message: str, *, is_own: bool = True) -> Fault:
        return Fault(kind, phase, message, self.script.integers(), stack_of(), is_own=is_own)

    # Numbers.

    def _stopping_kind(self, numbers: Iterable[float], what: str) -> str | None:
        if self.pending or (kind := kind_of(numbers)) is None:
            return None
        if kind in self._notes.stops_on:
            return kind
        advice = f"--stop-on {kind} stops there"
        self._notes.tell("note", f"{what} held {_SPELLING[kind]}, which passed; {advice}")
        return None

    def check_loss(self, loss: float) -> None:
        if kind := self._stopping_kind([loss], "a loss"):
            self.pending = self._here(kind, "forward", f"the loss is {_SPELLING[kind]}")

    def check_gradients(self, norms: Mapping[Tensor, float], preface: str = "") -> None:
        if kind := self._stopping_kind(norms.values(), "a gradient"):
            sums = self._own_sums
            is_own = not all(x.isfinite() for x in sums) if sums else not self._is_shared
            message = f"{preface}the gradient of {self._last_bad(norms)} holds {_SPELLING[kind]}"
            self.pending = self._here(kind, "backward", message, is_own=is_own)
            for event in self._tape.passes[-1:]:
                self.pending.stack = stack_of(event.summaries())

    def check_weights(self, norms: Mapping[Tensor, float], before: Callable[[Tensor], Any]) -> None:
        new = {
            x: n for x, n in norms.items() if not math.isfinite(n) and not _is_mask(x, before(x))
        }
        if kind := self._stopping_kind(new.values(), "a weight"):
            message = f"the new value of {self._last_bad(new)} holds {_SPELLING[kind]}"
            self.pending = self._here(kind, "update", message, is_own=not _rank())

    def _last_bad(self, norms: Mapping[Tensor, float]) -> str:
        *earlier, last = [weight for weight, norm in norms.items() if not math.isfinite(norm)]
        return self.names().of(last) + f" (one of {len(earlier) + 1})" * bool(earlier)

    def check_condition(self, loss: float, **measured: float) -> None:
        """It is asked at each backward pass or, if it needs `grad_norm`, once that is known."""
        condition = self._condition
        if self.pending or not condition or ("grad_norm" in condition.co_names) != bool(measured):
            return
        known = self.script.everything()
        with suppress(Exception):  # The script's own is the one that its author has in mind.
            loss = float(known["loss"])
        figures = {"loss": loss} | measured
        try:
            holds = bool(eval(condition, known | figures))
        except Exception as error:
            self._notes.warn(f"--when could not be evaluated at some steps: {error}"[:300])
            return
        if holds:
            shown = ", ".join(f"{name} = {value:.4g}" for name, value in figures.items())
            message = f"{self._notes.settings['when']}, with {shown}"
            self.pending = self._here("when", "backward" if measured else "forward", message)

    # Ranks.

    def follow_own_gradients(self, module: torch.nn.Module) -> None:
        """A weight's hook sees its gradient before DistributedDataParallel averages it."""

        @torch.utils.hooks.unserializable_hook
        def note(gradient: Tensor | None) -> None:
            if gradient is not None and not self._notes.has_caught:
                wide = torch.promote_types(gradient.dtype, torch.float)
                self._own_sums.append(gradient.detach().sum(dtype=wide))

        for weight in (weight for weight in module.parameters() if weight.requires_grad):
            weight.register_hook(note)

    @property
    def _is_shared(self) -> bool:
        """Whether gradients may have met those of other ranks unseen."""
        return _rank() is not None and self.unreplayable is not None

    # Errors, and the script's own tests.

    def note_failure(self, error: Exception, event: Event) -> None:
        phase = event.kind if event.kind in ("backward", "update") else "forward"
        self._failure = failure = self._here("error", phase, _worded(error))
        failure.stack += stack_of(traceback.extract_tb(error.__traceback__))
        failure.events = [event]
        self.pending = self.pending or (failure if "error" in self._notes.stops_on else None)
        advice = "--stop-on error stops there"
        self._notes.tell("handled", f"a step raised an error that the script handled; {advice}")

    def note_loss_read(self, loss: Tensor, maker: Event) -> None:
        """The script may end on seeing a NaN. If it goes on without it, it has handled it."""
        kind = kind_of([abs(loss.item())])
        if kind and kind in self._notes.stops_on and not self._seen_by_script:
            self._seen_by_script = self._here(kind, "forward", f"the loss is {_SPELLING[kind]}")
            self._seen_by_script.events = [maker]
            self._notes.tell("handled", "the script saw a loss that was not finite, and went on")

    def check_ending(self, error: BaseException | None) -> None:
        """The script may end amid a step: by an error, or on seeing a NaN itself."""
        errors = [cause for cause in causes(error) if isinstance(cause, Exception)]
        trace = errors[0].__traceback__ if errors else None
        self.script.last_frames = [frame for frame, _ in traceback.walk_tb(trace)][::-1]
        if self._failure and self._failure.message in map(_worded, errors):
            self.pending = self.pending or self._failure
        self.pending, tape = self.pending or self._seen_by_script, self._tape
        if not self.pending and errors and tape.latest and tape.latest.segment is tape.segment:
            phase = "backward" if tape.passes else "forward"
            self.pending = fault = self._here("error", phase, _worded(errors[0]))
            fault.stack, fault.events = stack_of(traceback.extract_tb(trace)), [tape.latest]

    # The report.

    def report(self, fault: Fault, logbook: Logbook) -> None:
        self._notes.wait_for(CLAIM, 0 if fault.is_own else _BLAME_SECONDS)
        self._notes.catch(fault.message, partial(self._described, fault, logbook))

    def _described(self, fault: Fault, logbook: Logbook) -> dict[str, Any]:
        (folder := self._notes.scratch / f"model-step-{os.getpid()}").mkdir()
        save_tensors(folder / HISTORY, logbook.as_tensors())
        remarks = self._save_step(fault, folder) + [_UNCLEARED] * bool(logbook.uncleared)
        if not fault.is_own and fault.phase == "backward":
            remarks.append("no rank on this machine was seen to make it, so none is named")
        write_json(folder / FACTS, {"name": "a step of training", "notes": remarks})
        caught = {key: getattr(fault, key) for key in ("kind", "phase", "message", "variables")}
        caught |= {"stack": fault.stack, "method": "step", "call": logbook.count}
        caught |= {"inputs": next(folder.glob("call-*")).name, "model": folder.name}
        return caught | {"rank": _rank() if fault.is_own else None}

    def _save_step(self, fault: Fault, folder: Path) -> list[str]:
        from .replaying import save_no_step, save_step

        reason = self.unreplayable
        try:
            if reason is None:
                return save_step(self._tape, self.names(), fault, folder)
        except Exception as error:
            show_traceback_if_asked()
            reason = str(error)[:300]
        save_no_step(folder)
        return [f"the graph is empty, since the step could not be replayed: {reason}"]


def _is_mask(weight: Tensor, before: Tensor | None) -> bool:
    """A weight may hold -inf from the start, for what is not allowed."""
    wrong = ~weight.isfinite()
    return before is not None and torch.equal(before[wrong], weight[wrong])


def _rank() -> int | None:
    is_one_of_many = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_one_of_many else None


def _worded(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]
