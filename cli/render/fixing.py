"""What `fix` restored and why, the errors that it measured, and the list for a pipeline."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING

from ...engine.values import format_size
from .lines import Line, View, counted, indented, line, narrower, prose, table, wrapped
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.fixing import Fixed, Restored

_MOST_GROUPS = 12  # On a terminal. A pipe gets all.
_MOST_OPS = 3
_MOST_FINDINGS = 4
_CAVEATS = {
    "node_block_list": "to convert it yourself; no Cast may stay between these nodes, so after "
    "onnxruntime's converter, call OnnxModel(model).remove_cascaded_cast_nodes()",
    "nodes_to_exclude": "to quantise it yourself; that also leaves these nodes' weights and other "
    "tensors in float, so the model may be larger",
}


def show_fixed(result: Fixed, view: View) -> list[Line]:
    verdict = ("reached", GOOD) if result.reached else ("not reached", BAD)
    goal = f": {result.metric} error of {result.output} at most {result.target:g}"
    lines = wrapped(line(verdict, goal, (f"  {counted(result.trials, 'trial')}", DIM)), view.width)
    lines += indented(_figures(result, narrower(view)))
    lines += _groups(result, view)
    if not result.reached and result.tradeoffs:
        stride = math.ceil(len(result.tradeoffs) / _MOST_GROUPS)
        rows = [
            [format_size(point.weight_bytes), str(point.restored), f"{point.error:.3g}"]
            for point in result.tradeoffs[::-stride][::-1]
        ]
        header = ["weights", "restored", "error"]
        lines += [line(("error against size", DIM))]
        lines += indented(table(rows, narrower(view), header=header, right=[0, 1, 2]))
    for keyword, caveat in _CAVEATS.items():
        if names := getattr(result, keyword):
            # It is never wrapped, so that it can be copied.
            lines += [*prose(caveat, view, DIM), line(f"{keyword}={list(names)!r}")]
    lines += [line(("wrote ", DIM), (file, NAME)) for file in result.files]
    for finding in result.judgement.findings[:_MOST_FINDINGS]:
        lines += prose(f"{finding.headline}: {finding.message}", view, BAD, max_lines=3)
    for note in result.notes:
        lines += prose(note, view, WARNING)
    return lines


def _figures(result: Fixed, view: View) -> list[Line]:
    def judged(error: float) -> tuple[str, str]:
        return f"{error:.3g}", GOOD if error <= result.target else BAD

    samples = counted(result.samples, "sample")
    change = line(f"{result.error_before:.3g} -> ", judged(result.error_after))
    rows = [[("error", DIM), change, (f"on {samples}, with every result rounded", DIM)]]
    if result.runtime_error is not None:
        rows.append([("onnxruntime", DIM), judged(result.runtime_error), ("as a whole", DIM)])
    if result.held_back_error is not None:
        held = counted(result.held_back, "other sample")
        rows.append([("held back", DIM), judged(result.held_back_error), (f"on {held}", DIM)])
    sizes = f"{format_size(result.bytes_before)} -> {format_size(result.bytes_after)}"
    original = f"the original has {format_size(result.bytes_original)}"
    return table([*rows, [("weights", DIM), sizes, (original, DIM)]], view)


def _groups(result: Fixed, view: View) -> list[Line]:
    if not result.restored:
        return [line(("nothing was restored", DIM))]
    groups = [list(nodes) for _, nodes in groupby(result.restored, lambda node: node.group)]
    shown = groups[:_MOST_GROUPS] if view.width else groups
    title = f"restored {counted(len(result.restored), 'node')} in {counted(len(groups), 'group')}"
    if len(shown) < len(groups):
        title += f", the first {len(shown)}"
    rows = [[_members(nodes), (_ops(nodes), OP), nodes[0].reason] for nodes in shown]
    return [line((title, DIM)), *indented(table(rows, narrower(view), names=[0, 1]))]


def _members(nodes: list[Restored]) -> Line:
    first = nodes[0]
    name = first.tensor if first.op.endswith("uantizeLinear") else first.node
    return line((name, STRONG), (f" +{len(nodes) - 1}" if len(nodes) > 1 else "", DIM))


def _ops(nodes: list[Restored]) -> str:
    ops = list(dict.fromkeys(node.op for node in nodes))
    return " ".join(ops[:_MOST_OPS]) + " ..." * (len(ops) > _MOST_OPS)
