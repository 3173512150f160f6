"""Comparing with another run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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
        also=["onnxruntime", "uncached"],
        missing="what to compare with: a model, `onnxruntime`, or a file of tensors",
    ),
    Parameter("[--rtol R]", "The relative tolerance; the default suits the dtype."),
    Parameter("[--atol A]", "The absolute tolerance.", like="R"),
    "[--sort total|created|impact]",
    Parameter("[--mask EXPR]", "Compare only where this is true."),
    Parameter("[--output NAME]", "The output that impact is on; by default the first."),
    "[--metric l2|cosine|kl|top1]",
    "[--by tensor|module]",
    Parameter("[--top N]", "Give only the first N rows."),
)


@also_subcommand(
    "find where two runs part",
    "Compare MODEL with OTHER: a model, `onnxruntime`, or a file of expected tensors.\n\n"
    "Exits 1 if a tensor is past the tolerance, or onnxruntime gets the whole model wrong.",
    rank=30,
)
@command("compare", "Diagnose", show_comparison, _COMPARE, example="compare onnxruntime")
def compare(shell: Shell, other: str, **options: Any) -> Compared:
    """Find where this run parts from another.

    OTHER is a second model, `onnxruntime`, or an .npz, .safetensors or .pb of expected tensors.
    Tensors are matched by name; a file's key may also name a module, as PyTorch's hooks do.
    Against model.pt2 or model.py:build they are paired by value, to find the op exported wrongly.
    `total` is a tensor's relative L2 error, `created` the error that its node makes from the
    other side's inputs, and `impact` what that alone does to --output, in --metric.
    --by module keeps the worst row of each module, and --top the first N.
    A tensor is past tolerance if any element fails `allclose`; the default suits the dtype.
    --mask, such as attention_mask, selects the positions that count. Edits apply to this side.
    onnxruntime runs node by node, and then once as a whole with its optimisers on.
    With --generate both sides get the same tokens, and it finds the first that would differ;
    `compare uncached` checks each step against a run over all tokens, without the cache.
    """
    is_word = other.lower() in ("onnxruntime", "uncached")
    return shell.session.compare(other if is_word else shell.path_to_read(other), **options)
