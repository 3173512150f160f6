"""What inference found."""

from dataclasses import field

from ..dtypes import DType
from ..records import record
from ..values import Dim


@record
class Problem:
    """A node that will fail when it is reached, or whose declared shape is wrong."""

    node: str
    index: int
    op: str
    message: str

    def __str__(self) -> str:
        return f"{self.node or f'@{self.index}'} ({self.op}): {self.message}"


@record
class Constraint:
    """A condition on symbols that a node needs."""

    text: str
    node: str
    index: int


@record
class ShapeReport:
    """The shapes, problems and constraints that inference found.

    A tensor of a body or function has the sizes that all its iterations and calls share.
    """

    shapes: dict[str, tuple[Dim, ...] | None]  # None where not even the rank is known.
    dtypes: dict[str, DType]
    upper_bounds: dict[str, tuple[Dim, ...]]  # For the tensors with a bounded data-dependent size.
    problems: tuple[Problem, ...]
    constraints: tuple[Constraint, ...]
    unbound: tuple[str, ...]
    # False if these are only the file's declarations. A replay does not compare it.
    inferred: bool = field(default=True, metadata={"volatile": True})
