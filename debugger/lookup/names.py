"""Finds the tensor that a user means by a name."""

import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.generation.companions import Companions
from ...engine.ir.graph import Graph, Model

# A shorter suffix must start a word, or a slip such as `y` would quietly mean `query`.
_SHORTEST_FREE_SUFFIX = 4
_MOST_LISTED = 8
_STRING = re.compile(r"""("[^"]*"|'[^']*')""")


class UnknownName(GraphdbgError):
    pass


class Pending(GraphdbgError):
    """A value that does not exist at this position, though it may later."""


@dataclass(frozen=True, slots=True)
class Symbol:
    """A tensor's full name, and the graphs in which it may be meant."""

    name: str
    graphs: tuple[Graph, ...]


def quoted(name: str) -> str:
    """The name as an expression takes it."""
    is_slot = name.startswith("%") and name[1:].isdecimal()
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_slot or is_plain else in_backticks(name)


def in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def is_string(text: str) -> bool:
    return bool(_STRING.fullmatch(text.strip()))


def unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "`\"'":
        return text[1:-1].replace("``", "`")
    return text


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def with_suffix(suffix: str, names: Iterable[str]) -> list[str]:
    endings = [name for name in names if name.endswith(suffix)] if suffix else []
    at_a_word = [name for name in endings if not name[: -len(suffix)][-1:].isalnum()]
    return at_a_word or (endings if len(suffix) >= _SHORTEST_FREE_SUFFIX else [])


class Names:
    def __init__(self, model: Model, companions: Companions | None = None) -> None:
        self._model = model
        self.companions = companions or Companions(None)
        self._guesses = {short: name for name, short in model.short_names.items()}
        self._guesses |= model.aliases

    @cached_property
    def graphs_by_name(self) -> dict[str, list[Graph]]:
        found: dict[str, list[Graph]] = {}
        for graph in self._model.graphs:
            for name in dict.fromkeys(graph.names()):
                found.setdefault(name, []).append(graph)
        return found

    @cached_property
    def functions_by_variable(self) -> dict[str, set[str]]:
        """For each Python variable of a recorded run, the functions that have one of that name."""
        found: dict[str, set[str]] = {}
        for graph in self._model.graphs:
            if any(node.origin.line_run for node in graph.nodes):
                for call in graph.lines.ends:
                    for name in call.names:
                        found.setdefault(name, set()).add(call.function)
        return found

    def quoted(self, tensor: str) -> str:
        """As an expression takes it anywhere, even where a variable has its name."""
        is_hidden = tensor.partition(".")[0] in self.functions_by_variable
        return in_backticks(tensor) if is_hidden else quoted(tensor)

    def resolve(self, text: str, running: Sequence[Graph] = ()) -> Symbol:
        """By name, alias, unique suffix or node name. The last `running` graph is tried first."""
        name = text if text in self.graphs_by_name else self._guess(text)
        graphs = self.graphs_by_name[name]
        innermost = next((graph for graph in reversed(running) if graph in graphs), None)
        return Symbol(name, (innermost,) if innermost else tuple(graphs))

    def meant(self, text: str) -> str:
        """For commands that are about a tensor: one's name in quotes is no string, but the name."""
        if not is_string(text):
            return text
        try:
            self.resolve(unquoted(text))
        except UnknownName:
            return text
        return in_backticks(unquoted(text))

    def _guess(self, text: str) -> str:
        if text not in self._guesses:
            outputs = [node.outputs[:1] for node in self._model.nodes if node.name == text]
            candidates = list({name: None for first in outputs for name in first if name})
            candidates = candidates or with_suffix(text, self.graphs_by_name)
            if len(candidates) > 1:
                raise GraphdbgError(f"{text} is ambiguous: it may be {listed(candidates)}")
            if not candidates:
                known = list(self.graphs_by_name)
                hint = (
                    did_you_mean(text, [*self.functions_by_variable, *known])
                    or f"; there are {listed(known)}"
                )
                raise UnknownName(f"no tensor is named {text}{hint}")
            self._guesses[text] = candidates[0]
        return self._guesses[text]
