"""An op as a compiler has traced it from the user's code."""

from typing import NamedTuple

from .origin import NodeOrigin


class TracedOp(NamedTuple):
    """It need not be a node of the recorded graph, as a compiler rewrites some calls."""

    name: str
    origin: NodeOrigin
    repeat: int = 0  # How many with the same name and origin come before it in its graph.
