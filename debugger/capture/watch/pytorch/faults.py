"""Reports the step at which training went wrong, from the process that is to blame."""

import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from ..notes import CLAIM, FACTS, HISTORY, Notes, save_tensors, show_traceback_if_asked, write_json
from .events import Event
from .logbook import Logbook

_BLAME_SECONDS = 15  # How long a rank that was only handed a NaN leaves to the one that made it.
_SAVING_SECONDS = 3600


@dataclass
class Fault:
    kind: Literal["nan", "inf", "error", "when"]
    phase: Literal["forward", "backward", "update"]
    message: str
    variables: dict[str, int]
    stack: list[dict[str, Any]]
    events: list[Event] = field(default_factory=list)  # To replay, besides the step's roots.
    is_own: bool = True  # False where it came from another rank, or is the same on all.


def kind_of(numbers: Iterable[float]) -> Literal["nan", "inf"] | None:
    wrong = [number for number in numbers if not math.isfinite(number)]
    return None if not wrong else "nan" if any(map(math.isnan, wrong)) else "inf"


def rank() -> int | None:
    is_one_of_many = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_one_of_many else None


def report(
    notes: Notes,
    fault: Fault,
    number: int,
    logbook: Logbook,
    save_step: Callable[[Path], list[str]],
) -> None:
    """`save_step` writes the graph and its inputs into a folder, and gives notes on them."""
    deadline = time.monotonic() + _BLAME_SECONDS * (not fault.is_own)
    while time.monotonic() < deadline and not (notes.scratch / CLAIM).exists():
        time.sleep(0.02)

    def describe() -> dict[str, Any]:
        (folder := notes.scratch / f"model-step-{os.getpid()}").mkdir()
        save_tensors(folder / HISTORY, logbook.as_tensors())
        try:
            remarks = save_step(folder)
        except Exception as error:
            show_traceback_if_asked()
            remarks = [f"the step could not be replayed: {str(error)[:300]}"]
        if not fault.is_own and fault.phase == "backward":
            remarks.append("this rank's own gradients were finite until they met the others'")
        write_json(folder / FACTS, {"name": "the training step", "notes": remarks})
        inputs = next((file.name for file in folder.glob("call-*")), None)
        caught = {key: getattr(fault, key) for key in ("kind", "phase", "message", "variables")}
        caught |= {"stack": fault.stack, "method": "step", "call": number, "inputs": inputs}
        return caught | {"model": folder.name, "rank": rank() if fault.is_own else None}

    notes.catch(fault.message, describe)


def stop(notes: Notes) -> None:
    """Another rank may still be saving the step, and must not be ended by its launcher."""
    if not notes.keeps_all:
        notes.ending.stop(_SAVING_SECONDS)
