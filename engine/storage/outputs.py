"""The one way to write a user's file or folder: whole, and only over an output of its own kind.

output = Output(path, RECORDING, in_use)    # Refuses at once, before any long work.
with output.draft() as file:
    file.write_text(...)                    # Files beside the draft come along.
output.written                              # All that is there now.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ..errors import GraphdbgError
from .mapped_files import require_mapped_files_unchanged


class OutputKind(NamedTuple):
    """What a command writes, and how to know an earlier output of that command."""

    noun: str  # As in "it is not a recording".
    # The files of the earlier output at a path that exists. None of them, if it is something else.
    files_at: Callable[[Path], Collection[Path]]
    is_folder: bool = False


def file_kind(noun: str, recognises: Callable[[Path], bool]) -> OutputKind:
    """The kind of an output that is one file."""
    return OutputKind(noun, lambda path: [path] if recognises(path) else [])


def starts_with(*texts: bytes | str) -> Callable[[Path], bool]:
    beginnings = tuple(text.encode() if isinstance(text, str) else text for text in texts)

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(max(map(len, beginnings))).startswith(beginnings)

    return recognises


class Output:
    """A file, with any that belong beside it; or some files in a folder, which may hold others."""

    def __init__(
        self,
        path: Path,
        kind: OutputKind,
        in_use: Iterable[Path] = (),
        expected: Iterable[str] = (),
    ) -> None:
        """`in_use` may not be replaced whatever their kind. `expected` names the files to come."""
        self.path, self.written = path, ()
        self._kind, self._in_use = kind, [file for file in in_use if os.path.exists(file)]
        self._folder = path if kind.is_folder else path.parent
        if kind.is_folder and os.path.exists(path) and not path.is_dir():
            raise GraphdbgError(f"{path} is a file; name a folder")
        if not (kind.is_folder or os.path.isdir(self._folder)):
            raise GraphdbgError(f"cannot write {path}: there is no folder {self._folder}")
        names = [*expected] if kind.is_folder else [path.name, *expected]
        with self._explaining():
            self._require_replaceable([self._folder / name for name in names])

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Where to write it. That takes the output's place only once the block has ended well."""
        nearest = next(filter(os.path.exists, (self._folder, *self._folder.absolute().parents)))
        with self._explaining(), TemporaryDirectory(prefix=".graphdbg-", dir=nearest) as name:
            scratch = Path(name).absolute()  # An engine's process may be in another folder.
            yield scratch if self._kind.is_folder else scratch / self.path.name
            require_mapped_files_unchanged()  # Or else the draft may hold other weights.
            self._move_in(scratch)

    def write_text(self, text: str) -> None:
        with self.draft() as file:
            file.write_text(text, "utf-8", "backslashreplace", newline="")

    def _move_in(self, scratch: Path) -> None:
        drafts = sorted(file for file in scratch.rglob("*") if file.is_file())
        targets = {self._folder / file.relative_to(scratch): file for file in drafts}
        earlier = self._require_replaceable(targets)
        # The main file goes last, so that it never refers to one that is not there yet.
        for target in sorted(targets, key=self.path.__eq__):
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                shutil.copymode(target, targets[target])
            targets[target].replace(target)
        for left_over in earlier - targets.keys() if targets else ():
            left_over.unlink()
        self.written = tuple(sorted(targets, key=self.path.__ne__))

    def _require_replaceable(self, targets: Iterable[Path]) -> set[Path]:
        """Gives the files of the earlier output, which this one replaces as a whole."""
        is_there = self.path.is_dir() if self._kind.is_folder else self.path.is_file()
        earlier = set(filter(os.path.isfile, self._kind.files_at(self.path) if is_there else ()))
        for file in filter(os.path.exists, [*targets, *earlier]):
            if any(map(file.samefile, self._in_use)):
                raise GraphdbgError(f"{file} is a file that this session uses; choose another")
            if not file.is_file():
                raise GraphdbgError(f"cannot write {file}: it is not a regular file")
            if file not in earlier and file.stat().st_size:  # `mktemp` leaves an empty one.
                part = "" if file == self.path else "part of "
                raise GraphdbgError(
                    f"{file} exists and is not {part}{self._kind.noun}; "
                    "choose another name, or delete it"
                )
        return earlier

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GraphdbgError(f"cannot write {self.path}: {error.strerror}") from None
