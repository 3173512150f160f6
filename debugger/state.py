"""Everything that one debugging session knows. Commands are functions over it."""

from dataclasses import dataclass, field
from functools import cached_property

from ..engine.errors import GraphdbgError
from ..engine.execution.machine import Machine
from ..engine.fusion.plan import Plan
from ..engine.inputs import BoundInputs
from ..engine.ir.graph import Model
from .breakpoints.points import Breakpoints
from .history.accounting import Accounts
from .history.timeline import Timeline
from .lookup.expressions.parsing import Expression, parse, parse_name
from .lookup.locations import Locations
from .lookup.names import Names, with_suffix
from .lookup.scope import Scope
from .results.stops import Halt


@dataclass(eq=False)
class State:
    model: Model
    inputs: BoundInputs
    dims: dict[str, int]  # As the user gave them.
    timeline: Timeline
    names: Names
    locations: Locations
    fuse: bool = False
    points: Breakpoints = field(default_factory=Breakpoints)
    accounts: Accounts = field(default_factory=Accounts)
    halt: Halt = field(default_factory=lambda: Halt("start"))  # Why the last move ended.
    frames_up: int = 0  # How far `up` has gone from the innermost frame.
    interrupt_at: int | None = None  # The clock at which the next move acts as if interrupted.
    edit_texts: dict[int, str] = field(default_factory=dict)  # Every edit ever made, by id.

    @property
    def now(self) -> Machine:
        return self.timeline.now

    @cached_property
    def plan(self) -> Plan:
        """It is run only if `fuse` is set."""
        return Plan(self.now.dispatcher)

    def scope(self) -> Scope:
        """The view from the selected frame."""
        return Scope(self.timeline, self.names, depth=self.now.depth - self.frames_up)

    def parse(self, text: str) -> Expression:
        """A tensor's name needs no backticks when it is all that was typed."""
        name = text.strip()
        if not name:
            raise GraphdbgError("give an expression, such as $in0 or a tensor's name")
        if name in self.names.graphs_by_name and not name.isdecimal() and name[0] not in "$%":
            return parse_name(name)
        try:
            return parse(name)
        except GraphdbgError:
            if with_suffix(name, self.names.graphs_by_name):
                return parse_name(name)
            raise
