"""What `validate` finds."""

from ...engine.ir.origin import Source
from ...engine.records import record
from .common import Caller
from .judgement import Judged


@record
class Defect:
    """A problem or a warning. `node` is None for the file as a whole."""

    node: str | None
    index: int | None
    op: str | None
    frames: tuple[Caller, ...]  # For a function with several callers, the first.
    module: str
    source: Source | None
    message: str


@record
class Validation(Judged):
    """A problem stops the model from loading or running, and a warning does not.

    Both are in graph order, with those of the whole file first.
    """

    problems: tuple[Defect, ...]
    warnings: tuple[Defect, ...]
    runtime: str | None  # Who was asked to load it.
    loads: bool | None  # Its answer.
    note: str | None  # What could not be checked.
