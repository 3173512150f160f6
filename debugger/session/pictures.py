"""Gives the data for histograms, heatmaps and drawings of the graph."""

from functools import cached_property

from ...engine.errors import GraphdbgError
from ...engine.storage.files import write_text
from ..lookup.names import unquoted
from ..results.pictures import Heatmap, Histogram
from ..results.structure import Exported, ModuleTree
from ..structure.diagrams import WRITERS, diagram
from ..structure.modules import module_tree
from ..structure.vocabulary import Vocabulary
from ..tensors.distributions import histogram
from ..tensors.heatmaps import heatmap
from .core import FilePath, SessionCore
from .values import shown

DEFAULT_BINS = 16


class Pictures(SessionCore):
    def hist(self, expression: str, *, bins: int = DEFAULT_BINS) -> Histogram:
        """Counts a value's elements in equal bins. NaN, Inf and huge values are counted apart."""
        return histogram(shown(self._state.parse(expression), self._state.scope()), bins)

    def heatmap(self, expression: str, *, rows: int = 32, columns: int = 64) -> Heatmap:
        """Shrinks a value to at most this many cells. Leading axes become tiles."""
        return heatmap(shown(self._state.parse(expression), self._state.scope()), rows, columns)

    def tree(self, module: str = "", *, depth: int | None = None) -> ModuleTree:
        """The modules with their node and parameter counts; by default, a screenful."""
        if depth is not None and depth < 0:
            raise GraphdbgError(f"the depth must be at least 0, not {depth}")
        return module_tree(self._state.model, unquoted(module), depth)

    def export(self, file: FilePath, module: str = "") -> Exported:
        """Writes the graph, or one module, as DOT (.dot, .gv) or as Mermaid (.mmd)."""
        state, path = self._state, self._writable(file)
        writer = WRITERS.get(path.suffix.lower())
        if writer is None:
            raise GraphdbgError(f"{path}: the name must end in .dot or .gv, or in .mmd for Mermaid")
        nodes = state.locations.find(f"* in {module}") if module else state.model.nodes
        lines = writer(diagram(state.model, nodes, state.now.node))
        write_text(path, "".join(f"{text}\n" for text in lines))
        return Exported(str(path), len(nodes))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The names of ops, nodes, modules and tensors, for completion."""
        return Vocabulary(self._state)
