"""Places the boxes inside one box, with Graphviz.

Only rows and horizontal places are kept. The page works out the heights, and makes room when a
box is opened, so that a report needs no Graphviz to be read.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pygraphviz import AGraph

BOX_WIDTH = 190  # Pixels, as in static/placing.js.
_POINTS_PER_INCH = 72


class Layout(NamedTuple):
    rows: list[int]
    xs: list[int]  # Of each box's centre.
    routes: list[list[int]]  # For each edge, where it passes the rows between its ends.


@lru_cache(maxsize=4096)  # Repeated layers have one shape.
def lay_out(count: int, edges: tuple[tuple[int, int], ...]) -> Layout:
    """Graphviz gets numbers alone, and no text from the model."""
    # The limits keep a dense graph from taking minutes.
    graph = AGraph(directed=True, nodesep=0.3, ranksep=0.5, nslimit=8, nslimit1=8, mclimit=0.5)
    graph.node_attr.update(shape="box", label="", width=BOX_WIDTH / _POINTS_PER_INCH, height=0.5)
    graph.edge_attr.update(dir="none")
    graph.add_nodes_from(range(count))
    graph.add_edges_from(edges)
    graph.layout("dot")
    centres = np.array([_points(graph.get_node(at))[0] for at in range(count)])
    heights, rows = np.unique(centres[:, 1], return_inverse=True)
    routes = []
    for start, end in edges:
        first, last = sorted((rows[start], rows[end]))
        knots = _points(graph.get_edge(start, end))[::3]
        knots = knots[np.argsort(knots[:, 1])]
        passes = np.interp(heights[first + 1 : last], knots[:, 1], knots[:, 0])
        routes.append(
            [_beside(x, centres[rows == row, 0]) for row, x in enumerate(passes, first + 1)]
        )
    graph.close()
    return Layout(rows.tolist(), [round(x) for x in centres[:, 0]], routes)


def _points(item: object) -> np.ndarray:
    """Its `pos`, with y running downwards."""
    pairs = [pair.split(",") for pair in item.attr["pos"].split()]  # pyright: ignore[reportAttributeAccessIssue]
    return np.array(pairs, float) * (1, -1)


def _beside(x: float, centres: np.ndarray) -> int:
    """A curve may cut a corner, but the page's straight edges must clear the row's boxes."""
    nearest, clearance = centres[np.argmin(abs(centres - x))], BOX_WIDTH / 2 + 10
    return round(
        x if abs(x - nearest) >= clearance else nearest + np.copysign(clearance, x - nearest)
    )
