"""What a search knows so far. Each finding goes here at once, as the search may be interrupted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ....engine.ir.graph import Node
from ....engine.ir.origin import Source
from ....engine.ir.traced import TracedOp
from ....engine.runtimes.base import Engine
from ...results.bisection import Verdict
from ..parts.judging import Symptom
from ..parts.reference import Part


@dataclass(slots=True)
class Progress:
    verdict: Verdict | None = None
    symptom: Symptom | None = None
    level: str | None = None  # The lowest at which it is wrong.
    optimizers: Sequence[str] = ()  # Those that the cure turns off.
    culprit: Engine | None = None  # Whoever gets `part` wrong.
    cure: Engine | None = None  # It was tried on the whole model.
    part: Part | None = None  # The smallest that shows the fault.
    nodes: Sequence[Node] = ()
    ops: Sequence[TracedOp] = ()  # The same, as a compiler has traced them.
    error_elsewhere: float | None = None  # What is left when `nodes` give the right results.
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # What an all-clear would leave out.

    @property
    def source(self) -> Source | None:
        """The last of the user's lines that are to blame."""
        sources = (blamed.origin.source for blamed in reversed(self.ops or self.nodes))
        return next(filter(None, sources), None)
