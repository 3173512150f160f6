"""The user's source around a line, with the shapes that each line made."""

import inspect
from collections.abc import Container, Iterator

from ...engine.ir.graph import Graph, Node
from ...engine.ir.lines import LineStop
from ...engine.ir.origin import LineRun
from ...engine.ir.variables import HeldTensor
from ..results.structure import Made, SourceRow
from .listing import declared_type


def source_rows(
    graph: Graph, centre: LineRun, now: int, count: int, marked: Container[LineRun]
) -> tuple[SourceRow, ...]:
    """Of the call that `centre` is in. A line that ran many times shows its latest run by `now`."""
    call, lines = centre.call, graph.lines
    stops = [stop for stop in lines.stops if stop.line.call is call]
    ends = [*(stop.position for stop in stops[1:]), lines.ends[call]]
    runs: dict[int, tuple[LineStop, int]] = {}
    for stop, end in zip(stops, ends):
        if stop.position <= now or stop.line.source.line not in runs:
            runs[stop.line.source.line] = stop, end
    # A file's word on where its source lies is not trusted, so an export shows what it has kept.
    texts = {number: stop.line.source.code for number, (stop, _) in sorted(runs.items())}
    if call.file_lines:
        function = inspect.getblock(call.file_lines[call.first_line - 1 :])
        texts = {number: code.rstrip() for number, code in enumerate(function, call.first_line)}
    numbers = list(texts)
    at = numbers.index(centre.source.line) if centre.source.line in texts else 0
    first = max(min(at - count // 3, len(numbers) - count), 0)
    return tuple(
        SourceRow(
            line=number,
            code=texts[number],
            current=number == centre.source.line,
            breakpoint=number in runs and runs[number][0].line in marked,
            has_run=number in runs and runs[number][1] <= now,
            made=tuple(_made(graph, *runs[number])) if number in runs else (),
        )
        for number in numbers[first : first + count]
    )


def _made(graph: Graph, start: LineStop, end: int) -> Iterator[Made]:
    """The variables that the line bound to tensors, or else the last tensor that it computed."""
    bound = {
        name: held.versions[0].name
        for name, held in (start.line.afterwards or {}).items()
        if isinstance(held, HeldTensor) and held is not start.line.variables.get(name)
    }
    nodes: list[Node] = graph.nodes[start.position : end]
    last = [("", name) for node in nodes if not node.is_constant for name in node.outputs[:1]][-1:]
    for variable, tensor in bound.items() or last:
        if kind := declared_type(graph, tensor):
            yield Made(variable, tensor, kind)
