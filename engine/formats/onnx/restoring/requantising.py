"""Quantises the original anew, with a cure for each layer.

Only the layers are rounded, so no quantiser serves a mask, or boxes and scores at once. Each cure
is written in the pattern that onnxruntime runs as one integer kernel, whatever its neighbours are.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from ....ir.graph import Node
from ....pairing.pairing import Named
from ....pairing.sides import Side
from ....values import Array
from ..exporter import nested_nodes
from ..importer import opsets_of
from .blending import unique
from .layers import BLOCK_SIZES, ON_CODES, Cure, Layer, Plan, after_clamp
from .ranges import FEATURES, PLANES, Spreads

VENDOR = "com.microsoft"
_LEAST_OPSET = 11  # For DynamicQuantizeLinear.
_AXES_AS_INPUT = 18
SWITCHES = "graphdbg.switches"
_TOP = 127
_BETWEEN_CONVOLUTIONS = ("Add", "MaxPool", "Concat")
_INT8_ARITHMETIC = 4  # MatMulNBits' accuracy_level.
_STORED_BLOCK = 32
_FLOAT16_TOP = 65504


class _Coded(NamedTuple):
    """The names of a tensor's codes and of what decodes them, in the order that ops take them."""

    codes: str
    scale: str
    zero_point: str


def can_replace(original: Side, converted: Side) -> bool:
    """Whether a model made from the original takes and gives what the converted one does."""

    def ports(side: Side) -> set[tuple[str, str]]:
        graph = side.model.graph
        names = {*graph.inputs}.difference(graph.constants).union(graph.outputs)
        return {(name, side.type_name(Named(graph, name))) for name in names}

    return _opset(original) >= _LEAST_OPSET and ports(converted) <= ports(original)


def _opset(side: Side) -> int:
    return opsets_of(side.model.parsed.opset_import).get("", 0)


