"""Mending a model that a conversion to lower precision has spoilt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...debugger.lookup.names import unquoted
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.fixing import show_fixed
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.fixing import Fixed

_EXAMPLE = "fix --to float16 -o half.onnx"
_FIX = Usage(
    Parameter("[ORIGINAL]", like="MODEL"),
    Parameter("-o FILE", "Where to write the fixed model.", name="out"),
    Parameter("[--to float16]", "MODEL is the original: convert it first."),
    Parameter("[--error E]", "The error to reach; by default 0.01, or 0.1 for classes.", like="R"),
    Parameter("[--output NAME]", "The output to judge by; by default the first."),
    Parameter(
        "[--metric l2|cosine|kl|top1|classes]",
        "How to measure it; by default l2, or classes for class scores if no --error is given.",
    ),
    Parameter("[--max-size SHARE]", "A limit, as a share of the original's size.", like="R"),
    Parameter("[--max-time SHARE]", "A limit, as a share of its time on onnxruntime.", like="R"),
    Parameter("[--mask EXPR]", "Count the output only where this is true."),
    Parameter("[--no-runtime]", "Neither fit the model to onnxruntime nor check it there."),
    Parameter("[-i FILE]...", name="inputs", prompt_only=True),
)


@also_subcommand(
    "mend a float16 or quantised model",
    "Write the fastest small version of MODEL that is within --error of ORIGINAL.\n\n"
    "Each -i file, or file in an -i folder, is one sample; of several, some are held back to "
    "judge by. Exits 1 if any misses the error, or a limit is not kept; the best model is "
    "still written.",
    rank=37,
    has_banner=False,
)
# It is not recorded: it changes nothing in the session, and may take minutes.
@command("fix", "Diagnose", show_fixed, _FIX, example=_EXAMPLE, recorded=False)
def fix(
    shell: Shell,
    original: str | None = None,
    *,
    out: str,
    inputs: list[str] | None = None,
    output: str | None = None,
    no_runtime: bool = False,
    **options: Any,
) -> Fixed:
    """Mend a converted model: write the fastest small one that is near enough to the original.

    This model was made from ORIGINAL in float16, bfloat16, int8 or 4 bits; or it is the original,
    and --to converts it. The fixed model is checked here and on onnxruntime, and written to -o.
    Each -i file, or file in an -i folder, is a sample, by default those of the session; of several,
    some are held back to judge by. Ctrl-C writes the best so far. Edits do not apply.
    """
    return shell.session.fix(
        None if original is None else shell.path_to_read(original),
        shell.path_to_write(out),
        inputs=inputs and list(map(unquoted, inputs)),
        output=output and unquoted(output),
        runtime=not no_runtime,
        **options,
    )
