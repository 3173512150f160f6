"""The cures that `fix` can carry out, with its whole command line wherever it can be run."""

import shlex
from dataclasses import replace
from itertools import pairwise

from ..results.judgement import Finding, Judgement
from ..run import Run

WIDEN = "keep these nodes in float32"
RESTORE = "keep the most harmful ops in float"
_UNNAMED = "ORIGINAL"
_OF_A_LOOP = frozenset(("--generate", "--carry"))  # `fix` judges by one run.


def fix_command(run: Run, other: str, *, is_original: bool = False) -> str | None:
    """For a converted model and its original. None if `fix` or a command line cannot take them.

    The run's model is the converted one, unless it `is_original`.
    """
    if not (run.opening and run.model.format.runs_on_onnxruntime):
        return None
    models = [run.opening[0], other][:: -1 if is_original else 1]
    options = [word for last, word in pairwise(run.opening) if _OF_A_LOOP.isdisjoint((last, word))]
    return shlex.join(["graphdbg", "fix", *models, *options, "-o", "fixed.onnx"])


def cure_for_overflow(run: Run) -> str:
    """Where the original is not known."""
    if not run.model.format.runs_on_onnxruntime:
        return f"{WIDEN} or bfloat16; `widen` tries that at the prompt"
    way = fix_command(run, _UNNAMED) or f'session.fix({_UNNAMED}, "fixed.onnx")'
    return f"{WIDEN}, with `{way}`, where {_UNNAMED} is the model that it was converted from"


def with_fix(verdict: Judgement, command: str | None) -> Judgement:
    def completed(finding: Finding) -> Finding:
        lead = next((x for x in (WIDEN, RESTORE) if str(finding.cure).startswith(x)), None)
        return replace(finding, cure=f"{lead}, with `{command}`") if lead else finding

    return replace(verdict, findings=(*map(completed, verdict.findings),)) if command else verdict
