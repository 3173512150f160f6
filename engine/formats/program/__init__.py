"""Instruction programs (`.gir`): the text that `disasm` prints and `lower` writes."""

from pathlib import Path

from ...execution.custom import custom_function
from ...ir.flaws import Flaw, Inquiry, Verdict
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

    def check(self, model: Model, inquiry: Inquiry) -> Verdict:
        """A program opens even if it calls a custom op that nobody has loaded."""
        calls = {
            node: str(node.attrs.get("name")) for node in model.nodes if node.op == "extension"
        }
        return Verdict(
            [
                Flaw(node.index, f"no custom op is named {name}; load its file with --ops FILE.py")
                for node, name in calls.items()
                if custom_function(name) is None
            ]
        )

    def listing(self, model: Model, graph: Graph) -> Listing:
        return list_function(model.parsed, graph.name)


FORMAT = ProgramFormat()
