"""Names the nodes of the original that a converter or a quantiser should be told to leave alone."""

from collections.abc import Iterable, Iterator, Set

from .... import dtypes
from ....ir.graph import Node
from ....pairing.sides import REALS
from .sites import Site, Sites

_NARROW = {dtype.name for dtype in REALS & dtypes.NARROW_FLOATS}
_CODES = {dtype.name for dtype in dtypes.INTEGERS | dtypes.FLOATS - REALS if dtype.itemsize <= 2}


def types_at(sites: Sites, site: Site) -> set[str]:
    """The dtypes that the converted model has there."""
    side, node = sites.converted, site.converted
    tensors = [*side.inputs[node], *side.outputs[node]] if node else [sites.entries[site.tensor]]
    return set(map(side.type_name, tensors))


def is_quantised(sites: Sites, site: Site) -> bool:
    """Whether a quantiser made the site, as opposed to a conversion to a narrow float."""
    node = site.converted
    return bool(node and "Quantize" in node.op) or not _CODES.isdisjoint(types_at(sites, site))


def is_narrowed(sites: Sites, site: Site) -> bool:
    return not is_quantised(sites, site) and not _NARROW.isdisjoint(types_at(sites, site))


def can_be_blocked(sites: Sites, site: Site) -> bool:
    """Converters put the Casts around a blocked node in the main graph, and only on tensors."""
    side = sites.original
    seen = (side.seen.get(tensor) for tensor in (site.tensor, *site.reads))
    is_plain = all(fact is None or fact.is_tensor for fact in seen)
    return is_plain and site.tensor.graph is side.model.graph


def node_block_list(sites: Sites, restored: Set[Site]) -> list[str]:
    """For a float16 converter. A rounding there lies between nodes that must stay blocked."""
    chosen = [site for site in restored if is_narrowed(sites, site)]
    nodes = [node for site in chosen for node in site.nodes]
    nodes += [node for site in chosen if site.kind == "rounding" for node in _touching(sites, site)]
    return [node.name for node in _in_order(sites, nodes, chosen)]


def nodes_to_exclude(sites: Sites, restored: Set[Site]) -> list[str]:
    """For a quantiser, which rounds a tensor while any node that it quantises touches it."""
    chosen = [site for site in restored if is_quantised(sites, site)]
    nodes = [node for site in chosen for node in site.nodes]
    for site in chosen:
        if site.kind != "node" or (site.converted and site.converted.op == "QuantizeLinear"):
            nodes += _touching(sites, site)
    names = []
    for node in _in_order(sites, nodes, chosen):
        names.append(node.name)
        twin = sites.matching.twins.get(node)
        if node.name and node.op == "Gemm" and twin and twin.op == "MatMulInteger":
            names.append(f"{node.name}_MatMul")  # The dynamic quantiser first splits a Gemm.
    return names


def may_be_requantised(sites: Sites, site: Site) -> bool:
    """onnxruntime quantises, at load, the weights of a Conv or Gemm between two quantisers."""
    readers = sites.original.readers[site.tensor] if site.kind == "weight" else site.nodes
    is_qdq = site.converted is not None and "Integer" not in site.converted.op
    return (
        is_qdq
        and is_quantised(sites, site)
        and any(n.op.startswith(("Conv", "Gemm")) for n in readers)
    )


def _touching(sites: Sites, site: Site) -> Iterator[Node]:
    """The nodes that write and read its tensor, with any that the converter folded into those."""
    side, giver = sites.original, sites.giving.get(site.tensor)
    yield from giver.nodes if giver else ()
    for tensor in (aliases := [site.tensor]):
        readers = [node for node in side.readers[tensor] if not node.traits.reads_only]
        yield from filter(None, [side.computer(tensor), *readers])
        results = (result for node in readers for result in side.outputs[node] if result)
        aliases += [result for result in results if sites.matching.plain(result) == site.tensor]


def _in_order(sites: Sites, nodes: Iterable[Node], chosen: Iterable[Site]) -> list[Node]:
    """With the idle Casts among them, which a converter would make narrow."""
    side, listed = sites.original, set(nodes)
    wide = {tensor for node in listed for tensor in side.outputs[node]}
    wide |= {site.tensor for site in chosen}

    def passes_wide_on(node: Node) -> bool:
        results = filter(None, side.outputs[node] if node.traits.recodes else ())
        return any(sites.matching.plain(result) in wide for result in results)

    return [node for node in side.nodes if node in listed or passes_wide_on(node)]
