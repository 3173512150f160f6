"""Writes the smallest faulty part with a script that shows the fault, and a report to file."""

import platform
from dataclasses import replace
from pathlib import Path

from ....engine.host.child import Child, ChildEnded, run_script
from ....engine.runtimes import leeway_of
from ....engine.runtimes.base import Compiler, Engine
from ..parts import reproducer as files
from ..parts.reference import Reference
from ..parts.trials import Trials
from .progress import Progress

_MOST_NODES_LISTED = 40


def tolerances(reference: Reference, rtol: float | None) -> dict[int, float]:
    """For the script. They are no looser than the search's, so the fault shows there too."""
    by_size = {2: 5e-3, 4: 1e-4, 8: 1e-9}
    if rtol is not None or any(dtype.itemsize == 2 for dtype in reference.narrow_floats):
        return dict.fromkeys(by_size, by_size[2] if rtol is None else rtol)
    return by_size


def write_report(folder: Path, found: Progress, trials: Trials, **settings: object) -> bool:
    """Returns whether the script, as written, shows the fault."""
    part, culprit = found.part, found.culprit
    assert part and culprit and found.symptom
    if isinstance(culprit, Compiler):
        is_shown = _reproduce(folder, found, culprit, trials)
        how = ["runs it in eager mode and compiled, and compares the results"]
    else:
        # Kernels that each round in their own way are held to our outputs.
        is_exact = not leeway_of(part.whole)
        right = culprit.plainest() if found.verdict == "optimizer" and is_exact else None
        part = replace(part, expected=None) if part.is_random else part
        files.write_reproducer(folder, part, culprit, right, **settings)
        failure = run_script(culprit.child, folder / files.SCRIPT, seconds=2 * trials.seconds)
        # A script that fails in some other way has not shown a wrong result.
        is_shown = bool(failure and (found.symptom.failure or failure.startswith("AssertionError")))
        against = "the same model unoptimised" if right else files.OUTPUTS
        model = files.files_for(part.cutter)[0]
        how = [f"runs {model} on {files.INPUTS}, and checks the outputs against {against}"]
        if len((part.cut or part.whole.graph).nodes) <= _MOST_NODES_LISTED:
            listing = part.cutter.listing(part.cut).splitlines()
            how.append(_verbatim("\n".join(text[:300] for text in listing)))
    text = _report(found, culprit, *how)
    (folder / files.REPORT).write_text(text, "utf-8", "backslashreplace", newline="")
    return is_shown


def _reproduce(folder: Path, found: Progress, culprit: Compiler, trials: Trials) -> bool:
    """If the ops alone do not show the fault, the script builds the whole module."""
    part, symptom, script = found.part, found.symptom, folder / files.SCRIPT
    assert part and symptom
    trials.activity = "writing the reproducer"

    def shows_fault(*, is_whole: bool) -> bool:
        culprit.write_script(script, part.whole.files[0].absolute(), is_whole=is_whole)
        try:
            with Child() as fresh:  # The engine's own has run the user's file.
                failure = fresh.call(culprit.run_script, script, **trials.limits) or ""
        except ChildEnded:
            return found.verdict == "crash"
        return failure.startswith("it fails" if symptom.failure else "it differs")

    is_saved = found.ops and not trials.run(culprit.confined_to(found.ops, folder), part).failure
    if is_saved and shows_fault(is_whole=False):
        return True
    for name in culprit.saved_files:
        (folder / name).unlink(missing_ok=True)
    return shows_fault(is_whole=True)


def _report(found: Progress, culprit: Engine, script_does: str, *listing: str) -> str:
    assert found.symptom and found.part
    ops = [op.name for op in found.ops] or [node.op for node in found.nodes]
    facts = {
        "Runtime": culprit.title,
        "Platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Lowest optimisation level": found.level,
        "Mended by disabling": ", ".join(sorted(found.optimizers)),
        "Ops": ", ".join(dict.fromkeys(ops[:_MOST_NODES_LISTED])),
        "In the original model": found.symptom.sentence,
    }
    sections = [
        files.REPORT_TITLE,
        _verbatim("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact)),
        "# To reproduce",
        f"`python {files.SCRIPT}` {script_does}. It exits with 0 once the fault is gone.",
        *listing,
    ]
    if found.cure:
        cutter = found.part.cutter
        own = cutter.code_for_whole() if cutter.runs_in_place else repr(files.files_for(cutter)[0])
        model = "model" if isinstance(culprit, Compiler) else own
        sections += ["# Workaround", _verbatim(found.cure.opening_code(model))]
    return "\n\n".join(sections) + "\n"


def _verbatim(text: str) -> str:
    """Indented, so that no name from the model is read as Markdown."""
    return "\n".join(f"    {line}" for line in text.splitlines())
