"""Writes a reproducer, and tries it on the engine of the model's format."""

from pathlib import Path

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer
from ....engine.host.child import run_script
from ....engine.runtimes import leeway_of, named_engine
from ....engine.runtimes.base import Engine
from ....engine.storage.tensor_files import read_tensors
from ....engine.values import Array
from ...lookup.scope import Scope
from ...results.reproducer import Fault, Reproducer
from ...results.scan import NonfiniteKind
from ...run import Run
from ...tensors.nonfinite import KINDS, SPELLING, holds
from ...tensors.tolerance import Tolerance
from ..parts.departures import differences
from ..parts.reference import Part
from ..parts.reproducer import REPRODUCER, SCRIPT, files_for, flattened, write_reproducer
from .cutting import cut_out


def reproduce(
    run: Run,
    scope: Scope,
    folder: Path,
    start: str | None,
    end: str | None,
) -> Reproducer:
    if not (kind := run.model.format).engine:
        raise GraphdbgError(
            f"a reproducer is a file for an engine, such as an ONNX model, and this is "
            f"{kind.noun}; `save` writes a node's inputs"
        )
    cutting, engine = cut_out(run, scope, start, end), named_engine(kind.engine).for_reproducer()
    part, first = cutting.part, cutting.part.nodes[0]
    output = run.output(folder, REPRODUCER, expected=(files := files_for(part.cutter)))
    with output.draft() as draft:
        write_reproducer(draft, part, engine)
        fault, reproduced, message = _verdict(part, cutting.error, engine, draft)
    return Reproducer(
        folder=str(folder),
        files=(*files, *(file.name for file in output.written if file.name not in files)),
        node=first.name,
        index=first.index,
        op=first.op,
        frames=cutting.frames,
        node_count=len(part.nodes),
        inputs=tuple(part.inputs),
        outputs=tuple(part.expected or ()),
        fault=fault,
        reproduced=reproduced,
        message=message,
    )


def _verdict(
    part: Part, error: NodeError | None, engine: Engine, folder: Path
) -> tuple[Fault | None, bool | None, str]:
    ours, operands = flattened(part.expected or {}), list(flattened(part.inputs).values())
    kinds: list[NonfiniteKind] = [kind for kind in KINDS if holds(list(ours.values()), kind)]
    kind = kinds[0] if kinds else None
    fault: Fault | None = "failure" if error else kind
    if engine.absence:
        return fault, None, engine.absence
    theirs, name = _run_script(engine, folder), engine.name
    if isinstance(theirs, str):
        reason, lacks_op = engine.read_failure(theirs)
        if lacks_op:
            return fault, None, f"{name} cannot run this op: {reason}"
        if error:
            return fault, True, f"{name} fails too: {reason}"
        return "disagreement", True, f"{name} fails, though graphdbg does not: {reason}"
    if error:
        return fault, False, f"{name} runs it, though graphdbg fails: {error.reason}"
    if kind is None:
        return _agreement(part, name, ours, theirs)
    if holds(list(theirs.values()), kind):
        return kind, True, f"{name} gives {SPELLING[kind]} too"
    is_half = any(array.dtype == dtypes.FLOAT16 for array in (*ours.values(), *operands))
    hint = f"; {engine.float16_caveat}" if is_half and engine.float16_caveat else ""
    return kind, False, f"only graphdbg gives {SPELLING[kind]}{hint}"


def _agreement(
    part: Part, engine: str, ours: dict[str, Array], theirs: dict[str, Array]
) -> tuple[Fault | None, bool | None, str]:
    if any(node.traits.random for node in part.nodes):
        return None, False, "both run it; random numbers cannot be compared"
    if not theirs and ours:
        return None, None, f"{engine} does not show the results of these nodes"
    tolerance, operands = Tolerance(), list(flattened(part.inputs).values())
    tolerance.meet(operands)
    rounded = set()
    if leeway := leeway_of(part.whole):
        found = differences(
            Machine(Dispatcher(part.model), part.inputs), theirs, leeway, Observer()
        )
        rounded = {name for name, difference in found.items() if difference.is_rounding}
    for name in {**ours, **theirs}:
        apart, is_past = tolerance.judge(ours.get(name), theirs.get(name), operands)
        if is_past and name not in rounded:
            how = (
                apart.misfit or f"relative L2 {apart.relative_l2:.3g}, max abs {apart.max_abs:.3g}"
            )
            return "disagreement", True, f"{engine} disagrees on {name}: {how}"
    return None, False, f"{engine} agrees with graphdbg{', but for its rounding' * bool(rounded)}"


def _run_script(engine: Engine, folder: Path) -> dict[str, Array] | str:
    """Its results, or why there are none."""
    results = folder.absolute() / "results.npz"
    if failure := run_script(engine.child, folder / SCRIPT, str(results)):
        return failure.removeprefix("it fails: ")
    saved = {name.removeprefix("output "): a.copy() for name, a in read_tensors(results).items()}
    results.unlink()
    return saved
