"""Splits a line into words, and reads numbers from them."""

import re
from collections.abc import Callable, Iterable, Iterator

from ...engine.errors import GraphdbgError

# Spaces inside backticks, quotes or square brackets do not end a word.
_WORD = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|\[[^\[\]]*\]|\S)+""")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A huge text is never copied whole."""
    number, counted_to = 1, 0
    for match in re.finditer(r"\S.*", text):
        number += text.count("\n", counted_to, match.start())
        counted_to = match.end()
        yield number, match[0]


def words(text: str) -> list[str]:
    """The words as they were typed, with their quotes."""
    return _WORD.findall(text)


def split_word(text: str) -> tuple[str, str]:
    """The text up to the first space, and the rest."""
    first, rest, *_ = (*text.split(maxsplit=1), "", "")
    return first, rest.strip()


def split_name(text: str) -> tuple[str, str]:
    """A command's name and the rest of the line. A slash ends the name too, as in `p/x`."""
    return split_word(re.sub(r"^\s*([\w-]+)/", r"\1 /", text))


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


def ids(text: str, existing: Callable[[], Iterable[int]]) -> list[int]:
    """Numbers, and ranges such as 2-5, which stand for those of `existing()` that lie in them."""
    chosen: list[int] = []
    for word in text.replace(",", " ").split():
        if not (ends := re.fullmatch(r"(\d+)-(\d+)", word)):
            chosen.append(integer(word))
            continue
        low, high = map(integer, ends.groups())
        if low > high:
            raise GraphdbgError(f"the range {word} is inverted; write {high}-{low}")
        if not (inside := sorted(number for number in existing() if low <= number <= high)):
            raise GraphdbgError(f"nothing has a number from {low} to {high}")
        chosen += [number for number in inside if number not in chosen]
    return chosen


def split_condition(text: str) -> tuple[str, str | None]:
    """What stands before and after `if`. The `if` of `a if c else b` belongs to an expression."""
    unmatched = []
    for match in _WORD.finditer(text):
        if re.match(r"(?i)if($|\()", match[0]):
            unmatched.append(match.start())
        elif unmatched and re.match(r"else\b", match[0]):
            unmatched.pop()
    if not unmatched:
        return text, None
    return text[: unmatched[0]].strip(), text[unmatched[0] + len("if") :].strip()
