"""Colours a line as it is typed."""

import re
from collections.abc import Callable, Mapping

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer

from ..language.table import first_words

_TOKEN = re.compile(
    r"""(?P<comment>^\s*\#.*)
      | (?P<command>^\s*[^\s/]+)
      | (?P<name>`[^`]*`?|[$%@]\w+)
      | (?P<string>"[^"]*"?|'[^']*'?)
      | (?P<keyword>(?<=\s)(?:--[a-z][\w-]*|(?:if|in|and|or|not)(?=\s)))
      | (?P<number>(?<![\w.])\d+\.?\d*(?:e-?\d+)?)
      | (?P<other>\w+|.)""",
    re.VERBOSE,
)
_STYLES = {
    "comment": "ansibrightblack",
    "command": "bold",
    "name": "ansicyan",
    "string": "ansiyellow",
    "keyword": "ansimagenta",
    "number": "ansigreen",
}


class Highlighter(Lexer):
    def __init__(self, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return lambda at: [
            (self._style(token), token[0]) for token in _TOKEN.finditer(document.lines[at])
        ]

    def _style(self, token: re.Match[str]) -> str:
        if token.lastgroup == "command":
            word = token[0].strip().lower()
            if not any(name.startswith(word) for name in (*first_words(), *self._aliases)):
                return "ansired"
        return _STYLES.get(token.lastgroup or "", "")
