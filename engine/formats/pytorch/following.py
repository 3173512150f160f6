"""Follows the user's calls, lines and variables, from the frames that each op is called in.

Nothing is traced, so a debugger or a coverage tool may be. A line that runs no op goes unseen,
unless a call ends on it.
"""

import dis
import inspect
import linecache
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ...ir.origin import LineRun, PythonCall, Source
from .holding import Holder
from .state import are_same

_COMPREHENSIONS = frozenset({"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"})
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class UserFrame(NamedTuple):
    frame: FrameType
    source: Source
    module: str  # The path of the innermost module that is being called.


def is_call(code: CodeType) -> bool:
    """False for what a user does not think of as one: a comprehension, or a decorator's wrapper."""
    hands_on = code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING and code.co_argcount <= 1
    return code.co_name not in _COMPREHENSIONS and (code.co_name == "forward" or not hands_on)


@dataclass(slots=True)
class _Open:
    frame: FrameType
    line: LineRun
    offset: int  # Of the instruction that is running.
    objects: list[Any]  # What its variables held.
    lap: dict[int, LineRun] = field(default_factory=dict)  # The lines since it last jumped back.


class Follower:
    def __init__(self, holder: Holder) -> None:
        self.holder = holder
        self._open: list[_Open] = []

    def arrive(self, frames: Sequence[UserFrame]) -> LineRun | None:
        """The innermost line that is running. `frames` come outermost first."""
        kept = 0
        while kept < min(len(frames), len(self._open)):
            if frames[kept].frame is not self._open[kept].frame:
                break
            kept += 1
        self.leave(kept)
        if kept:  # Those around it are still in the same call.
            self._move_on(self._open[-1], frames[kept - 1].source)
        for frame, source, module in frames[kept:]:
            code, caller = frame.f_code, self._open[-1].line if self._open else None
            names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
            text = linecache.getlines(code.co_filename)
            call = PythonCall(_name(code), module, caller, names, code.co_firstlineno, text)
            variables = frame.f_locals
            line = LineRun(call, source, self._held(variables), names_read=_reader(frame))
            objects = list(variables.values())
            self._open.append(_Open(frame, line, frame.f_lasti, objects, {source.line: line}))
        return self._open[-1].line if self._open else None

    def _move_on(self, running: _Open, source: Source) -> None:
        frame, old = running.frame, running.line
        variables, offset = frame.f_locals, frame.f_lasti
        has_changed = not are_same(running.objects, objects := list(variables.values()))
        is_same_line = source.line == old.source.line
        if offset == running.offset and is_same_line and not has_changed:
            return  # One call has made several ops.
        # A statement of several lines comes back to its first, but binds nothing on the way.
        is_back = has_changed and not is_same_line and source.line in running.lap
        if offset <= running.offset or is_back:
            running.lap = {}
        first = running.lap.get(source.line)
        held = old.variables if first and not has_changed else self._held(variables)
        running.line = LineRun(old.call, source, held, first, names_read=_reader(frame))
        (old.start or old).afterwards = held
        running.lap.setdefault(source.line, running.line)
        running.offset, running.objects = offset, objects

    def leave(self, kept: int = 0) -> None:
        """Ends all calls but the outermost `kept`. A frame still has its variables after that."""
        while len(self._open) > kept:
            ended = self._open.pop()
            last, number = ended.line, ended.frame.f_lineno or 0
            if number <= max(ended.lap):  # Such as a `return` that has run ops itself.
                source, start = last.source, last.start or last
            else:
                code = "".join(last.call.file_lines[number - 1 : number]).strip()
                source, start = replace(last.source, line=number, code=code), None
            (last.start or last).afterwards = held = self._held(ended.frame.f_locals)
            last.call.ending = LineRun(last.call, source, held, start)

    def _held(self, variables: dict[str, Any]) -> dict[str, Any]:
        hold = self.holder.hold
        return {name: hold(value) for name, value in variables.items()}


def _name(code: CodeType) -> str:
    return code.co_qualname.rpartition("<locals>.")[2]


def _reader(frame: FrameType) -> partial[tuple[set[str], set[str]]]:
    return partial(_names_read, frame.f_code, frame.f_lasti)


def _names_read(code: CodeType, offset: int) -> tuple[set[str], set[str]]:
    """The variables in the expression at an instruction: its own operands, and all of them."""
    spans = [
        (step, ((at.lineno, at.col_offset or 0), (at.end_lineno, at.end_col_offset or 0)))
        for step in dis.get_instructions(code)
        if (at := step.positions) and at.lineno and at.end_lineno
    ]
    whole = [span for step, span in spans if step.offset <= offset][-1]

    def is_inside(part: Any, outer: Any) -> bool:
        return outer[0] <= part[0] and part[1] <= outer[1]

    inner = [(step, span) for step, span in spans if is_inside(span, whole)]
    nested = {span for step, span in inner if step.opname.startswith(("CALL", "BINARY"))}
    own, every = set(), set()
    for name, span in _variables_loaded(spans):
        if is_inside(span, whole):
            every.add(name)
            if not any(is_inside(span, part) for part in nested - {whole}):
                own.add(name)
    return own, every


def _variables_loaded(spans: list[tuple[dis.Instruction, Any]]) -> Iterator[tuple[Any, Any]]:
    """Since Python 3.13 one instruction may name two. The second has the span of what uses it."""
    for at, (step, span) in enumerate(spans):
        is_pair = isinstance(step.argval, tuple) and "_LOAD_FAST" in step.opname
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_NAME")):
            yield step.argval[0] if is_pair else step.argval, span
        if is_pair and (later := spans[at + 1 :]):
            after, user = later[0]
            if after.opname.startswith("LOAD_") and after.opname != "LOAD_ATTR":  # Another operand.
                user = next((other for _, other in later if other[0] < user[0]), user)
            yield step.argval[1], user
