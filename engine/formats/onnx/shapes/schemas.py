"""Asks onnx's own inference about one node."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from .... import dtypes
from ....ir.graph import Node, ValueType
from ....shapes.facts import NOTHING, Fact
from ....sizes.arithmetic import UNKNOWN, Size, Unknown
from ..importer import value_type


class Schemas:
    """Calls onnx's inference, and remembers the answers, since a model repeats the same nodes."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Any, ...], list[Fact]] = {}

    def infer(self, node: Node, inputs: Sequence[Fact | None]) -> list[Fact]:
        key = (
            (node.domain, node.op, node.opset, *map(bool, node.outputs)),
            *[attribute.SerializeToString() for attribute in node.parsed.attribute],
            *inputs,
        )
        if key not in self._answers:
            try:
                self._answers[key] = _ask(node, inputs)
            except Exception:
                # onnx refuses some nodes that runtimes run, so its refusal is no fault.
                self._answers[key] = [NOTHING] * len(node.outputs)
        return self._answers[key]

    def types(self, node: Node, inputs: Sequence[Fact | None]) -> list[Fact]:
        """Infers only the outputs' dtypes, for a node whose shapes one of our rules gives."""
        return self.infer(node, [fact and Fact(fact.dtype) for fact in inputs])


def _ask(node: Node, inputs: Sequence[Fact | None]) -> list[Fact]:
    facts = {name: fact for name, fact in zip(node.inputs, inputs) if fact is not None}
    # Formulas pass through under short names.
    formulas = {size for fact in facts.values() for size in fact.shape or ()}
    names = {
        size: f"s{at}"
        for at, size in enumerate(formulas)
        if isinstance(size, Unknown) and size is not UNKNOWN
    }
    answers = shape_inference.infer_node_outputs(
        defs.get_schema(node.op, node.opset, node.domain),
        node.parsed,
        {name: _type_proto(fact, names) for name, fact in facts.items()},
        {
            name: numpy_helper.from_array(fact.array())
            for name, fact in facts.items()
            if fact.is_concrete
        },
        opset_imports=[helper.make_opsetid(node.domain, node.opset)],
    )
    sizes: dict[Any, Size] = {name: size for size, name in names.items()}
    symbolic = any(isinstance(size, Unknown) for size in formulas)
    typed = all(fact.dtype is not None or fact.container for fact in facts.values())
    return [
        _fact(value_type(answers[name]), sizes, typed, symbolic) if name in answers else NOTHING
        for name in node.outputs
    ]


def _type_proto(fact: Fact, names: dict[Any, str]) -> onnx.TypeProto:
    """A fact as an ONNX type. That needs a dtype, so float32 stands in for an unknown one."""
    kind = fact.container or ValueType(fact.dtype)
    code = dtypes.ONNX_CODE[dtypes.FLOAT32 if kind.dtype is None else kind.dtype]
    dims = [size if isinstance(size, int) else names.get(size) for size in fact.shape or ()]
    proto = helper.make_tensor_type_proto(code, None if fact.shape is None else dims)
    if kind.kind == "sequence":
        proto = helper.make_sequence_type_proto(proto)
    return helper.make_optional_type_proto(proto) if kind.optional else proto


def _fact(answer: ValueType, sizes: dict[Any, Size], typed: bool, symbolic: bool) -> Fact:
    if answer.kind != "tensor" or answer.optional:
        kept = ValueType(answer.dtype, None, answer.kind, answer.optional)
        return Fact(container=kept) if typed else NOTHING
    # Some of onnx's rules read a symbol as 0.
    shape = tuple(
        dim if isinstance(dim, int) and (dim or not symbolic) else sizes.get(dim, UNKNOWN)
        for dim in answer.shape or ()
    )
    return Fact(answer.dtype if typed else None, None if answer.shape is None else shape)
