"""Instructions as text, which is what `disasm` shows."""

from dataclasses import field

from ..records import record


@record
class ListedInstruction:
    primitive: str
    text: str


@record
class Listing:
    """`lines` has one entry for each instruction of the trace or the function.

    The three parts together load, unless an instruction failed, is opaque, uses a cell, or holds
    a table of more than `spelling.LONGEST_LITERAL` elements, whose data is shown as `...`.
    """

    header: tuple[str, ...]
    lines: tuple[ListedInstruction, ...]
    footer: tuple[str, ...]
    labels: dict[int, str] = field(default_factory=dict)  # By the line that each stands before.
