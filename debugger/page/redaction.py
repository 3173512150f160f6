"""Takes out of a report's words what is private: texts and lone numbers given, and folders."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import dtypes
from ...engine.values import arrays_in
from ..capture.files import MANIFEST
from ..run import Run
from .numerals import GONE, is_among, rewritten

_WORDED = (
    *("headline", "message", "checked", "not_checked"),
    *("question", "text", "note", "model"),
)
# With the number before it, which is that token's id.
_QUOTED = re.compile(r"""(?<!\w)(?:\d+ )?(["'])(?:\\.|(?!\1).)*(?:\1|$)""", re.MULTILINE)
_ROOTED = re.compile(r"""(?<![\w./])(?:[A-Za-z]:)?[/\\](?:[^\n/\\]{1,255}[/\\]){1,40}""")
# In a line of code, fractions one after the other are a table that was typed in.
_TABLE = re.compile(r"-?\d*\.\d+(?:e[-+]?\d+)?(?:[][, ]+-?\d*\.\d+(?:e[-+]?\d+)?)+")


class Redaction:
    def __init__(self, run: Run, numbers: Collection[float]) -> None:
        self._numbers = np.array([*numbers])
        self._names = {name for node in run.model.nodes for name in (node.name, *node.outputs)}
        arrays = (array for value in run.inputs.values.values() for array in arrays_in(value))
        texts = {str(text) for a in arrays if a.dtype == dtypes.STRING for text in a.flat}
        self._texts = sorted(filter(None, {*texts, run.target.options.prompt}), key=len)[::-1]

    def apply_to(self, data: Any) -> None:
        """Rewrites, in the page's data, every field that holds words."""
        if isinstance(data, list):
            for item in data:
                self.apply_to(item)
        elif isinstance(data, dict):
            for key, item in data.items():
                if key in ("next", "mending") and item:
                    data[key] = self._command(item)
                elif key == "code" and item:
                    data[key] = _TABLE.sub(GONE, item)
                elif key == "cure" and item:  # What it quotes is code.
                    data[key] = self._words(item, keeps_quotes=True)
                elif key in _WORDED and item:
                    is_one = isinstance(item, str)
                    data[key] = self._words(item) if is_one else [*map(self._words, item)]
                elif key != "outline":
                    self.apply_to(item)

    def _words(self, text: str, *, keeps_quotes: bool = False) -> str:
        text = self._without_folders(text)
        for private in self._texts:
            if private in text:
                text = re.sub(rf"(?<!\w){re.escape(private)}(?!\w)", GONE, text)
        if self._texts and not keeps_quotes:  # It may be a part of one, or made from one.
            text = _QUOTED.sub(rf"\1{GONE}\1", text)
        return rewritten(text, self._unless_private, counts_too=True)

    def _command(self, line: str) -> str:
        """A command line in which files have their names alone, or their capture's too.

        No input is spelt out.
        """
        words = shlex.split(line)
        return shlex.join(map(self._argument, ["", *words], words))

    def _argument(self, flag: str, word: str) -> str:
        if flag == "--prompt":
            return GONE
        if flag == "-ex":
            return self._words(word)
        name, sign, value = word.partition("=") if not os.path.exists(word) else ("", "", word)
        if not sign:
            name, value = "", word
        is_file = os.path.exists(os.path.expanduser(value))
        if flag in ("-i", "--other-input") and sign and not is_file:
            return f"{name}={GONE}"
        if os.path.isabs(value):
            path = Path(value)
            is_in_capture = path.parent.joinpath(MANIFEST).is_file()
            value = f"{path.parent.name}/{path.name}" if is_in_capture else path.name
        return name + sign + value

    def _without_folders(self, text: str) -> str:
        """Many a node's name looks like a path, so only a folder that exists is taken for one."""
        at = 0
        while found := _ROOTED.search(text, at):
            start, word = found.start(), text[found.start() :].split(maxsplit=1)[0]
            ends = [end + 1 for end in range(*found.span()) if text[end] in "/\\"][:0:-1]
            end = next((end for end in ends if os.path.isdir(text[start:end])), None)
            if end is None or word.rstrip(".,:;'") in self._names:
                at = start + 1
            else:
                text, at = text[:start] + text[end:], start
        return text

    def _unless_private(self, written: str) -> str:
        return GONE if is_among(written, self._numbers) else written
