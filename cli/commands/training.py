"""`info training`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...engine.errors import GraphdbgError
from ..language.table import command
from ..render.training import show_training
from ..shell.shell import Shell

if TYPE_CHECKING:
    from ...debugger.results.training import Training


# It is not recorded: a recording names the graph and its inputs, and not their capture.
@command("info training", "Graph", show_training, key="training", recorded=False)
def info_training(shell: Shell) -> Training:
    """Draw the steps that led to a captured step of training.

    It shows the loss, the learning rate, and the norms of the gradients and the weights by module,
    and says whether they were steady or had been growing.
    """
    from ...debugger.diagnose.trends import training_of

    if not (shell.capture and shell.capture.history):
        raise GraphdbgError(
            "info training needs a capture of training, which `graphdbg exec` makes"
        )
    return training_of(shell.capture.history)
