"""The calls of Python functions, and the runs of their lines, that made a graph's nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .origin import Source
    from .variables import Held


@dataclass(eq=False, repr=False, slots=True)
class PythonCall:
    """One call of one of the user's functions."""

    function: str  # Such as `Block.forward`.
    module: str
    caller: LineRun | None
    # The rest is known only of a recorded run.
    names: Sequence[str] = ()  # Of the function's variables.
    first_line: int = 0
    file_lines: Sequence[str] = ()
    ending: LineRun | None = None  # Where it returned, with the variables that it had then.


@dataclass(eq=False, repr=False, slots=True)
class LineRun:
    """One run of one line in a call, or a later part of such a run."""

    call: PythonCall
    source: Source
    variables: Mapping[str, Held] = field(default_factory=dict)
    start: LineRun | None = None  # Of a later part, the first.
    afterwards: Mapping[str, Held] | None = None  # The variables once the line has run.
    # The variables that the running expression names: as its own operands, and anywhere in it.
    names_read: Callable[[], tuple[set[str], set[str]]] | None = None

    def outwards(self) -> Iterator[LineRun]:
        """Itself, its caller's line, and so on."""
        line: LineRun | None = self
        while line is not None:
            yield line
            line = line.call.caller
