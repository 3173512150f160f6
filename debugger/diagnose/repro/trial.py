"""Writes a reproducer, and tries it on onnxruntime."""

from importlib.util import find_spec
from pathlib import Path

from ....engine import dtypes
from ....engine.errors import GraphdbgError, OpError
from ....engine.formats.onnx.runners.runtime import INSTALL, child, explained
from ....engine.host.child import run_script
from ....engine.storage.tensor_files import read_tensors
from ....engine.values import Array
from ...lookup.scope import Scope
from ...results.reproducer import Fault, Reproducer
from ...results.scan import NonfiniteKind
from ...run import Run
from ...tensors.nonfinite import KINDS, SPELLING, holds
from ...tensors.tolerance import Tolerance
from ..compare.ranking import HIDDEN_OVERFLOW
from .cutting import Cutting, cut_out
from .files import FILES, SCRIPT, flattened, staged, write_files

# What onnxruntime says when it lacks the op or its version, whatever the inputs.
_UNSUPPORTED = ("NOT_IMPLEMENTED", "is not a registered function/op", "is under development")


def reproduce(
    run: Run,
    scope: Scope,
    folder: Path,
    start: str | None,
    end: str | None,
) -> Reproducer:
    if not run.model.format.runs_on_onnxruntime:
        kind = run.model.format.noun
        raise GraphdbgError(
            f"a reproducer is an ONNX model, and this is {kind}; `save` writes a node's inputs"
        )
    for name in FILES:
        run.writable(folder / name)
    cutting = cut_out(run, scope, start, end)
    with staged(folder) as draft:
        write_files(draft, run.model, cutting)
        fault, reproduced, message = _verdict(cutting, draft)
    first = cutting.nodes[0]
    return Reproducer(
        folder=str(folder),
        files=FILES,
        node=first.name,
        index=first.index,
        op=first.op,
        frames=cutting.frames,
        node_count=len(cutting.nodes),
        inputs=tuple(cutting.inputs),
        outputs=tuple(cutting.outputs),
        fault=fault,
        reproduced=reproduced,
        message=message,
    )


def _verdict(cutting: Cutting, folder: Path) -> tuple[Fault | None, bool | None, str]:
    ours = flattened(cutting.outputs)
    kinds: list[NonfiniteKind] = [kind for kind in KINDS if holds(list(ours.values()), kind)]
    kind = kinds[0] if kinds else None
    fault: Fault | None = "failure" if cutting.error else kind
    if find_spec("onnxruntime") is None:
        return fault, None, f"onnxruntime is not installed: {INSTALL}"
    theirs = _run_script(folder)
    if isinstance(theirs, str):
        reason = explained(OpError(theirs)).removeprefix("onnxruntime: ")
        if any(sign in theirs for sign in _UNSUPPORTED):
            return fault, None, f"onnxruntime cannot run this op: {reason}"
        if cutting.error:
            return fault, True, f"onnxruntime fails too: {reason}"
        return "disagreement", True, f"onnxruntime fails, though graphdbg does not: {reason}"
    if cutting.error:
        return fault, False, f"onnxruntime runs it, though graphdbg fails: {cutting.error.reason}"
    if kind is None:
        return _agreement(cutting, ours, theirs)
    if holds(list(theirs.values()), kind):
        return kind, True, f"onnxruntime gives {SPELLING[kind]} too"
    is_half = any(array.dtype == dtypes.FLOAT16 for array in (*ours.values(), *_operands(cutting)))
    hint = f"; {HIDDEN_OVERFLOW}" if is_half else ""
    return kind, False, f"only graphdbg gives {SPELLING[kind]}{hint}"


def _operands(cutting: Cutting) -> list[Array]:
    return list(flattened(cutting.inputs).values())


def _agreement(
    cutting: Cutting, ours: dict[str, Array], theirs: dict[str, Array]
) -> tuple[Fault | None, bool, str]:
    if any(node.traits.random for node in cutting.nodes):
        return None, False, "both run it; random numbers cannot be compared"
    tolerance, operands = Tolerance(), _operands(cutting)
    tolerance.meet(operands)
    for name in {**ours, **theirs}:
        apart, is_past = tolerance.judge(ours.get(name), theirs.get(name), operands)
        if is_past:
            how = (
                apart.misfit or f"relative L2 {apart.relative_l2:.3g}, max abs {apart.max_abs:.3g}"
            )
            return "disagreement", True, f"onnxruntime disagrees on {name}: {how}"
    return None, False, "onnxruntime agrees with graphdbg"


def _run_script(folder: Path) -> dict[str, Array] | str:
    """Its results, or why there are none."""
    results = folder.absolute() / "results.npz"
    if failure := run_script(child, folder / SCRIPT, str(results)):
        return failure.removeprefix("onnxruntime fails: ")
    return {name.removeprefix("output "): value for name, value in read_tensors(results).items()}