class Requantised:
    """The inputs, nodes and weights of the main graph."""

    def __init__(self, side: Side, plan: Plan, spreads: Spreads) -> None:
        self.side, self._spreads, self._graph = side, spreads, side.model.graph
        self.nodes: list[onnx.NodeProto] = []
        ports = side.model.parsed.graph.input
        self.inputs = [port for port in ports if port.name not in self._graph.constants]
        self.weights: dict[str, Array] = {}
        self._taken = {tensor.name for tensor in (*side.producers, *side.seen)}
        self._taken |= {node.name for node in side.nodes}
        self._made: dict[tuple[Any, ...], Any] = {}  # What several layers may share.
        self._coded: dict[str, _Coded] = {}
        self._wanted = {layer.source for layer, cure in plan if cure in ON_CODES}
        self._replaced: set[str] = set()
        cures = {layer.node: (layer, cure) for layer, cure in plan}
        for node in self._graph.nodes:
            self._stem = node.name or next(iter(node.outputs), node.op)
            if node in cures:
                self._add_layer(*cures[node])
            elif self._replaced.isdisjoint(node.outputs) and not self._add_on_codes(node):
                self.nodes.append(node.parsed)
        needed, stored = self._prune(), self._graph.constants
        self.weights = {name: array for name, array in self.weights.items() if name in needed}
        self.weights |= {name: stored[name] for name in stored if name in needed}
        self.weight_bytes = sum(array.nbytes for array in self.weights.values())

    def _prune(self) -> set[str]:
        """Drops the nodes that nothing reads, and gives the names of all that is read."""
        needed, kept = set(self._graph.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(filter(None, node.output)):
                kept.append(node)
                for inner in nested_nodes([node]):
                    needed.update(inner.input)
                    needed.update(port.name for a in inner.attribute for port in a.g.output)
        self.nodes = kept[::-1]
        return needed

    def _name(self, role: str) -> str:
        return unique(f"{self._stem}_{role}", self._taken, "again")

    def _store(self, role: str, array: Any) -> str:
        self.weights[name := self._name(role)] = np.asarray(array, order="C")
        return name

    def _op(self, op: str, *inputs: str, result: str = "", **attributes: Any) -> str:
        name = self._name(op)
        self.nodes.append(helper.make_node(op, inputs, [result or name], name, **attributes))
        return result or name

    def _copy(self, node: Node, *inputs: str, op: str = "", result: str = "") -> str:
        result = self._op(op or node.op, *inputs, result=result)
        self.nodes[-1].attribute.extend(node.parsed.attribute)
        return result

    def _real(self, codes: str, result: str = "") -> str:
        return self._op("Cast", codes, result=result, to=TensorProto.FLOAT)

    def _add_layer(self, layer: Layer, cure: Cure) -> None:
        if cure in ON_CODES:
            self._decode(self._add_convolution(layer, cure), layer.clamped)
        elif layer.kind == "table" and cure != Cure.FLOAT:
            self._add_table(layer, cure)
        elif cure == Cure.DYNAMIC:
            self._add_dynamic_product(layer)
        elif cure in BLOCK_SIZES:
            self._add_biases(layer, self._blocked_product(layer, layer.block_size(cure)))
        else:
            self._add_in_float(layer, cure)

    def _add_biases(self, layer: Layer, product: str, *own: str) -> None:
        for bias in (*own, *filter(None, layer.node.inputs[2:])):
            product = self._op("Add", product, bias)
        self.nodes[-1].output[0] = layer.result

    def _evened(self, layer: Layer) -> tuple[str, Array, Array]:
        """The input, the weights and the input's mean, with its outliers moved into the weights."""
        spread = self._spreads[layer.source, FEATURES]
        rows, mean, outliers = layer.rows(), np.mean(spread.means, 0), spread.outliers
        if outliers is None:
            return layer.source, rows, mean
        if (key := ("evened", layer.source)) not in self._made:
            self._made[key] = self._op("Mul", layer.source, self._store("evener", 1 / outliers))
        return self._made[key], rows * outliers, mean / outliers

    def _add_dynamic_product(self, layer: Layer) -> None:
        source, rows, mean = self._evened(layer)
        if (key := ("dynamic", source)) not in self._made:
            is_uneven = self._spreads[layer.source, FEATURES].has_outlying_rows
            peaks = self._row_peaks(source) if is_uneven else ""
            source = self._op("Div", source, peaks) if peaks else source
            names = _Coded(*map(self._name, _Coded._fields))
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [source], names, names[0]))
            self._made[key] = names, peaks
        given, peaks = self._made[key]
        codes, scales = _rounded(rows, _pair_sums(rows))
        drift = rows @ mean - scales.ravel() * (codes @ mean)  # What the rounding takes on average.
        sums = self._op(
            "MatMulInteger", given.codes, self._store("int8", codes.T), given.zero_point
        )
        scale = self._op("Mul", given.scale, self._store("scales", scales.ravel()))
        product = self._op("Mul", self._real(sums), scale)
        product = self._op("Mul", product, peaks) if peaks else product
        self._add_biases(layer, product, self._store("drift", drift))

    def _row_peaks(self, source: str) -> str:
        sizes = self._op("Abs", source)
        if _opset(self.side) < _AXES_AS_INPUT:
            peaks = self._op("ReduceMax", sizes, axes=[-1])
        else:
            peaks = self._op("ReduceMax", sizes, self._store("axes", np.array([-1], np.int64)))
        return self._op("Add", peaks, self._store("floor", np.float32(1e-20)))

    def _blocked_product(self, layer: Layer, size: int) -> str:
        source, rows, _ = self._evened(layer)
        count, width = rows.shape
        padded = np.pad(rows, [(0, 0), (0, -width % size)]) if width % size else rows
        codes, scales = _rounded(padded.reshape(count, -1, size))
        stored = self._store("int8", _unsigned(codes)), self._store("scales", scales[..., 0])
        layout = {"K": width, "N": count, "bits": 8, "block_size": size}
        layout["accuracy_level"] = _INT8_ARITHMETIC
        return self._op("MatMulNBits", source, *stored, domain=VENDOR, **layout)

    def _add_table(self, layer: Layer, cure: Cure) -> None:
        """Only the rows that are picked are widened."""
        if (key := (cure, layer.weight)) not in self._made:
            parts = _rounded(layer.rows()) if cure == Cure.ROWS else [_halved(layer.rows())]
            self._made[key] = [*map(self._store, ("narrow", "scales"), parts)]
        rows, *scales = (self._op("Gather", part, layer.source) for part in self._made[key])
        if scales:
            self._op("Mul", self._real(rows), *scales, result=layer.result)
        else:
            self._real(rows, layer.result)

    def _add_in_float(self, layer: Layer, cure: Cure) -> None:
        node, inputs = layer.node, list(layer.node.inputs)
        if cure != Cure.FLOAT:
            if (key := (cure, inputs[1], node.op, node.attrs.get("transB"))) not in self._made:
                self._made[key] = self._widened(layer, cure)
            inputs[1] = self._made[key]
        if layer.source in self._replaced:
            # Behind a DequantizeLinear, onnxruntime would quantise these weights again, and worse.
            codes, scale, zero_point = self._coded[layer.source]
            steps = self._op("Sub", self._real(codes), self._real(zero_point))
            inputs[0] = self._op("Mul", steps, scale)
        self._copy(node, *inputs, result=layer.result)

    def _widened(self, layer: Layer, cure: Cure) -> str:
        """A weight that onnxruntime works out at load, which it does not for a DequantizeLinear."""
        rows, outliers = layer.rows(), None
        if cure == Cure.HALVED:
            weight = self._real(self._store("float16", _halved(rows)))
        else:
            if layer.kind == "product":  # The weights that meet large inputs get finer steps.
                outliers = self._spreads[layer.source, FEATURES].outliers
                rows = rows if outliers is None else rows * outliers
            size = rows.shape[1] if rows.shape[1] % _STORED_BLOCK else _STORED_BLOCK
            codes, scales = _rounded(rows.reshape(len(rows), -1, size))
            weight = self._real(self._store("int8", codes))
            weight = self._op("Mul", weight, self._store("scales", scales))
        shape = rows.shape if layer.kind == "product" else self.side.seen[layer.weight].shape
        weight = self._op("Reshape", weight, self._store("shape", np.array(shape, np.int64)))
        if outliers is not None:
            weight = self._op("Mul", weight, self._store("evener", 1 / outliers))
        wants_columns = layer.kind == "product" and not layer.node.attrs.get("transB")
        return self._op("Transpose", weight, perm=[1, 0]) if wants_columns else weight

    # Convolutions hand their codes on to each other, also through pools and sums.

    def _quantiser(self, tensor: str) -> _Coded:
        scale, zero_point = self._spreads[tensor, PLANES].quantiser
        stored = self._store("scale", scale), self._store("zero_point", zero_point)
        return _Coded(self._name("codes"), *stored)

    def _encode(self, tensor: str, into: _Coded) -> _Coded:
        self._op("QuantizeLinear", tensor, *into[1:], result=into.codes)
        return into

    def _decode(self, coded: _Coded, tensor: str) -> None:
        """From here on, all that read the tensor get it rounded."""
        self._coded[tensor] = coded
        self._replaced.add(tensor)
        self._op("DequantizeLinear", *coded, result=tensor)

    def _add_convolution(self, layer: Layer, cure: Cure) -> _Coded:
        if layer.source not in self._coded:
            self._coded[layer.source] = self._encode(layer.source, self._quantiser(layer.source))
        given, made = self._coded[layer.source], self._quantiser(layer.clamped)
        kernel = self._graph.constants[layer.weight.name]
        count, width = kernel.shape[:2]
        in_order = np.moveaxis(kernel, 1, -1).reshape(count, -1)  # As onnxruntime sums them.
        codes, scales = _rounded(layer.rows(), _pair_sums(in_order) if cure == Cure.STATIC else 0)
        means = np.mean(self._spreads[layer.source, PLANES].means, 0).reshape(-1, width)
        lost = (layer.rows() - codes * scales).reshape(count, width, -1).sum(-1)
        bias = (lost * means.repeat(count // len(means), 0)).sum(-1, dtype=float)
        bias += sum(self._graph.constants[name] for name in layer.node.inputs[2:] if name)
        steps = bias / scales.ravel() / self.weights[given.scale]
        codes, zero_point = codes.reshape(kernel.shape), np.int8(0)
        if cure == Cure.UNSIGNED:
            codes, zero_point = _unsigned(codes), np.uint8(128)
        weight = map(self._store, _Coded._fields, (codes, scales.ravel(), zero_point))
        inputs = [*given, *weight, *made[1:]]
        inputs.append(self._store("bias", np.rint(steps).clip(-(2**30), 2**30).astype(np.int32)))
        self._copy(layer.node, *inputs, op="QLinearConv", result=made.codes)
        return made

    def _add_on_codes(self, node: Node) -> bool:
        """Puts a node that lies between convolutions between quantisers, which fuse with it."""
        if node.op not in _BETWEEN_CONVOLUTIONS or node.domain or node.outputs[1:]:
            return False
        if not self._replaced.issuperset(node.inputs):
            return False
        result = after_clamp(self.side, Named(self._graph, node.outputs[0])).name
        if result not in self._wanted:
            return False
        if node.op == "MaxPool" and result == node.outputs[0]:
            made = self._coded[node.inputs[0]]._replace(codes=self._name("codes"))
        else:
            made = self._quantiser(result)
        self._decode(self._encode(self._copy(node, *node.inputs), made), result)
        return True


class Switched(Requantised):
    """Has each layer twice. The input `SWITCHES` says for each whether it counts as quantised."""

    def __init__(self, side: Side, plan: Plan, spreads: Spreads) -> None:
        self._places = {layer: at for at, (layer, _) in enumerate(plan)}
        super().__init__(side, plan, spreads)
        self.inputs.append(helper.make_tensor_value_info(SWITCHES, TensorProto.BOOL, [len(plan)]))

    def _add_layer(self, layer: Layer, cure: Cure) -> None:
        if cure in ON_CODES:
            rough = self._op("DequantizeLinear", *self._add_convolution(layer, cure))
        else:
            super()._add_layer(replace(layer, result=(rough := self._name("rough"))), cure)
        exact = self._copy(layer.node, *layer.node.inputs)
        is_on = self._op("Gather", SWITCHES, self._store("place", np.int64(self._places[layer])))
        self._op("Where", is_on, rough, exact, result=layer.node.outputs[0])


def _pair_sums(rows: Array) -> Array:
    """Without VNNI, onnxruntime adds two products of codes in 16 bits, where they may not fit.

    They do if no two neighbouring weights add up to more than one may be.
    """
    return np.abs(rows[:, 1:] + rows[:, :-1]).max(-1, keepdims=True, initial=0)


def _rounded(groups: Array, least_peaks: Array | float = 0) -> tuple[Array, Array]:
    """Signed codes, with a scale for each run along the last axis."""
    peaks = np.maximum(groups.max(-1, keepdims=True), -groups.min(-1, keepdims=True))
    peaks = np.maximum(peaks, least_peaks)
    scales = np.where(peaks > 1e-30, peaks / _TOP, 1e-6).astype(np.float32)
    steps = groups / scales
    return np.rint(steps, out=steps).astype(np.int8), scales


def _unsigned(codes: Array) -> Array:
    """The same numbers, about a zero point of 128."""
    return codes.view(np.uint8) ^ np.uint8(128)


def _halved(weight: Array) -> Array:
    return weight.clip(-_FLOAT16_TOP, _FLOAT16_TOP).astype(np.float16)
