"""Runs a recording again and verifies it. The recording may be a stranger's."""

import contextlib
import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...engine import kernel_set
from ...engine.errors import GraphdbgError
from ...engine.storage.manifests import installed_version
from ..language.table import find_command
from ..output.streams import JsonOutput
from ..render.lines import Line, counted, line
from ..render.styles import BAD, DIM, GOOD, WARNING
from ..shell.shell import Shell
from .digests import differences, digest_of
from .files import Recording, file_hashes, read_recording

_MOST_DIFFERENCES = 5
_LONGEST_VALUE = 200


def replay_recording(
    shell: Shell, path: Path, *, rtol: float, allow_write: bool, ops: Sequence[str]
) -> bool:
    """Whether every result is as recorded.

    The shell is left after the last command run, and the process on the recording's kernels.
    """
    recording = read_recording(path)
    if recording.options.ops and not ops:
        flags = " ".join(f"--ops {file}" for file in recording.options.ops)
        raise GraphdbgError(
            f"{path} was made with custom ops, which are Python code; "
            f"read them, and if you trust them add {flags}"
        )
    kernel_set.use_compiled(recording.is_compiled)
    replay = _Replay(shell, path, recording, rtol)
    options = replace(recording.options, ops=tuple(Path(file).absolute() for file in ops))
    shell.options = options
    if options.model is not None:
        shell.open(options)
    replay.check_files(recording.files)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(recording.folder):
        shell.sandbox = None if allow_write else Path(scratch)
        try:
            difference = replay.first_difference()
        finally:
            shell.sandbox = None
    replay.report(difference)
    return difference is None


class _Replay:
    def __init__(self, shell: Shell, path: Path, recording: Recording, rtol: float) -> None:
        self._shell, self._path, self._recording, self._rtol = shell, path, recording, rtol
        self._base = path.absolute().parent
        self._notes = ["its last line is cut short, and is left out"] * recording.is_cut_short
        if recording.is_compiled and not kernel_set.is_compiled:
            self._notes.append(
                "it was made with the compiled kernels, which do not run here; "
                "NumPy's differ in the last bits, which --rtol can allow"
            )
        self._checked = self._unchecked = 0
        self._has_sampled = False  # A tensor was too large to be compared whole under `rtol`.
        # All are looked at first, so that nothing runs of a recording that will be refused.
        self._commands = [self._command(number, entry) for number, entry in recording.entries]

    def _command(self, number: int, entry: dict[str, Any]) -> str:
        try:
            command, argument = find_command(entry["command"])
            if not command.recorded:
                raise GraphdbgError(f"a recording cannot hold `{command.name}`")
        except GraphdbgError as error:
            raise GraphdbgError(f"{self._path}:{number}: {error}") from None
        return f"{command.name} {argument}".strip()

    def check_files(self, recorded: dict[str, str]) -> None:
        if (session := self._shell.loaded) is None:
            return
        sandbox = self._shell.sandbox
        # What the replay itself has written is checked by the results that it leads to.
        for file in (file for file in session.files if sandbox not in file.parents):
            [(name, digest)] = file_hashes([file], self._base).items()
            if digest not in ([recorded[name]] if name in recorded else recorded.values()):
                kind = "input" if file in session.input_files else "model"
                self._notes.append(f"the {kind} file {name} has changed since it was recorded")

    def first_difference(self) -> dict[str, Any] | None:
        shell = self._shell
        for text, (number, entry) in zip(self._commands, self._recording.entries):
            if "interrupted_at" in entry:
                shell.session.interrupt_at(entry["interrupted_at"])
            reply = shell.run(text, aliases=False)
            if isinstance(shell.output, JsonOutput):
                shell.output.reply(reply)
            if "files" in entry and not reply.error:
                self.check_files(entry["files"])
            self._checked += "digest" in entry
            self._unchecked += "digest" not in entry
            self._has_sampled |= bool(self._rtol) and '"sample": [' in json.dumps(entry)
            now = digest_of(reply)
            recorded = entry.get("digest", {"ok": True} if reply.is_bad else {})
            found = list(islice(differences(recorded, now, self._rtol), _MOST_DIFFERENCES))
            if reply.error and (found or reply.is_bad):
                found = [("ok", recorded.get("ok"), str(reply.error))]
            if found:
                places = [{"at": at, "recorded": old, "now": new} for at, old, new in found]
                return {"line": number, "command": text, "places": places}
        return None

    def _not_checked(self) -> list[str]:
        earlier = f"{counted(self._unchecked, 'command')} from before the recording began"
        sampled = "large tensors, beyond their statistics and a sample, as --rtol rules out a hash"
        return [earlier] * bool(self._unchecked) + [sampled] * self._has_sampled

    def report(self, difference: dict[str, Any] | None) -> None:
        output = self._shell.output
        if difference is None:
            verdict = f"{self._path}: the results of {counted(self._checked, 'command')} agree"
        else:
            verdict = f"{self._path}:{difference['line']}: `{difference['command']}` differs"
            if (then := self._recording.recorded_by) != (now := installed_version()):
                self._notes.append(
                    f"graphdbg {then} recorded it, and this is {now}; "
                    "the result may have been corrected since"
                )
        if isinstance(output, JsonOutput):
            data = {"command": f"replay {self._path}", "ok": not difference, "notes": self._notes}
            data |= {"recorded_by": self._recording.recorded_by, "not_checked": self._not_checked()}
            output.emit(data | ({"error": verdict, "difference": difference} if difference else {}))
            return
        lines = [line((verdict, BAD if difference else GOOD))]
        for place in difference["places"] if difference else ():
            lines += _both_sides(place)
        notes = [*self._notes, *(f"not checked: {part}" for part in self._not_checked())]
        output.write(lines + [line((note, WARNING)) for note in notes])


def _both_sides(place: dict[str, Any]) -> list[Line]:
    def text(side: str) -> str:
        return json.dumps(place[side], ensure_ascii=False)[:_LONGEST_VALUE]

    return [
        line("  ", place["at"]),
        line(("    recorded  ", DIM), text("recorded")),
        line(("    now       ", DIM), text("now")),
    ]
