"""The banner, `info`, `stats`, `trace` and `shapes`."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ...debugger.results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, Port, PrimitiveInfo
from ...debugger.results.structure import Lowered
from ...debugger.results.timing import Stats, TakenStep, Timing
from ...engine import dtypes
from ...engine.ir.shape_report import ShapeReport
from ...engine.values import describe, format_shape, format_size
from .lines import Line, Part, View, bar, counted, duration, indented, joined, line, narrower, table
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, TYPE, WARNING

_MOST_IN_BANNER = 8
_RUNS_ON = {"instructions": GOOD, "pytorch": GOOD, "nothing": BAD}


def _title(graph: GraphInfo) -> Line:
    opset = f"opset {graph.opsets['ai.onnx']}" if "ai.onnx" in graph.opsets else None
    backend = f"on {graph.backend}" if graph.backend != "numpy" else None
    facts = [counted(graph.nodes, "node"), counted(graph.parameters, "parameter"), opset, backend]
    return line(
        (PurePath(graph.file).name or graph.name, STRONG),
        "  ",
        (", ".join(filter(None, facts)), DIM),
    )


def show_banner(graph: GraphInfo, view: View) -> list[Line]:
    lines = [_title(graph)]
    if generated := [port for port in graph.inputs if port.generated]:
        names = [line((port.name, NAME), " ", (str(port.actual), TYPE)) for port in generated]
        more = f"{len(names) - _MOST_IN_BANNER} more" if len(names) > _MOST_IN_BANNER else None
        lead = f"inputs generated from seed {graph.seed} (give your own with -i): "
        lines.append(line((lead, WARNING), joined([*names[:_MOST_IN_BANNER], more], ", ")))
    return lines + show_notes(graph, view)


def show_notes(graph: GraphInfo, view: View) -> list[Line]:
    return [line((note, WARNING)) for note in graph.notes]


def _ports(labelled: Sequence[tuple[str, Port]], view: View) -> list[Line]:
    rows = [
        [
            *((label, DIM), (port.name, NAME), port.declared, (port.actual or "", TYPE)),
            joined(
                [
                    ("generated", WARNING) if port.generated else None,
                    port.alias and line(("or ", DIM), (port.alias, NAME)),
                    port.quantisation and (port.quantisation, DIM),
                ],
                "  ",
            ),
        ]
        for label, port in labelled
        if port.name
    ]
    return table(rows, view, header=["", "tensor", "declared", "actual", ""], names=[1, 2])


def show_graph(graph: GraphInfo, view: View) -> list[Line]:
    facts = {
        "file": graph.file,
        "about": " ".join(graph.description.split())[:300],
        "opsets": ", ".join(f"{domain} {version}" for domain, version in graph.opsets.items()),
        "bodies": str(graph.bodies or ""),
        "sizes": ", ".join(f"{name} = {size}" for name, size in graph.dims.items()),
        "constraints": "; ".join(graph.constraints),
    }
    ports = [("input", port) for port in graph.inputs]
    ports += [("output", port) for port in graph.outputs]
    return [_title(graph), *labelled_facts(facts), *indented(_ports(ports, narrower(view)))]


def labelled_facts(facts: dict[str, str]) -> list[Line]:
    return indented(table([[(name, DIM), text] for name, text in facts.items() if text], View()))


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{describe(value)} {value.tolist()}" if value.size <= 8 else describe(value)
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(list(value) if isinstance(value, tuple) else value)[:200]


def show_node(node: NodeDetails, view: View) -> list[Line]:
    op = f"{node.domain}.{node.op}" if node.domain else node.op
    title = joined([(f"@{node.index}", DIM), (node.node, STRONG), (op, OP)], " ")
    facts = {
        "runs on": node.runs_on + (f", opset {node.opset}" if node.opset else ""),
        "traits": ", ".join(node.traits),
        "attributes": ", ".join(f"{k} = {_attribute(v)}" for k, v in node.attributes.items()),
        "bodies": ", ".join(node.bodies),
        "module": node.module,
    }
    ports = [(f"$in{at}", port) for at, port in enumerate(node.inputs)]
    ports += [(f"$out{at or ''}", port) for at, port in enumerate(node.outputs)]
    stack = table([[(str(frame), DIM), frame.code] for frame in node.stack], narrower(view))
    return [title, *labelled_facts(facts), *indented(_ports(ports, narrower(view)) + stack)]


def show_ops(uses: Sequence[OpUse], view: View) -> list[Line]:
    rows = [
        [
            (use.op, OP),
            use.domain,
            f"{use.count:,}",
            (use.runs_on, _RUNS_ON.get(use.runs_on, WARNING)),
        ]
        for use in uses
    ]
    return table(rows, view, header=["op", "domain", "count", "runs on"], right=[2])


def show_primitives(primitives: Sequence[PrimitiveInfo], view: View) -> list[Line]:
    rows = [
        [(row.name, OP), row.kind, "any" if row.arity is None else str(row.arity), row.summary]
        for row in primitives
    ]
    return table(rows, view, header=["primitive", "kind", "operands", ""], right=[2])


def show_memory_use(memory: MemoryInfo, view: View) -> list[Line]:
    kept = f"of {format_size(memory.history_limit)}, in {counted(memory.checkpoints, 'checkpoint')}"
    rows: list[list[Part]] = [
        ["weights", format_size(memory.weights), None],
        ["inputs", format_size(memory.inputs), None],
        ["live values", format_size(memory.live), None],
        ["history", format_size(memory.history), (kept, DIM)],
        ["peak", format_size(memory.peak), ("of live values", DIM)],
        ["allocations", f"{memory.allocations:,}", None],
    ]
    return table(rows, view, right=[1])


def _timings(title: str, timings: Sequence[Timing], view: View) -> list[Line]:
    rows = [
        [
            *((timing.op, OP), f"{timing.count:,}"),
            *map(duration, (timing.total, timing.mean, timing.min, timing.max)),
            *(f"{timing.share:.0%}", bar(timing.share, 8)),
        ]
        for timing in sorted(timings, key=lambda timing: -timing.total)
    ]
    header = [title, "count", "total", "mean", "min", "max", "share", ""]
    return [[], *table(rows, view, header=header, right=range(1, 7), names=[0])] if rows else []


def show_stats(stats: Stats, view: View) -> list[Line]:
    counts = {
        "step": stats.steps,
        "breakpoint hit": stats.breakpoint_hits,
        "watch hit": stats.watch_hits,
    }
    title = line(", ".join(counted(count, noun) for noun, count in counts.items()))
    return [title, *_timings("op", stats.ops, view), *_timings("primitive", stats.primitives, view)]


def show_trace(steps: Sequence[TakenStep], view: View) -> list[Line]:
    rows = [
        [
            *((str(step.number), DIM), (f"@{step.index}", DIM), step.node, (step.op, OP)),
            None if step.iteration is None else f"iteration {step.iteration}",
            *((step.result or "", TYPE), (duration(step.seconds), DIM)),
        ]
        for step in steps
    ]
    return table(rows, view, right=[0, 6], names=[2]) or [line(("no steps taken yet", DIM))]


def show_shapes(report: ShapeReport, view: View) -> list[Line]:
    """The shapes, and then the constraints and problems, which so stay on the screen."""
    rows = [
        [
            (name, NAME),
            (dtypes.name_of(report.dtypes[name]) if name in report.dtypes else "?", DIM),
            ("unknown" if shape is None else format_shape(shape), TYPE),
            f"at most {format_shape(report.upper_bounds[name])}"
            if name in report.upper_bounds
            else None,
        ]
        for name, shape in report.shapes.items()
    ]
    lines = table(rows, view, names=[0])
    if report.unbound:
        lines.append(line(("unbound: ", DIM), ", ".join(report.unbound)))
    for constraint in report.constraints:
        source = constraint.node or f"@{constraint.index}"
        lines.append(line(("requires ", DIM), constraint.text, (f"  for {source}", DIM)))
    lines += [line(("problem: ", BAD), str(problem)) for problem in report.problems]
    if not report.inferred:
        return [*lines, line(("as the model declares them; not checked: whether they fit", DIM))]
    unknown = sum(shape is None or None in shape for shape in report.shapes.values())
    gaps = f"; not checked: dtypes, values{f', {unknown} unknown shapes' * bool(unknown)}"
    return lines if report.problems else [*lines, line(("no problems", GOOD), (gaps, DIM))]


def show_lowered(lowered: Lowered, view: View) -> list[Line]:
    files = " and ".join(map(str, lowered.files))
    return [line(f"wrote {counted(lowered.instruction_count, 'instruction')} to {files}")]
