"""Profiles, the fused plan, and what the kernels run on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.session.facts import GraphInfo
from ..render.facts import show_graph
from ..table import command

if TYPE_CHECKING:
    from ..shell import Shell


@command("info", "Graph", show_graph, key="graph", example="info")
def info(shell: Shell, text: str) -> GraphInfo:
    """Show the model."""
    return shell.session.info_graph()
