"""Cuts program text into lines of tokens. A line goes on while a bracket is open."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from ...errors import LoadError
from .syntax import WORD, fault

Item = TypeVar("Item")

_REAL = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)"
NUMBER = re.compile(rf"[-+]?(?:0x[0-9a-f]+|{_REAL}(?:(?:[-+]{_REAL})?j)?)", re.IGNORECASE)
_WORD = re.compile(WORD)
_TOKEN = re.compile(
    rf"""[,=\[\]:] | %\w+ | {NUMBER.pattern}(?![\w.]) | {WORD} | \.\.\. | -> | \#.*
    | `(?:[^`\\]|\\.)*+`? | "(?:[^"\\]|\\.)*+"? | [\w.]+ | \S""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r"""([`"])((?:(?!\1)[^\\]|\\.)*+)\1""")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "`": "`", '"': '"'}


class Tokens:
    """A cursor over one line. Past the end, every token is the empty string."""

    __slots__ = ("_tokens", "at", "line", "text")

    def __init__(self, tokens: list[str], line: int, text: str) -> None:
        self._tokens = [*tokens, "", ""]
        self.at = 0
        self.line = line
        self.text = text

    def fault(self, problem: str) -> LoadError:
        return fault(self.line, self.text, problem)

    def unexpected(self, wanted: str) -> LoadError:
        return self.fault(f"expected {wanted}, found {self.peek()[:40] or 'the end of the line'}")

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self.at + ahead]

    def take(self) -> str:
        self.at += 1
        return self._tokens[self.at - 1]

    def take_through(self, last: str) -> str:
        """The text up to and with the next `last`, or else to the end of the line."""
        start = self.at
        while self.take() not in (last, ""):
            pass
        return "".join(", " if token == "," else token for token in self._tokens[start : self.at])

    def accept(self, keyword: str) -> bool:
        found = self._tokens[self.at].lower() == keyword
        self.at += found
        return found

    def expect(self, keyword: str) -> None:
        if not self.accept(keyword):
            raise self.unexpected(keyword)

    def end(self) -> None:
        if self.peek():
            raise self.unexpected("the end of the line")

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closing: str, item: Callable[[], Item]) -> list[Item]:
        """The items of a list whose opening bracket has been taken."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.peek() != closing and not self.accept(","):
                raise self.unexpected(f"a comma or {closing}")
        return items

    def integer(self, wanted: str) -> int:
        token = self.peek()
        if not (token.isdecimal() and len(token) < 19):
            raise self.unexpected(wanted)
        return int(self.take())

    def name(self, wanted: str) -> str:
        if _WORD.fullmatch(self.peek()):
            return self.take()
        if self.peek().startswith("`") and self.peek() != "``":
            return self.quoted()
        raise self.unexpected(wanted)

    def quoted(self) -> str:
        match = _QUOTED.fullmatch(self.take())
        if match is None:
            raise self.fault("a quotation is not closed")
        return _ESCAPE.sub(self._unescaped, match[2])

    def _unescaped(self, escape: re.Match[str]) -> str:
        digits = escape[1] or escape[2] or escape[3]
        if digits and int(digits, 16) <= sys.maxunicode:
            return chr(int(digits, 16))
        if escape[4] not in _ESCAPED:
            raise self.fault(f"{escape[0]} is not an escape; write a backslash as \\\\")
        return _ESCAPED[escape[4]]


def token_lines(source: str) -> Iterator[Tokens]:
    tokens: list[str] = []
    texts: list[str] = []
    first = depth = 0
    for number, text in enumerate(source.split("\n"), start=1):
        found = _TOKEN.findall(text)
        if found and found[-1].startswith("#"):
            text = text.removesuffix(found.pop())
        if not found:
            continue
        if "\x1b" in found:
            raise fault(number, text, "the line holds a terminal's colour code; save plain text")
        first = first if tokens else number
        tokens += found
        texts.append(text.strip())
        depth += found.count("(") + found.count("[") - found.count(")") - found.count("]")
        if depth <= 0:
            yield Tokens(tokens, first, " ".join(texts))
            tokens, texts, depth = [], [], 0
    if tokens:
        raise fault(first, texts[0], "a bracket is not closed")
