"""Writes the smallest faulty part with a script that shows the fault, and a report to file."""

import platform
from dataclasses import replace
from pathlib import Path

import onnx

from ....engine.host.child import run_script
from ....engine.runtimes.base import Engine
from ..parts import reproducer as files
from ..parts.reference import Reference
from .search import Progress

_MOST_NODES_LISTED = 40


def tolerances(reference: Reference, rtol: float | None) -> dict[int, float]:
    """For the script. They are no looser than the search's, so the fault shows there too."""
    by_size = {2: 5e-3, 4: 1e-4, 8: 1e-9}
    if rtol is not None or any(dtype.itemsize == 2 for dtype in reference.narrow_floats):
        return dict.fromkeys(by_size, by_size[2] if rtol is None else rtol)
    return by_size


def write_report(folder: Path, found: Progress, seconds: float, **settings: object) -> bool:
    """Returns whether the script, as written, shows the fault."""
    part, culprit = found.part, found.culprit
    assert part and culprit and found.symptom
    right = culprit.plainest() if found.verdict == "optimizer" else None
    part = replace(part, expected=None) if part.is_random else part
    files.write_reproducer(folder, part, culprit, right, **settings)
    text = _report(found, culprit, part.proto)
    (folder / files.REPORT).write_text(text, "utf-8", "backslashreplace", newline="")
    failure = run_script(culprit.child, folder / files.SCRIPT, seconds=2 * seconds)
    # A script that fails in some other way has not shown a wrong result.
    return bool(failure and (found.symptom.failure or failure.startswith("AssertionError")))


def _report(found: Progress, culprit: Engine, proto: onnx.ModelProto) -> str:
    assert found.symptom and found.part
    ops = ", ".join(dict.fromkeys(node.op for node in found.nodes[:_MOST_NODES_LISTED]))
    facts = {
        "Runtime": culprit.title,
        "Platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Lowest optimisation level": found.level,
        "Mended by disabling": ", ".join(sorted(found.optimizers)),
        "Ops": ops,
        "In the original model": found.symptom.sentence,
    }
    right = "the same model unoptimised" if found.verdict == "optimizer" else files.OUTPUTS
    sections = [
        files.REPORT_TITLE,
        _verbatim("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact)),
        "# To reproduce",
        f"`python {files.SCRIPT}` runs {files.MODEL} on {files.INPUTS}, and checks the outputs "
        f"against {right}. It exits with 0 once the fault is gone.",
    ]
    if len(proto.graph.node) <= _MOST_NODES_LISTED:
        sections.append(_verbatim(_listing(proto)))
    if found.cure:
        sections += ["# Workaround", _verbatim(found.cure.opening_code(repr(files.MODEL)))]
    return "\n\n".join(sections) + "\n"


def _listing(proto: onnx.ModelProto) -> str:
    """The nodes and ports as ONNX text. The weights are left out."""
    graph = proto.graph
    bare = onnx.ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
    bare.graph.CopyFrom(onnx.GraphProto(name="part", node=graph.node, input=graph.input))
    bare.graph.output.extend(graph.output)
    for node in bare.graph.node:
        del node.metadata_props[:]
    return "\n".join(text[:300] for text in onnx.printer.to_text(bare).splitlines())


def _verbatim(text: str) -> str:
    """Indented, so that no name from the model is read as Markdown."""
    return "\n".join(f"    {line}" for line in text.splitlines())
