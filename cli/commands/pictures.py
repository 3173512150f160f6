"""Histograms, heatmaps, the tree of modules and diagrams."""

from functools import partial

from ...debugger.results.pictures import Heatmap, Histogram
from ...debugger.results.structure import Exported, ModuleTree
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.heatmap import canvas, show_heatmap
from ..render.pictures import show_exported, show_histogram, show_tree
from ..shell.shell import Shell

values = partial(command, group="Values")
_HIST = Usage("EXPR", "[--bins N]")
_EXPORT = Usage(
    Parameter("FILE.dot|FILE.mmd", missing="a file's name, such as model.dot"), "[MODULE]"
)


@values("hist", show=show_histogram, key="histogram", usage=_HIST, example="hist $out --bins 8")
def hist(shell: Shell, expression: str, **options: int) -> Histogram:
    """Draw a histogram of a value.

    NaN, Inf and huge values such as an attention mask's are counted apart, so that they do not
    flatten the rest.
    """
    return shell.session.hist(expression, **options)


@values("heatmap", show=show_heatmap, key="heatmap", usage="EXPR", example="heatmap $out")
def heatmap(shell: Shell, expression: str) -> Heatmap:
    """Draw a value as a heatmap that fits the screen.

    The last two axes run down and across, and the others become tiles. Where a cell stands for
    several elements it shows the most extreme, so a lone NaN or spike is never lost.
    """
    rows, columns = canvas(shell.output.view)
    return shell.session.heatmap(expression, rows=rows, columns=columns)


@command("tree", "Graph", show_tree, Usage("[MODULE]", "[--depth N]"))
def tree(shell: Shell, module: str = "", depth: int | None = None) -> ModuleTree:
    """Show the modules, with their node and parameter counts.

    Numbered modules that are alike share a row. A weight that the exporter renamed counts for
    the first module that reads it.
    """
    return shell.session.tree(module, depth=depth)


@command("export", "Graph", show_exported, _EXPORT, example="export model.dot")
def export(shell: Shell, file: str, module: str = "") -> Exported:
    """Write the graph or a module as a DOT or Mermaid diagram.

    Bodies and functions are clusters, and the current node is marked.
    """
    return shell.session.export(shell.path_to_write(file), module)
