"""What a format finds wrong with a model, without running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .shape_report import ShapeReport


class Flaw(NamedTuple):
    node: int | None  # Its index, or None for the file as a whole.
    message: str


class Inquiry(NamedTuple):
    """What a check is given, beside the model."""

    provider: str | None
    shapes: Callable[[], ShapeReport]  # Inferred at the first call.
    # For one set of inputs. That is quicker, and what is wrong for all sizes is wrong for these.
    sample_shapes: Callable[[], ShapeReport]
    progress: Callable[[float], None]  # Takes the share that is done, and may raise to interrupt.


class Verdict(NamedTuple):
    """A problem stops the model from loading or running on its runtime. A warning does not."""

    problems: Sequence[Flaw] = ()
    warnings: Sequence[Flaw] = ()
    runtime: str | None = None  # Who was asked to load it, with the version and the provider.
    loads: bool | None = None  # Its answer.
    note: str | None = None  # What could not be checked.
    checked: str = "the graph, its types and its shapes"
