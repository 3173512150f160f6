"""Picks, from the names on offer, those that fit a word in the making."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

MOST_MATCHES = 300

_TESTS: tuple[Callable[[str, str], bool], ...] = (
    lambda name, word: name.startswith(word),
    lambda name, word: name.lower().startswith(word.lower()),
    lambda name, word: word.lower() in name.lower(),
)


@dataclass(frozen=True, slots=True)
class Offer:
    """Names of one kind."""

    names: Iterable[str]
    note: Callable[[str], str] = lambda name: ""
    spell: Callable[[str], str] = str  # How a name must be typed here.


def noted(notes: Mapping[str, str], spell: Callable[[str], str] = str) -> Offer:
    """Offers the keys, and shows their values beside them in the menu."""
    return Offer(notes, notes.__getitem__, spell)


@dataclass(frozen=True, slots=True)
class Match:
    name: str
    note: str
    text: str
    replaces: int  # How many characters before the cursor.


def matches(typed: str, offers: Sequence[Offer]) -> list[Match]:
    """The names that start with the word or, if none does, those that hold it."""
    word = typed[1:] if typed.startswith(("`", '"', "'")) else typed

    def passing(test: Callable[[str, str], bool]) -> Iterator[Match]:
        for offer in offers:
            for name in offer.names:
                # A name with a line break cannot be typed.
                if name and test(name, word) and "\n" not in name:
                    yield Match(name, offer.note(name), offer.spell(name), len(typed))

    return next(filter(None, ([*islice(passing(test), MOST_MATCHES)] for test in _TESTS)), [])
