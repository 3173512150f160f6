"""Splits a line into words, and reads numbers from them."""

import re

from ...engine.errors import GraphdbgError

# Spaces inside backticks, quotes or square brackets do not end a word.
_WORD = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|\[[^\[\]]*\]|\S)+""")


def words(text: str) -> list[str]:
    """The words as they were typed, with their quotes."""
    return _WORD.findall(text)


def split_word(text: str) -> tuple[str, str]:
    """The text up to the first space, and the rest."""
    first, rest, *_ = (*text.split(maxsplit=1), "", "")
    return first, rest.strip()


def integer(text: str) -> int:
    if not re.fullmatch(r"-?\d{1,18}", text):
        raise GraphdbgError(f"expected a whole number, not {text[:80] or 'nothing'}")
    return int(text)


def non_negative(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not number >= 0:
        raise GraphdbgError(f"expected a number that is not negative, not {text[:80]}")
    return number


def ids(text: str) -> list[int]:
    return [integer(word) for word in text.replace(",", " ").split()]


def before_and_after(text: str, keyword: str) -> tuple[str, str | None]:
    """Splits at the first free-standing keyword, such as `if`."""
    for match in _WORD.finditer(text):
        if match[0].lower() == keyword or match[0].lower().startswith(f"{keyword}("):
            return text[: match.start()].strip(), text[match.start() + len(keyword) :].strip()
    return text, None
