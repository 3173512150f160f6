"""Where a node came from in the code that made the model."""

import re
from dataclasses import dataclass

_INSIDE_TORCH = re.compile(r"(^|-packages/)torch/")


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


@dataclass(frozen=True, slots=True)
class NodeOrigin:
    """Filled by the node's loader, as far as the file tells."""

    module: str = ""  # A dotted path such as `encoder.layer.0.attention`; empty at the top.
    stack: tuple[Source, ...] = ()  # The Python frames, outermost first.
    text: str | None = None  # The node as written, where a file has one line for each.
    line: int | None = None  # The number of that line.

    @property
    def source(self) -> Source | None:
        """The innermost line of the user's own code, as opposed to PyTorch's layers."""
        frames = (frame for frame in reversed(self.stack) if not _INSIDE_TORCH.search(frame.file))
        return next(frames, None)
