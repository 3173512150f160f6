"""Names the nodes of the original that a converter or a quantiser should be told to leave alone."""

from collections.abc import Iterable, Set

from .... import dtypes
from ....ir.graph import Node
from .sides import REALS
from .sites import Site, Sites

_NARROW = {dtype.name for dtype in REALS & dtypes.NARROW_FLOATS}


def is_quantised(sites: Sites, site: Site) -> bool:
    """Whether a quantiser made the site, as opposed to a conversion to a narrow float."""
    side, node = sites.converted, site.converted
    if node is None:
        return side.type_name(sites.entries[site.tensor]) not in _NARROW
    if "Quantize" in node.op or (site.nodes and node.op != site.nodes[0].op and site.weight_bytes):
        return not (node.domain and side.is_real(side.inputs[node][-1]) and _is_narrow(sites, node))
    return not _is_narrow(sites, node)


def _is_narrow(sites: Sites, node: Node) -> bool:
    side = sites.converted
    return any(side.type_name(t) in _NARROW for t in (*side.inputs[node], *side.outputs[node]))


def node_block_list(sites: Sites, restored: Set[Site]) -> list[Node]:
    """For a float16 converter."""
    chosen = [site for site in restored if not is_quantised(sites, site)]
    return _in_order(sites, [node for site in chosen for node in site.nodes], chosen)


def nodes_to_exclude(sites: Sites, restored: Set[Site]) -> list[Node]:
    """For a quantiser, which rounds a tensor for as long as one node that it quantises touches it."""
    side, chosen = sites.original, [site for site in restored if is_quantised(sites, site)]
    nodes = [node for site in chosen for node in site.nodes]
    for site in chosen:
        if site.kind != "node" or (site.converted and site.converted.op == "QuantizeLinear"):
            for tensor in (aliases := [site.tensor]):
                readers = [node for node in side.readers[tensor] if not node.traits.reads_only]
                nodes += filter(None, [side.computer(tensor), *readers])
                results = (result for node in readers for result in side.outputs[node] if result)
                aliases += [t for t in results if sites.matching.plain(t) == site.tensor]
    return _in_order(sites, nodes, chosen)


def _in_order(sites: Sites, nodes: Iterable[Node], chosen: Iterable[Site]) -> list[Node]:
    """With the idle Casts among them, which a converter would make narrow."""
    side, listed = sites.original, set(nodes)
    wide = {tensor for node in listed for tensor in side.outputs[node]}
    wide |= {site.tensor for site in chosen}
    return [
        node
        for node in side.nodes
        if node in listed
        or (node.traits.recodes and sites.matching.plain(side.outputs[node][0]) in wide)  # type: ignore
    ]
