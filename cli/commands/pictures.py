"""Histograms, heatmaps, the tree of modules and diagrams."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...debugger.results.pictures import Heatmap, Histogram
from ...debugger.results.structure import Exported, ModuleTree
from ...debugger.session.pictures import DEFAULT_BINS
from ..render.heatmap import canvas, show_heatmap
from ..render.pictures import show_exported, show_histogram, show_tree
from ..shell.arguments import integer, required, with_options, words
from ..shell.table import command

if TYPE_CHECKING:
    from ..shell.shell import Shell

of_expression = partial(command, group="Values", completes="expression")


@of_expression(
    "hist",
    show=show_histogram,
    key="histogram",
    usage="EXPR [--bins N]",
    words=("--bins",),
    example="hist $out --bins 8",
)
def hist(shell: Shell, text: str) -> Histogram:
    """Draw a histogram of a value.

    NaN, Inf and huge values such as an attention mask's are counted apart, so that they do not
    flatten the rest.
    """
    expression, options = with_options(text, valued=["bins"])
    return shell.session.hist(expression, bins=integer(options.get("bins", ""), DEFAULT_BINS))


@of_expression("heatmap", show=show_heatmap, key="heatmap", usage="EXPR", example="heatmap $out")
def heatmap(shell: Shell, text: str) -> Heatmap:
    """Draw a value as a heatmap that fits the screen.

    The last two axes run down and across, and the others become tiles. Where a cell stands for
    several elements it shows the most extreme, so a lone NaN or spike is never lost.
    """
    rows, columns = canvas(shell.output.view)
    return shell.session.heatmap(text, rows=rows, columns=columns)


@command(
    "tree",
    "Graph",
    show_tree,
    usage="[MODULE] [--depth N]",
    completes="module",
    words=("--depth",),
    example="tree",
)
def tree(shell: Shell, text: str) -> ModuleTree:
    """Show the modules, with their node and parameter counts.

    Numbered modules that are alike share a row. A weight that the exporter renamed counts for
    the first module that reads it.
    """
    module, options = with_options(text, valued=["depth"])
    return shell.session.tree(module, depth=integer(options["depth"]) if options else None)


@command(
    "export",
    "Graph",
    show_exported,
    usage="FILE.dot|FILE.mmd [MODULE]",
    completes="file",
    example="export model.dot",
)
def export(shell: Shell, text: str) -> Exported:
    """Write the graph or a module as a DOT or Mermaid diagram.

    Bodies and functions are clusters, and the current node is marked.
    """
    file, *module = words(required(text, "a file's name, such as model.dot"))
    return shell.session.export(shell.path_to_write(file), " ".join(module))
