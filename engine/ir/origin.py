"""Where a node came from in the code that made the model."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

DEEPEST_MODULE = 32  # The rest of a longer path is one name.
_INSIDE_TORCH = re.compile(r"(^|-packages/)torch/")
_PYTHON_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d{1,9}).*(?:\n {4}(.*))?', re.MULTILINE)


def lineage(module: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, for `a.b.c`."""
    parts = module.split(".", DEEPEST_MODULE) if module else []
    return [".".join(parts[: at + 1]) for at in range(len(parts))]


def is_inside_torch(file: str) -> bool:
    return bool(_INSIDE_TORCH.search(file))


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


def python_frames(stack_trace: str) -> tuple[Source, ...]:
    """The frames of a stack as Python prints one."""
    return tuple(
        Source(file.replace("\\", "/"), int(line), code.strip())
        for file, line, code in _PYTHON_FRAME.findall(stack_trace)
    )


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
    variables: Mapping[str, Any] = field(default_factory=dict)  # See `variables.py`.
    start: LineRun | None = None  # Of a later part, the first.
    afterwards: Mapping[str, Any] | None = None  # The variables once the line has run.
    # The variables that the running expression names: as its own operands, and anywhere in it.
    names_read: Callable[[], tuple[set[str], set[str]]] | None = None

    def outwards(self) -> Iterator[LineRun]:
        """Itself, its caller's line, and so on."""
        line: LineRun | None = self
        while line is not None:
            yield line
            line = line.call.caller


@dataclass(frozen=True, slots=True)
class NodeOrigin:
    """Filled by the node's loader, as far as the file tells."""

    module: str = ""  # A dotted path such as `encoder.layer.0.attention`; empty at the top.
    stack: tuple[Source, ...] = ()  # The Python frames, outermost first.
    text: str | None = None  # The node as written, where a file has one line for each.
    line: int | None = None  # The number of that line.
    gradient_of: str | None = None  # In a backward pass: the forward op, whose origin this is.
    modules: tuple[str, ...] = ()  # In an export: the modules being called, outermost first.
    line_run: LineRun | None = field(default=None, compare=False, repr=False)  # In a recorded run.

    @property
    def source(self) -> Source | None:
        """The innermost line of the user's own code, as opposed to PyTorch's layers."""
        frames = (frame for frame in reversed(self.stack) if not is_inside_torch(frame.file))
        return next(frames, None)
