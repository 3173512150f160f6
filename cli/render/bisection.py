"""The verdict of `bisect`, with the nodes and the workaround."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from .lines import Line, View, counted, indented, line, narrower, prose, table, wrapped
from .places import brief, node_heading
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.bisection import Bisected
    from ...debugger.results.reproducer import Reproducer

_MOST_NODES = 12
_MOST_SYMPTOM_LINES = 5
_HEADLINES = {
    "agrees": ("no fault found in {}", GOOD),
    "precision": ("{} computes this model in too little precision", BAD),
    "optimizer": ("an optimiser breaks this model in {}", BAD),
    "kernel": ("{} disagrees with graphdbg", BAD),
    "refused": ("{} refuses this model", BAD),
    "crash": ("{} crashes or hangs on this model", BAD),
    None: ("no verdict yet on {}", WARNING),
}


def show_bisection(result: Bisected, view: View) -> list[Line]:
    headline, style = _HEADLINES[result.verdict]
    trials = (f"  {counted(result.trials, 'trial')}", DIM)
    lines = wrapped(line((headline.format(result.runtime), style), trials), view.width)
    if result.symptom:
        lines += indented(prose(result.symptom, narrower(view), max_lines=_MOST_SYMPTOM_LINES))
    if result.level == "disabled":
        lines.append(line("  even with optimisation off"))
    elif result.level:
        lines.append(line(("level       ", DIM), result.level))
    if result.optimizers:
        names = (", ".join(result.optimizers), STRONG)
        lines += wrapped(line(("optimisers  ", DIM), names), view.width, indent=12)
    if result.ops:
        ops = (", ".join(result.ops[-_MOST_NODES:]), OP)
        lines += wrapped(line(("traced ops  ", DIM), ops), view.width, indent=12)
    lines += _nodes(result, view)
    if result.source and result.source.code:
        lines += brief(f"{result.source}  {result.source.code}", "", view)
    if result.workaround:
        # It is never wrapped or indented, so that it can be copied.
        lines += [line(("workaround, checked by a run", DIM)), line((result.workaround, GOOD))]
    if result.folder:
        script = shlex.quote(str(Path(result.folder, "run.py")))
        shows = ("shows the fault", GOOD) if result.reproduced else ("does not show it", WARNING)
        lines.append(line(("wrote ", DIM), (result.folder, NAME), ": ", ", ".join(result.files)))
        lines.append(line(f"  python {script} ", shows))
    interrupted = ["interrupted; this is what is known so far"] * result.interrupted
    for note in (*result.notes, *interrupted):
        lines += prose(note, view, WARNING)
    return lines


def _nodes(result: Bisected, view: View) -> list[Line]:
    if not result.places:
        return []
    shown = result.places[-_MOST_NODES:]
    title = counted(len(result.places), "node")
    if len(shown) < len(result.places):
        title += f", the last {len(shown)}"
    rows = [
        [(node.label, STRONG), (node.op, OP), node.module, (str(node.source or ""), DIM)]
        for node in shown
    ]
    return [line((title, DIM)), *indented(table(rows, narrower(view), names=[0, 2]))]


def show_reproducer(result: Reproducer, view: View) -> list[Line]:
    lead = "wrote " if result.node_count == 1 else f"wrote {result.node_count:,} nodes from "
    script = shlex.quote(str(Path(result.folder, "run.py")))
    if result.reproduced is None:
        verdict = ("not tried", WARNING)
    elif result.fault is None:
        verdict = ("no fault to reproduce", GOOD)
    else:
        verdict = ("reproduced", GOOD) if result.reproduced else ("not reproduced", WARNING)
    return [
        *node_heading(lead, result, view),
        line("  to ", (result.folder, NAME), ": ", ", ".join(result.files)),
        line(("  run it with ", DIM), f"python {script}"),
        line(verdict),
        *indented(brief(result.message, "", narrower(view), most_lines=8)),
    ]
