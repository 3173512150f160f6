"""The first thing to run on a model that is wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.findings import show_diagnosis
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.diagnosis import Diagnosis

_DIAGNOSE = Usage(
    Parameter("[OTHER]", like="MODEL"),
    Parameter("[--causal]", "No position may depend on later ones."),
)


@also_subcommand(
    "start here: find what is wrong",
    "Run every check that applies to MODEL, and list what is wrong, where, and what to change.\n\n"
    "It needs no second model; with OTHER it compares the two as well. Exits 1 on a finding.",
    rank=5,
)
# It is not recorded: it changes nothing, and its answer depends on the installed onnxruntime.
@command("diagnose", "Diagnose", show_diagnosis, _DIAGNOSE, recorded=False)
def diagnose(shell: Shell, other: str | None = None, causal: bool = False) -> Diagnosis:
    """Run every check that applies, and list what is wrong, gravest first.

    It does what validate, scan and bisect do, and compare if there is an OTHER. With the model as
    its own reference it also finds: rows that depend on other rows or on their padding, training
    mode, weights that were not loaded, inputs unlike those in training, inputs that are never
    read, and a loss over all pairs. With --causal, or for a decoder with a cache, it finds
    positions that see later ones; with --backward, weights that cannot learn.
    Each finding has a cure, and the commands that lead to the evidence. A note may be intended.
    Ctrl-C gives what is known so far. Edits do not apply.
    """
    if other is not None and other.lower() not in ("onnxruntime", "uncached"):
        other = str(shell.path_to_read(other))
    return shell.session.diagnose(other, causal=causal, capture=shell.capture)
