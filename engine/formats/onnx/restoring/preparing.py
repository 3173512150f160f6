"""Gets two models ready to be mixed, and makes the float16 one if there is none yet."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto

from .... import dtypes
from ....errors import GraphdbgError
from ....ir.graph import Model, ValueType
from ....primitives.halves import cast
from ....values import Array, freeze
from ..exporter import nested_nodes
from ..importer import Importer, opsets_of
from ..runners.runtime import import_onnxruntime
from ..weights import WeightStore
from .blending import unique

_STAND_IN = "graphdbg stand-in "  # With a number, the doc string of a weight that was left out.


def without_functions(model: Model) -> Model:
    """Each call gets its own nodes, since one call may need more precision than another."""
    if not model.parsed.functions:
        return model
    inline = partial(onnx.inliner.inline_local_functions, convert_version=True)
    return _rewritten(model, inline, "inline the model's functions")


def at_one_opset(converted: Model, original: Model) -> tuple[Model, Model]:
    """Quantisers raise the opset for the types that they need."""
    models = converted, original
    versions = [opsets_of(model.parsed.opset_import).get("", 0) for model in models]
    convert = partial(onnx.version_converter.convert_version, target_version=max(versions))
    first, second = (
        _rewritten(model, convert, f"bring both models to opset {max(versions)}")
        if 0 < version < max(versions)
        else model
        for model, version in zip(models, versions)
    )
    return first, second


def with_declared_casts(converted: Model) -> Model | None:
    """Some converters declare a Cast's result float16, but leave it casting to float32.

    This is the model as they meant it, or None if it has no such Cast.
    """
    stale = {
        node.outputs[0]
        for node in converted.nodes
        if node.op == "Cast" and node.attrs.get("to") == TensorProto.FLOAT
        if node.graph.types.get(node.outputs[0], ValueType()).dtype == dtypes.FLOAT16
    }

    def mend(proto: onnx.ModelProto) -> onnx.ModelProto:
        proto = deepcopy(proto)
        for node in nested_nodes(proto.graph.node):
            if node.op_type == "Cast" and node.output[0] in stale:
                next(a for a in node.attribute if a.name == "to").i = TensorProto.FLOAT16
        return proto

    return _rewritten(converted, mend, "mend the model's Casts") if stale else None


def _rewritten(
    model: Model, rewrite: Callable[[onnx.ModelProto], onnx.ModelProto], purpose: str
) -> Model:
    try:
        proto = rewrite(model.parsed)
    except Exception as error:  # onnx's errors have no common base.
        raise GraphdbgError(f"onnx cannot {purpose}: {error}") from None
    return Importer(proto, WeightStore.of(model)).model(model.format)


def to_float16(original: Model) -> Model:
    """The model as onnxruntime's converter makes it, with the types of its inputs and outputs kept.

    The converter gets stand-ins for the large weights, so that size is no obstacle.
    """
    import_onnxruntime()
    converter = import_module("onnxruntime.transformers.float16")
    store = _ConvertedWeights(original)

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        proto = onnx.shape_inference.infer_shapes(proto)
        for tensor in _tensors(proto.graph):
            store.leave_out(tensor)
        # The converter would have a Cast write to an output that is also an input.
        inputs, outputs = {port.name for port in proto.graph.input}, proto.graph.output
        passed = [(at, deepcopy(port)) for at, port in enumerate(outputs) if port.name in inputs]
        for at, _ in reversed(passed):
            del outputs[at]
        _compute_stored_outputs(proto.graph)
        proto = converter.convert_float_to_float16(
            proto, keep_io_types=True, disable_shape_infer=True
        )
        for at, port in passed:
            proto.graph.output.insert(at, port)
        return proto

    try:
        proto = convert(original.parsed)
    except Exception as error:
        raise GraphdbgError(f"onnxruntime's converter fails on this model: {error!r}") from None
    for tensor in _tensors(proto.graph):
        store.put_back(tensor)
    _move_casts_into_bodies(proto.graph)
    return Importer(proto, store).model(original.format)


def _compute_stored_outputs(main: onnx.GraphProto) -> None:
    """Puts an Identity before each output that is a weight, as a Cast cannot write to a weight."""
    outputs = {port.name for port in main.output}
    taken = {port.name for port in (*main.input, *main.initializer)}
    taken.update(name for node in nested_nodes(main.node) for name in node.output)
    for weight in main.initializer:
        if (name := weight.name) in outputs:
            weight.name = unique(name, taken, "as_stored")
            main.node.insert(0, onnx.helper.make_node("Identity", [weight.name], [name]))


def _move_casts_into_bodies(main: onnx.GraphProto) -> None:
    """The converter puts all its Casts in the main graph, even those of a body's tensors."""
    bodies = [a.g for node in nested_nodes(main.node) for a in node.attribute if a.HasField("g")]
    homes: dict[str, onnx.GraphProto] = {}
    for body in bodies:
        homes |= {port.name: body for port in (*body.input, *body.initializer)}
        homes |= {name: body for node in body.node for name in node.output}
    strays = [node for node in main.node if node.op_type == "Cast" and node.input[0] in homes]
    homes |= {node.output[0]: homes[node.input[0]] for node in strays}  # A Cast may read another.
    for at in reversed(range(len(main.node))):
        if main.node[at].op_type == "Cast" and (home := homes.get(main.node[at].input[0])):
            home.node.append(main.node[at])
            del main.node[at]
    # Those of the Casts are in the wrong graph, or have the shapes of stand-ins.
    casts = {node.output[0] for node in nested_nodes(main.node) if node.op_type == "Cast"}
    for at in reversed(range(len(main.value_info))):
        if main.value_info[at].name in casts or main.value_info[at].name in homes:
            del main.value_info[at]


class _ConvertedWeights(WeightStore):
    """Reads the original's weights, in the type that the converter gave their stand-ins."""

    def __init__(self, original: Model) -> None:
        super().__init__(None)
        self._original = WeightStore.of(original)
        self._left_out: dict[str, TensorProto] = {}

    @property
    def paths(self) -> tuple[Path, ...]:
        return self._original.paths

    def leave_out(self, tensor: TensorProto) -> None:
        if tensor.data_location == TensorProto.EXTERNAL:
            key = f"{_STAND_IN}{len(self._left_out)}"
            self._left_out[key] = TensorProto.FromString(tensor.SerializeToString())
            tensor.CopyFrom(
                TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0], doc_string=key)
            )

    def put_back(self, tensor: TensorProto) -> None:
        if tensor.doc_string in self._left_out:
            tensor.dims[:] = self._left_out[tensor.doc_string].dims

    def reader(self, tensor: TensorProto, label: str) -> Callable[[], Array]:
        stored = self._left_out.get(tensor.doc_string, tensor)
        read = self._original.reader(stored, label)
        return read if stored.data_type == tensor.data_type else lambda: _halved(read())


def _halved(weight: Array) -> Array:
    """As the converter does it: finite numbers stay finite, and no other becomes zero."""
    limits = np.finfo(np.float16)
    size = np.abs(weight)
    np.clip(
        size, limits.smallest_subnormal, limits.max, out=size, where=(size > 0) & (size < np.inf)
    )
    return freeze(cast(np.copysign(size, weight, out=size), dtypes.FLOAT16))


def _tensors(main: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from main.initializer
    for node in nested_nodes(main.node):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.g.initializer)
