"""Where two generations part."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from .lines import Line, View, counted, cut, indented, line, narrower, table
from .styles import BAD, DIM, GOOD, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.tokens import Candidate, ComparedSteps, Parting


def show_steps(steps: ComparedSteps, other: str, view: View) -> list[Line]:
    noun, count = "token" if steps.has_tokens else "step", len(steps.errors)
    if steps.parting:
        title = line((f"token {steps.differing[0]} is the first that would differ", BAD))
        title = line(title, (f"; {len(steps.differing)} of {count} do", DIM))
    elif steps.has_tokens:
        title = line((f"{counted(count, noun)} the same on both sides", GOOD if count else ""))
    else:
        title = line(f"{counted(count, noun)} compared")
    lines = [title, *indented(_parting(steps.parting, other, narrower(view)))]
    if steps.first_past is not None:
        lines.append(line((f"the outputs are first apart at {noun} {steps.first_past}", WARNING)))
    lines.append(line((f"inside {noun} {steps.inspected}:", STRONG)))
    return [cut(spans, view.width) for spans in lines]


def _parting(parting: Parting | None, other: str, view: View) -> list[Line]:
    if parting is None:
        return []
    sides = {"this model": parting.ours, other: parting.other}
    rows = [[(name, DIM), *map(_candidate, likeliest)] for name, likeliest in sides.items()]
    said = list(parting.after) if parting.text is None else parting.text
    lead = f"in row {parting.row}, " * bool(parting.row) + "after " * bool(parting.after)
    text = line(json.dumps(said, ensure_ascii=False) if parting.after else "")
    context = line((lead, DIM), cut(text, narrower(view, len(lead)).width, keep_end=True))
    return [context] * bool(lead) + table(rows, view, names=[0])


def _candidate(candidate: Candidate) -> Line:
    return line((candidate.label, STRONG), f" {candidate.probability:.1%}")
