"""Spares a reader needless words in names. A converter's may run to a thousand letters."""

import copy
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

_WORD = re.compile(r"[^\s`'\"()\[\],]+")
_LONGEST_TAIL = len(".shape:")  # Of what a sentence may put right behind a name.


def node_and_op(label: str | None, op: str | None) -> str:
    """As a message names a node. Many are named after their op, which is then not repeated."""
    is_told = not op or re.search(rf"(?<![^\W_]){re.escape(op)}[_-]?\d*$", str(label))
    return f"{label}" if is_told else f"{label} ({op})"


def shortened(result: Any, short_names: Mapping[str, str]) -> Any:
    """A copy of a result in which every text has the short names."""

    def in_word(match: re.Match[str]) -> str:
        word = match[0]
        ends = range(len(word), max(len(word) - _LONGEST_TAIL - 1, 0), -1)
        end = next((end for end in ends if word[:end] in short_names), None)
        return word if end is None else short_names[word[:end]] + word[end:]

    def within(part: Any) -> Any:
        if type(part) is str:
            return short_names.get(part) or _WORD.sub(in_word, part)
        if type(part) in (tuple, list):
            return type(part)(map(within, part))
        if type(part) is dict:
            return {within(key): within(item) for key, item in part.items()}
        if isinstance(part, tuple) and hasattr(part, "_fields"):
            return type(part)(*map(within, part))
        if dataclasses.is_dataclass(part):
            part = copy.copy(part)
            for field in dataclasses.fields(part):
                object.__setattr__(part, field.name, within(getattr(part, field.name)))
        return part

    return within(result) if short_names else result
