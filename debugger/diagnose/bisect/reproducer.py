"""Writes the smallest faulty part with a script that shows the fault, and a report to file."""

import platform
import re
from collections.abc import Mapping
from pathlib import Path

import onnx

from ....engine.formats.onnx.parts import WEIGHTS_FILE, PartWriter
from ....engine.host.child import Child, run_script
from ....engine.runtimes.base import Engine
from ....engine.storage.tensor_files import write_tensors
from ....engine.values import Value
from ..parts.reference import Part, Reference
from ..repro import files
from .search import Progress

REPORT = "report.md"
FILES = (*files.FILES, REPORT, WEIGHTS_FILE)
_INLINE_BYTES = 1 << 30
_MOST_NODES_LISTED = 40


def tolerances(reference: Reference, rtol: float | None, atol: float | None) -> dict[str, object]:
    """The script's settings. They are no looser than the search's, so the fault shows there too."""
    by_size = {2: 5e-3, 4: 1e-4, 8: 1e-9}
    if rtol is not None or any(dtype.itemsize == 2 for dtype in reference.narrow_floats):
        by_size = dict.fromkeys(by_size, by_size[2] if rtol is None else rtol)
    return {"RTOL": by_size, "ATOL": atol}


def write(
    folder: Path, found: Progress, settings: Mapping[str, object], child: Child, seconds: float
) -> bool:
    """Returns whether the script, as written, shows the fault."""
    part, culprit = found.part, found.culprit
    assert part and culprit
    proto, inputs = _for_plain_numpy(part)
    settings = {
        **settings,
        "AGAINST_UNOPTIMISED": found.verdict == "optimizer",
        "SEQUENCE_LENGTHS": {
            n: len(value) for n, value in inputs.items() if isinstance(value, list)
        },
    }
    if hasattr(culprit, "file"):
        settings["RUNNER"] = str(culprit.file)
    else:
        level = culprit.options.get("graph_optimization_level", "ORT_ENABLE_ALL")
        settings |= {"PROVIDER": culprit.options["provider"], "LEVEL": level}
    expected = {} if part.is_random else files.flattened(part.expected or {})
    with files.staged(folder, FILES) as draft:
        PartWriter(part.whole, draft, _INLINE_BYTES).write(proto, files.MODEL)
        write_tensors(draft / files.INPUTS, files.flattened(inputs))
        write_tensors(draft / files.OUTPUTS, {n: _widened(value) for n, value in expected.items()})
        (draft / files.SCRIPT).write_text(_script(settings), "utf-8")
        (draft / REPORT).write_text(_report(found, culprit, proto), "utf-8", "backslashreplace")
        failure = run_script(child, draft / files.SCRIPT, seconds=2 * seconds)
    # A script that fails in some other way has not shown a wrong result.
    is_wrong_result = found.symptom is not None and found.symptom.failure is None
    return failure is not None and (not is_wrong_result or failure.startswith("AssertionError"))


def _for_plain_numpy(part: Part) -> tuple[onnx.ModelProto, dict[str, Value]]:
    """NumPy cannot hand over bfloat16 and its kin, so those go in as weights and out as float32."""
    proto = onnx.ModelProto()
    proto.CopyFrom(part.proto)
    proto.producer_name, graph = files.PRODUCER, proto.graph
    inside = {name: value for name, value in part.inputs.items() if files.is_foreign(value)}
    graph.initializer.extend(map(onnx.numpy_helper.from_array, inside.values(), inside))
    files.widen_outputs(graph)
    return proto, {name: value for name, value in part.inputs.items() if name not in inside}


def _widened(value: Value) -> Value:
    return value.astype("float32") if files.is_foreign(value) else value


def _script(settings: Mapping[str, object]) -> str:
    def assignment(match: re.Match[str]) -> str:
        return f"{match[1]} = {settings[match[1]]!a}" if match[1] in settings else match[0]

    template = Path(__file__).with_name("script.py").read_text("utf-8")
    return re.sub(r"^([A-Z_]+) = .*$", assignment, template, flags=re.MULTILINE)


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
    right = "the same model with ORT_DISABLE_ALL" if found.verdict == "optimizer" else files.OUTPUTS
    sections = [
        "# What happens",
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
