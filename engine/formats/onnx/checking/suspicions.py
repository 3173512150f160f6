"""What loads and runs, but is seldom meant."""

from collections.abc import Iterator

import numpy as np

from .... import dtypes
from ....ir.flaws import Flaw, Inquiry
from ....ir.graph import Model, Node
from ....ir.shape_report import ShapeReport
from ....values import format_shape
from ..runners import runtime
from .loading import small_constant
from .refusals import covers, short_name
from .signatures import Catalogue

# One step of a quantised tensor. Sound models stay many powers of ten inside these.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e9


def suspicions(model: Model, inquiry: Inquiry) -> Iterator[Flaw]:
    if any(_stale_shapes(model, inquiry.sample_shapes())):
        yield from _stale_shapes(model, inquiry.shapes())
    yield from _absurd_scales(model)
    yield from _constant_outputs(model)
    for node in model.nodes:
        if text := _training_mode(model, node):
            yield Flaw(node.index, f"{text}; export the model in eval() mode")


def _stale_shapes(model: Model, report: ShapeReport) -> Iterator[Flaw]:
    for node in model.nodes:
        for name in node.outputs:
            declared, inferred = node.graph.types.get(name), report.shapes.get(name)
            is_shadowed = node.graph is not model.graph and model.graph.defines(name)
            if declared is None or declared.shape is None or inferred is None or is_shadowed:
                continue
            if len(declared.shape) != len(inferred) or any(
                isinstance(stated, int) and isinstance(size, int) and stated != size
                for stated, size in zip(declared.shape, inferred)
            ):
                yield Flaw(
                    node.index,
                    f"{name} is declared {format_shape(declared.shape)}, but will be "
                    f"{format_shape(inferred)}; correct the declared shape, or remove it",
                )


def _training_mode(model: Model, node: Node) -> str | None:
    if node.domain or node.definition:
        return None
    switch = node.traits.random_if_given
    if switch is not None and any(node.inputs[switch:]):
        value = small_constant(model, node, node.inputs[switch])
        if value is not None and value.any():
            return f"{node.op} is in training mode, so its result is random"
    gives_statistics = node.op == "BatchNormalization" and len(node.outputs) > 1
    if node.attrs.get("training_mode") or gives_statistics:
        return f"{node.op} is in training mode, so it uses the statistics of each batch"
    return None


def _absurd_scales(model: Model) -> Iterator[Flaw]:
    seen = set()
    for node in model.nodes:
        quantises = node.traits.scale_at is not None
        position = 1 if node.traits.recodes == "dequantise" else node.traits.scale_at
        name = "".join(node.inputs[position : position + 1]) if position else ""
        if not name or (node.graph, name) in seen:
            continue
        seen.add((node.graph, name))
        scale = small_constant(model, node, name)
        if scale is None or scale.dtype not in dtypes.FLOATS:
            continue
        sizes = np.abs(scale.astype(np.float64))
        # Nothing is divided by the scale of a stored weight, so a channel of zeros may have 0.
        absurd = ~(sizes <= _LARGEST_SCALE) | (quantises & (sizes < _SMALLEST_SCALE))
        if absurd.any():
            yield Flaw(
                node.index,
                f"the quantisation scale {name} is {float(scale[absurd][0]):.3g}, which leaves "
                "nothing of ordinary values; calibrate it again, or do not quantise this tensor",
            )


def _constant_outputs(model: Model) -> Iterator[Flaw]:
    graph = model.graph
    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.reads) or _may_be_random(node):
            varying.update(node.outputs)
    for name in graph.outputs:
        if name not in varying:
            writers = graph.producers.get(name)
            yield Flaw(
                writers[0].index if writers else None,
                f"the output {name} depends on no input; if it should, the exporter has frozen "
                "its value, as tracing does after .item() or .numpy()",
            )


def _may_be_random(node: Node) -> bool:
    """Bodies are not searched, since functions that call each other twice have no end of them."""
    return node.traits.random or node.traits.random_if_given is not None or bool(node.bodies)


def shadowed_functions(model: Model, provider: str) -> Iterator[Flaw]:
    for node in model.nodes:
        if node.definition and _has_kernel(node, provider, runtime.CPU):
            yield Flaw(
                node.index,
                f"onnxruntime ignores the model's function {node.qualified_op} and runs its own "
                "kernel of that name; give the function another name or domain",
            )


def fallbacks_to_cpu(model: Model, provider: str) -> Iterator[Flaw]:
    """A provider that compiles whole graphs lists no kernels, so nothing can be said of it."""
    if provider == runtime.CPU:
        return
    if all(kernel.provider != provider for op in runtime.kernels().values() for kernel in op):
        return
    for node in model.nodes:
        if not _has_kernel(node, provider) and _has_kernel(node, runtime.CPU):
            yield Flaw(
                node.index,
                f"{short_name(provider)} has no kernel for {node.op} at opset {node.opset}, "
                "so it runs on the CPU",
            )


def _has_kernel(node: Node, *providers: str) -> bool:
    signature = Catalogue(has_runtime=True).find(node.domain, node.op, node.opset)
    return signature is not None and any(
        kernel.provider in providers and covers(kernel, signature)
        for kernel in runtime.kernels().get((node.domain, node.op), ())
    )
