"""Comparing with another run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...debugger.lookup.names import unquoted
from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.runtimes import engine_names
from ...sample_graphs import samples
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.comparison import show_comparison
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.comparison import Compared


_COMPARE = Usage(
    Parameter(
        "OTHER",
        like="MODEL",
        also=[*engine_names(), "uncached"],
        missing="what to compare with: a model, an engine such as `onnxruntime`, or saved tensors",
    ),
    Parameter("[--other-input FILE]...", "As -i, for OTHER alone; repeatable.", name="own"),
    Parameter("[--mask EXPR]", "Compare only where this is true."),
    Parameter("[--rtol R]", "The relative tolerance; the default suits the dtype."),
    Parameter("[--atol A]", "The absolute tolerance.", like="R"),
    Parameter("[--error E]", "Pass if the output is off by no more than this.", like="R"),
    Parameter("[--output NAME]", "The output to judge by; by default the first."),
    Parameter("[--metric l2|cosine|kl|top1|classes]", "How to measure that output's error."),
    Parameter(
        "[--sort total|created|impact]",
        "By a tensor's whole error, by what its own node adds, or by what that does to the output.",
    ),
    Parameter("[--by tensor|module]", "Give a row for each tensor, or for each module."),
    Parameter("[--top N]", "Give only the first N rows."),
)


@also_subcommand(
    "say what differs between two models",
    "Compare MODEL with OTHER: a model, an engine such as `onnxruntime`, or saved tensors. List "
    "each fault with its share of the output's error.\n\nExits 1 if the two differ.",
    rank=30,
)
@command("compare", "Diagnose", show_comparison, _COMPARE, example="compare onnxruntime")
def compare(shell: Shell, other: str, own: Sequence[str] = (), **options: Any) -> Compared:
    """Say what differs between this run and another.

    OTHER is a second model, an engine such as `onnxruntime`, or a file of saved tensors. Each fault
    is listed with both sides' lines and its share of the output's error. Inputs that differ, from
    --other-input or in that file, are named first. Several samples give one verdict over all.
    In the table, `total` is a tensor's relative L2 error, `created` the error that its node makes
    from the other side's inputs, and `impact` what that alone does to --output, in --metric.
    --mask, such as attention_mask, selects the positions that count. Edits apply to this side.
    With --generate both sides get the same tokens, and it finds the first that would differ;
    `compare uncached` checks each step against a run over all tokens, without the cache.
    """
    is_word = other.lower() in (*engine_names(), "uncached")
    side = other if is_word else shell.path_to_read(other)
    is_bare = other.isalpha() and not Path(side).exists() and other.lower() not in samples()
    if is_bare and not is_word and (hint := did_you_mean(other, engine_names())):
        raise GraphdbgError(f"there is no engine, file or sample {other}{hint}")
    return shell.session.compare(side, other_inputs=[*map(unquoted, own)], **options)
