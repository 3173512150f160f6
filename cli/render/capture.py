"""The call that `exec` caught, and the calls that it kept."""

from __future__ import annotations

import os
import re
import shlex
from typing import TYPE_CHECKING

from .judgement import show_not_checked
from .lines import Line, View, counted, indented, line, narrower, prose, table
from .styles import BAD, DIM, NAME, STRONG, WARNING

if TYPE_CHECKING:
    from pathlib import Path

    from ...debugger.results.capture import Capture, Caught, Watched

_MOST_FRAMES = 6
_LIBRARY = re.compile(r"(site|dist)-packages|/lib/python3")


def short_path(path: str | Path) -> str:
    """From the working folder, if it is inside that."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative


def show_capture(capture: Capture, view: View) -> list[Line]:
    """Heads a session that was opened on a capture."""
    if capture.caught:
        lines = _caught(capture.caught, capture.name, view)
        lines += indented(prose(_setup(capture), narrower(view), DIM) if capture.engine else ())
    else:
        lines = [line(f"{counted(len(capture.calls), 'call')} with no fault; this is the first")]
    for note in capture.notes:
        lines += prose(f"note: {note}", view, WARNING, subsequent_indent="  ")
    for file in capture.changed:
        lines += prose(f"warning: {short_path(file)} has changed since the capture", view, WARNING)
    return lines


def show_fault(watched: Watched, view: View) -> list[Line]:
    if watched.caught and watched.captures:
        return show_capture(watched.captures[0], view)
    if watched.caught:
        return _caught(watched.caught, "a model", view)
    return [line((finding.message, BAD)) for finding in watched.judgement.findings]


def _caught(caught: Caught, model: str, view: View) -> list[Line]:
    if caught.phase:
        rank = f" on rank {caught.rank}" * (caught.rank is not None)
        part = "update" if caught.phase == "update" else f"{caught.phase} pass"
        title = line(f"training stopped{rank}: the {part} ", (caught.verdict, BAD))
    else:
        call = f"call {caught.call} of " * bool(caught.call)
        title = line(call, (model, NAME), " ", (caught.verdict, BAD))
    frames = [
        [(f"{short_path(frame.file)}:{frame.line}", NAME), (frame.function, DIM), frame.text]
        for frame in caught.stack
    ]
    # A library's frames give way to the program's own.
    own = [row for row, frame in zip(frames, caught.stack) if not _LIBRARY.search(frame.file)]
    last = [] if caught.phase and own else frames[-1:]
    shown = [*own[-_MOST_FRAMES:], *(row for row in last if row not in own)]
    inner = narrower(view)
    where = ", ".join(f"{name} = {value}" for name, value in caught.variables.items())
    details = prose(caught.message, inner, max_lines=6)
    details += prose(where, inner, STRONG, max_lines=3) if where else ()
    return [title, *indented([*details, *table(shown, inner, names=[0])])]


def _setup(capture: Capture) -> str:
    if setup := capture.interpreter:
        options = (f"{key}={text}" for key, text in capture.engine_options.items())
        delegates = (f"the delegate {name}" for name in setup["delegates"])
        return ", ".join([f"{setup['library']} {setup['version']}".strip(), *options, *delegates])
    session = capture.session or {}
    own = {name: options for name, options in session["provider_options"].items() if options}
    settings = [f"{name}={value}" for name, value in (capture.settings | own).items()]
    return ", ".join([f"onnxruntime {session['onnxruntime']}", *session["providers"], *settings])


def show_kept(watched: Watched, view: View) -> list[Line]:
    """Where the captures are, the commands that use them, and what was passed over."""
    lines = []
    for capture in watched.captures:
        folder, calls = short_path(capture.folder), len(capture.calls)
        is_step = bool(capture.caught and capture.caught.phase)
        commands = (
            [["graphdbg", folder]] if capture.model and (capture.caught or calls == 1) else []
        )
        commands += [["graphdbg", "diagnose", folder]] * bool(is_step and capture.model)
        if capture.model and capture.engine and calls > 1:
            commands.append(["graphdbg", "sweep", short_path(capture.model), folder])
        elif not (capture.engine or is_step):
            commands.append(["graphdbg", "compare", "OTHER_CAPTURE", folder])
        what = f"{counted(calls, 'call')} of {capture.name}" if calls else "the capture"
        lines.append(line((f"kept {'the step' if is_step else what} in ", DIM), (folder, NAME)))
        lines += indented(line((shlex.join(words), STRONG)) for words in commands)
    for note in watched.judgement.notes:
        lines += prose(f"note: {note.message}", view, subsequent_indent="  ")
    return lines + show_not_checked(watched, view)
