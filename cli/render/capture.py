"""The call that `exec` caught, and the calls that it kept."""

from __future__ import annotations

import os
import re
import shlex
from typing import TYPE_CHECKING

from .lines import Line, View, counted, indented, line, narrower, prose, table
from .styles import BAD, DIM, NAME, STRONG, WARNING

if TYPE_CHECKING:
    from pathlib import Path

    from ...debugger.results.capture import Capture, Caught, Watched

_MOST_FRAMES = 6
_LIBRARY = re.compile(r"(site|dist)-packages|/lib/python3")
_VERDICTS = {"error": "failed", "nan": "returned NaN", "inf": "returned Inf"}
# As in a new SessionOptions. Only what a program has changed is shown.
_DEFAULTS = ("ORT_ENABLE_ALL", "ORT_SEQUENTIAL", "DEFAULT")


def short_path(path: str | Path) -> str:
    """From the working folder, if it is inside that."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative


def show_capture(capture: Capture, view: View) -> list[Line]:
    """Heads a session that was opened on a capture."""
    if capture.caught:
        lines = _caught(capture.caught, capture, view)
    else:
        lines = [line(f"{counted(len(capture.calls), 'call')} with no fault; this is the first")]
    for file in capture.changed:
        lines += prose(f"warning: {short_path(file)} has changed since the capture", view, WARNING)
    return lines


def _caught(caught: Caught, capture: Capture, view: View) -> list[Line]:
    model = capture.model.name, NAME
    if caught.kind == "load":
        title = line(model, " ", ("did not load", BAD))
    else:
        title = line(f"call {caught.call} of ", model, " ", (_VERDICTS[caught.kind], BAD))
    frames = [
        [(f"{short_path(frame.file)}:{frame.line}", NAME), (frame.function, DIM), frame.text]
        for frame in caught.stack
    ]
    # A library's frames give way to the program's own.
    own = [row for row, frame in zip(frames, caught.stack) if not _LIBRARY.search(frame.file)]
    shown = [*own[-_MOST_FRAMES:], *(row for row in frames[-1:] if row not in own)]
    inner = narrower(view)
    details = [*prose(caught.message, inner, max_lines=6), *table(shown, inner, names=[0])]
    return [title, *indented([*details, *prose(_setup(capture), inner, DIM)])]


def _setup(capture: Capture) -> str:
    session = capture.session
    changed = {
        name: value
        for name, value in session["options"].items()
        if value not in _DEFAULTS and value != name.startswith("enable_")
    }
    changed |= session["config"]
    changed |= {name: own for name, own in session["provider_options"].items() if own}
    if disabled := session["disabled_optimizers"]:
        changed["disabled_optimizers"] = ",".join(disabled)
    settings = [f"{name}={value}" for name, value in changed.items()]
    return ", ".join([f"onnxruntime {session['onnxruntime']}", *session["providers"], *settings])


def show_kept(watched: Watched, view: View) -> list[Line]:
    """Where the captures are, and the commands that use them."""
    lines = []
    for capture in watched.captures:
        folder, calls = short_path(capture.folder), len(capture.calls)
        commands = [["graphdbg", folder]] if capture.caught or calls == 1 else []
        commands += [["graphdbg", "sweep", short_path(capture.model), folder]] * (calls > 1)
        what = f"{counted(calls, 'call')} of {capture.model.name}" if calls else "the capture"
        lines.append(line((f"kept {what} in ", DIM), (folder, NAME)))
        lines += indented(line((shlex.join(words), STRONG)) for words in commands)
    if watched.is_incomplete:
        note = "some calls were not kept: they came past --max-size, or could not be saved"
        lines += prose(note, view, WARNING)
    return lines
