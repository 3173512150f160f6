"""Pairs tensors by the modules that give them, where an exporter has kept the modules' names."""

from collections import defaultdict

from ..ir.graph import Graph
from ..ir.origin import lineage


def module_outputs(graph: Graph) -> dict[str, list[str]]:
    """The tensors that each module computes for others, in order. The root's name is empty."""
    leaving: dict[str, list[str]] = defaultdict(list, {"": list(graph.outputs)})
    outputs = set(graph.outputs)
    for node in graph.nodes:
        for name in () if node.is_constant else filter(None, node.outputs):
            readers = {f"{reader.origin.module}." for reader in graph.consumers.get(name, ())}
            for module in lineage(node.origin.module):
                if name in outputs or not all(path.startswith(f"{module}.") for path in readers):
                    leaving[module].append(name)
    return leaving


def names_by_module(ours: Graph, theirs: Graph) -> dict[str, str]:
    """Their name for each of ours, where a module of one name gives just one tensor in both."""
    own, others = module_outputs(ours), module_outputs(theirs)
    return {
        names[0]: others[module][0]
        for module, names in sorted(own.items(), key=lambda entry: -len(entry[0]))
        if module and len(names) == 1 == len(others.get(module, ()))
    }
