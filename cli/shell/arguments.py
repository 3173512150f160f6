"""Reads the text after a command's name."""

import re
from collections.abc import Sequence

from ...engine.errors import GraphdbgError, did_you_mean

# Spaces inside backticks, quotes or square brackets do not end a word.
_WORD = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|\[[^\[\]]*\]|\S)+""")


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def nothing(text: str) -> None:
    if text:
        raise GraphdbgError(f"this command takes no argument, but got {text[:80]}")


def required(text: str, what: str) -> str:
    if not text:
        raise GraphdbgError(f"give {what}")
    return text


def integer(text: str, default: int | None = None) -> int:
    if not text and default is not None:
        return default
    if not re.fullmatch(r"-?\d{1,18}", text):
        raise GraphdbgError(f"expected a whole number, not {text[:80] or 'nothing'}")
    return int(text)


def real(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not number >= 0:
        raise GraphdbgError(f"expected a number that is not negative, not {text[:80]}")
    return number


def ids(text: str) -> list[int]:
    return [integer(word) for word in text.replace(",", " ").split()]


def with_options(
    text: str, valued: Sequence[str] = (), switches: Sequence[str] = (), phrases: Sequence[str] = ()
) -> tuple[str, dict[str, str]]:
    """What is not an option, and the options by name. A phrase runs on to the next option."""
    known = [*valued, *switches, *phrases]
    found: dict[str, list[str]] = {"": []}
    filling = ""
    for word in words(text):
        if match := re.fullmatch(r"--([a-zA-Z][\w-]*)(?:=(.*))?", word):
            filling, word = match[1].lower(), match[2]
            if filling not in known:
                hint = did_you_mean(f"--{filling}", [f"--{name}" for name in known])
                raise GraphdbgError(f"there is no option --{filling}{hint}")
            found[filling] = []
        if word is not None:
            found[filling].append(word)
        if filling in switches or (filling in valued and word is not None):
            filling = ""
    options = {name: " ".join(parts) for name, parts in found.items()}
    if empty := next((name for name in [*valued, *phrases] if options.get(name) == ""), None):
        raise GraphdbgError(f"--{empty} needs a value")
    return options.pop(""), options


def before_and_after(text: str, keyword: str) -> tuple[str, str | None]:
    """Splits at the first free-standing keyword, such as `if`."""
    for match in _WORD.finditer(text):
        if match[0].lower() == keyword or match[0].lower().startswith(f"{keyword}("):
            return text[: match.start()].strip(), text[match.start() + len(keyword) :].strip()
    return text, None
