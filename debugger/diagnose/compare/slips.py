"""The error that one tensor creates, as something to put into a healthy run."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ....engine.execution.frames import Place
from ....engine.execution.machine import Machine
from ....engine.values import Value
from .gradients import is_real


class Site(NamedTuple):
    """One pass of one tensor in a run."""

    callers: Place
    iteration: int | None
    name: str

    @staticmethod
    def of(machine: Machine, depth: int, name: str) -> "Site":
        return Site(machine.place[:depth], machine.frames[depth].iteration, name)


@dataclass(frozen=True, slots=True)
class Slip:
    """A value as it should be, and as our nodes make it from the right inputs."""

    right: Value  # With None, `wrong` replaces whatever is there.
    wrong: Value

    @np.errstate(all="ignore")
    def applied_to(self, value: Value) -> Value:
        """In a loop, the value already holds the errors of earlier passes, and keeps them."""
        sides = (value, self.right, self.wrong)
        if not all(is_real(side) and side.shape == value.shape for side in sides):
            return self.wrong
        moved = np.where(value == self.right, self.wrong, self.wrong + (value - self.right))
        return moved.astype(value.dtype)


Slips: TypeAlias = dict[Site, Slip]  # Of one tensor in each of its passes, or of one fault.
