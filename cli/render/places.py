"""Names a node with the frames around it, and says a few lines about it."""

from collections.abc import Sequence
from typing import Any

from ...debugger.results.common import Caller
from .lines import Line, Part, View, cut, line, name_between, narrower, prose
from .styles import DIM, OP, STRONG


def brief(text: str, style: str, view: View, most_lines: int = 2) -> list[Line]:
    lines = prose(text, view, style, max_lines=most_lines, break_on_hyphens=True)
    return [cut(spans, view.width) for spans in lines]


def node_heading(lead: Part, place: Any, view: View) -> list[Line]:
    label = "the outputs" if place.index is None else place.node or f"@{place.index}"
    title = name_between(lead, (label, STRONG), line("  ", (place.op or "", OP)), view)
    return [cut(title, view.width), *frames_around(place.frames, view)]


def frames_around(frames: Sequence[Caller], view: View) -> list[Line]:
    path = cut(line((" › ".join(map(str, frames)), DIM)), narrower(view, 9).width, keep_end=True)
    return [line(("  inside ", DIM), path)] if frames else []
