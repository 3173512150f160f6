"""Instruction programs (`.gir`): the text that `disasm` prints and `lower` writes."""

from pathlib import Path

from ...ir.graph import Format, Graph, Model
from ...ir.listing import Listing
from .listing import list_function


class ProgramFormat(Format):
    """A model's `parsed` is the Program as it is written."""

    name, noun = "program", "a program"
    nodes_are_instructions = True

    def load(self, path: Path) -> Model:
        from .loader import read_model  # Only here, since every listing imports this package.

        return read_model(path, self)

    def listing(self, model: Model, graph: Graph) -> Listing:
        return list_function(model.parsed, graph.name)


FORMAT = ProgramFormat()
