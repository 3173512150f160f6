"""A page of help."""

from dataclasses import dataclass

from .lines import Line, View, line, wrapped
from .styles import DIM, NAME, STRONG

_PAGE_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Help:
    title: str
    text: str = ""
    entries: tuple[tuple[str, str], ...] = ()  # A term with no meaning is a heading.
    example: str = ""


def show_help(page: Help, view: View) -> list[Line]:
    lines = [line((page.title, STRONG))]
    widest = max((len(term) for term, meaning in page.entries if meaning), default=0)
    for term, meaning in page.entries:
        entry = line("  ", (term.ljust(widest), NAME), "  ", meaning)
        lines += wrapped(entry, view.width, widest + 4) if meaning else [line((term, STRONG))]
    width = min(view.width or _PAGE_WIDTH, _PAGE_WIDTH)
    for block in filter(None, page.text.split("\n\n")):
        lines += wrapped(line("  ", " ".join(block.split())), width)
    return lines + ([line("  ", ("example: ", DIM), (page.example, NAME))] if page.example else [])
