"""A capture's fault must not pass for an all-clear, just because it does not show here."""

from ...results.judgement import Finding, Judgement
from .evidence.case import Case


def check(case: Case) -> Judgement:
    caught = case.capture and case.capture.caught
    if caught is None or case.has_found("invalid", "error", "nonfinite", "runtime"):
        return Judgement()
    # Inputs that had to be converted or generated here were the cause there.
    inputs = case.run.inputs
    mended = [*inputs.notes, *(f"{name} was not given" for name in inputs.generated)]
    message = f"{caught.message.rstrip('.')}. That does not happen here"
    message += f", where the inputs are mended: {'; '.join(mended)}" * bool(mended)
    finding = Finding(
        "nonfinite" if caught.kind in ("nan", "inf") else "error",
        f"The program's call {caught.verdict}",
        message,
        cure="give the inputs as `info graph` declares them" if mended else None,
        commands=("info graph",),
    )
    return Judgement((finding,))
