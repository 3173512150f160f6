"""Words what was done to each node, and why."""

from collections.abc import Iterator, Sequence

from ...engine.formats.onnx.restoring.exclusions import types_at
from ...engine.formats.onnx.restoring.layers import BLOCK_SIZES, SETTINGS, Cure, Plan
from ...engine.formats.onnx.restoring.ranges import FEATURES, MOVED, Spreads
from ...engine.formats.onnx.restoring.sites import Site, Sites
from ...engine.ir.graph import Node
from ..results.fixing import Restored
from .hazards import Group


def impact_reason(sites: Sites, block: Sequence[Site], error: float) -> str:
    if len(block) > 1:
        return f"together they give an error of {error:.3g}"
    return f"{_what_it_does(sites, block[0])} alone gives an error of {error:.3g}"


def _what_it_does(sites: Sites, site: Site) -> str:
    side, node = sites.converted, site.converted
    if site.kind == "weight":
        return f"rounding the weight {site.tensor.name}"
    if node and node.op == "QuantizeLinear":
        scale = side.inputs[node][1]
        if scale and side.is_weight(scale):
            return f"rounding to steps of {float(side.weight(scale).max()):.3g}"
        return "quantising"
    if node and site.kind == "rounding":
        return f"rounding to {side.type_name(side.outputs[node][0])}"
    if node and node.op != site.nodes[0].op:
        return f"{node.op} in its place"
    wide = {sites.original.type_name(tensor) for tensor in (site.tensor, *site.reads)}
    return min(types_at(sites, site) - wide - {""}, default="the converted node")


def describe_choice(
    sites: Sites, choice: frozenset[Site], groups: list[Group]
) -> Iterator[Restored]:
    """Each node once, under the first group that has it. The rest lay between restored nodes."""
    chosen = [group for group in groups if group.sites <= choice]
    order = {site: at for at, site in enumerate(sites.all)}
    listed: set[Node] = set()
    for number, group in enumerate([*chosen, Group(choice, "lies between restored nodes")]):
        for site in sorted(group.sites, key=order.__getitem__):
            for node in _nodes_of(sites, site):
                if node not in listed:
                    listed.add(node)
                    origin = _place_of(sites, site, node).origin
                    yield Restored(
                        node=node.label,
                        op=node.op,
                        reason=group.reason,
                        group=number,
                        tensor=site.tensor.name,
                        module=origin.module,
                        source=origin.source,
                        cure=_cure_of(site),
                        settings={},
                    )


def _cure_of(site: Site) -> str:
    if site.kind == "rounding":
        return "no longer rounded"
    return "the original's weights" if site.kind == "weight" else "back in the original's precision"


def describe_plan(plan: Plan, spreads: Spreads) -> Iterator[Restored]:
    """Every layer, in a group for each cure."""
    groups: dict[str, int] = {}
    for layer, cure in plan:
        words, settings = cure.value, dict(SETTINGS[cure])
        if cure == Cure.DYNAMIC or cure in BLOCK_SIZES:
            spread = spreads[layer.source, FEATURES]
            settings["smoothing"] = 0 if spread.outliers is None else MOVED
            words += ", outliers moved into the weights" * (spread.outliers is not None)
            if cure == Cure.DYNAMIC:
                settings["per_row"] = spread.has_outlying_rows
            else:
                settings["block_size"] = layer.block_size(cure)
        is_cheapest, node = cure == layer.ladder[0], layer.node
        yield Restored(
            node=node.label,
            op=node.op,
            reason="quantised anew"
            if is_cheapest
            else "a cheaper cure is less exact, or no faster",
            group=groups.setdefault(words, len(groups)),
            tensor=layer.result,
            module=node.origin.module,
            source=node.origin.source,
            cure=words,
            settings=settings,
        )


def _nodes_of(sites: Sites, site: Site) -> Sequence[Node]:
    if site.nodes:
        return [node for node in site.nodes[::-1] if not node.is_constant]
    return [site.converted] if site.converted else sites.original.readers[site.tensor]


def _place_of(sites: Sites, site: Site, node: Node) -> Node:
    """A quantiser belongs where its tensor is made or, for a weight or an input, used."""
    side = sites.original
    if site.nodes:
        return node
    return side.computer(site.tensor) or next(iter(side.readers[site.tensor]), node)
