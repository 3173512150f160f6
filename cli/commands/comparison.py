"""Comparing with another run, and cutting out a reproducer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.lookup.names import unquoted
from ...engine.errors import GraphdbgError
from ..render.comparison import show_comparison, show_reproducer
from ..shell.arguments import real, required, with_options, words
from ..shell.table import command

if TYPE_CHECKING:
    from ...debugger.results.comparison import Compared, Reproducer
    from ..shell.shell import Shell


@command(
    "compare",
    "Diagnose",
    show_comparison,
    usage="OTHER [--rtol R] [--atol A] [--sort total|created|impact] [--mask EXPR]",
    example="compare onnxruntime",
    completes="file",
    words=("onnxruntime", "--rtol", "--atol", "--sort", "--mask", "total", "created", "impact"),
)
def compare(shell: Shell, text: str) -> Compared:
    """Find where this run parts from another.

    OTHER is a second model, `onnxruntime`, or an .npz or .safetensors of expected tensors.
    Tensors are matched by name. `total` is a tensor's relative L2 error, `created` the error that
    its node makes from the other side's inputs, and `impact` what that alone does to the outputs.
    A tensor is past tolerance if any element fails `allclose`; the default suits the dtype.
    --mask, such as attention_mask, selects the positions that count. Edits apply to this side.
    """
    name, options = with_options(text, valued=("rtol", "atol", "sort"), phrases=("mask",))
    required(name, "what to compare with: a model, `onnxruntime`, or a file of tensors")
    rtol, atol = (real(options[key]) if key in options else None for key in ("rtol", "atol"))
    return shell.session.compare(
        name if name.lower() == "onnxruntime" else shell.path_to_read(name),
        rtol=rtol,
        atol=atol,
        sort=options.get("sort", "total").lower(),
        mask=options.get("mask"),
    )


@command(
    "repro",
    "Diagnose",
    show_reproducer,
    usage="DIR [FROM [TO]]",
    example="repro bug",
    completes="file",
)
def repro(shell: Shell, text: str) -> Reproducer:
    """Write the current node, or a range of nodes, as a reproducer.

    DIR gets model.onnx, the real inputs, our outputs, and a run.py that needs only onnxruntime
    and numpy. It is run once, to say whether the failure, the NaN or Inf, or a disagreement shows
    there. FROM and TO are locations in one graph; quote one that has spaces.
    """
    folder, *locations = words(required(text, "a folder to write to"))
    if len(locations) > 2:
        raise GraphdbgError("give a folder and at most two locations; quote one that has spaces")
    return shell.session.repro(shell.path_to_write(folder), *map(unquoted, locations))
