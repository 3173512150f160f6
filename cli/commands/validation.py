"""Asking whether the model will load where it is shipped."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..language.table import command
from ..language.usage import Parameter
from ..render.validation import show_validation
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.validation import Validation

_PROVIDER = Parameter("[--provider NAME]", "The onnxruntime execution provider to check for.")


@also_subcommand(
    "list why onnxruntime would refuse it",
    "List what would stop onnxruntime from loading or running MODEL. Exits 1 on a problem.",
    rank=15,
)
# It is not recorded: it changes nothing, and its answer depends on the installed onnxruntime.
@command("validate", "Diagnose", show_validation, _PROVIDER, recorded=False)
def validate(shell: Shell, provider: str | None = None) -> Validation:
    """List what would stop onnxruntime from loading or running the model.

    Nothing is run. Each problem names its node and what to change: a wrong declared type, a dtype,
    op or attribute that the opset lacks, a version that is too new, a missing kernel, or a failure
    that `shapes` predicts. Warnings are for what runs but is seldom meant, such as training mode.
    Edits do not apply.
    """
    return shell.session.validate(provider)
