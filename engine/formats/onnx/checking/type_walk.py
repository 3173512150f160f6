"""Carries types through a model, into every body and call, and holds each node to its schema.

It looks at no shape, and so is quick enough to run whenever a model is opened.
"""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx import defs, helper, shape_inference

from ....ir.flaws import Flaw
from ....ir.graph import Graph, Model, Node
from ..importer import opsets_of, value_type
from ..weights import text_of
from .signatures import Catalogue, Signature, counted, misfits, port_at, why_missing
from .type_names import as_proto, element_of, in_words, spelt, tensor_of

# As schemas spell them. None is a type that is not known, such as the result of a faulty node.
Types: TypeAlias = tuple[str | None, ...]
Scope: TypeAlias = ChainMap[str, str | None]

_BOOL, _INT64 = "tensor(bool)", "tensor(int64)"


class Use(NamedTuple):
    """A node with the types that it meets. A node in a function may have several."""

    node: Node
    inputs: Types
    outputs: Types
    faults: tuple[str, ...]  # How it breaks its schema.


class TypeWalk:
    def __init__(self, model: Model, catalogue: Catalogue) -> None:
        self.uses: list[Use] = []
        self.flaws: list[Flaw] = []  # Those that lie between nodes, and not in one.
        self.tolerated: list[Flaw] = []  # Wrong declarations that onnxruntime passes over.
        self.unknown: list[Node] = []  # Their domains are not the standard's, and may have any op.
        self._catalogue = catalogue
        self._opsets = opsets_of(model.parsed.opset_import)
        self._functions: set[Graph] = set()
        self._calls: dict[tuple[Graph, Types], Types] = {}
        self._results: dict[tuple[Any, ...], Types] = {}
        self._check_weights(model.parsed.graph, None)
        self._main = main = model.graph
        self._walk(main, [spelt(main.types.get(name)) for name in main.inputs], ChainMap())

    def _walk(self, graph: Graph, arguments: Sequence[str | None], outer: Scope) -> Types:
        scope, names = outer.new_child(), set()
        scope.update(dict.fromkeys(graph.inputs))
        scope.update({name: spelt(graph.types[name]) for name in graph.constants})
        for name, kind in zip(graph.inputs, arguments):
            scope[name] = kind or spelt(graph.types.get(name))
        for node in graph.nodes:
            if node.name in names:
                self._blame(node, f"an earlier node is named {node.name} too; rename one of them")
            names.add(node.name or None)
            results = self._visit(node, scope)
            for position, name in enumerate(node.outputs):
                kind = results[position] if position < len(results) else None
                scope[name] = self._reconciled(node, name, kind) if name else None
        return tuple(map(scope.get, graph.outputs))

    def _blame(self, node: Node | None, message: str) -> None:
        self.flaws.append(Flaw(node and node.index, message))

    def _check_weights(self, graph: onnx.GraphProto, owner: Node | None) -> None:
        stored = {tensor.name: tensor_of(tensor.data_type) for tensor in graph.initializer}
        for info in graph.input:
            kind = stored.get(info.name)
            if kind and (declared := spelt(value_type(info.type))) not in (None, kind):
                self._blame(
                    owner,
                    f"the weight {text_of(info.name)} is declared {in_words(declared)}, but its "
                    f"data is {in_words(kind)}; convert the data, or correct the declaration",
                )

    def _reconciled(self, node: Node, name: str, kind: str | None) -> str | None:
        declared = spelt(node.graph.types.get(name))
        if kind is None or declared in (None, kind):
            return kind or declared
        given, wanted = in_words(kind), in_words(declared)
        text = f"{name} is declared {wanted}, but {node.op} gives {given}; "
        text += f"make the node give {wanted}, or declare {given}"
        if node.is_constant or node.graph in self._functions:
            self.tolerated.append(Flaw(node.index, text))
            return kind
        self._blame(node, text)
        return None  # Either may be the intended one, so no later node is blamed for it.

    def _visit(self, node: Node, scope: Scope) -> Types:
        types = tuple(map(scope.get, node.inputs[: len(node.parsed.input)]))
        if node.definition is not None:
            return self._call(node, types)
        opset = self._opsets.get(node.domain, node.opset)
        if opset == node.opset:
            return self._visit_op(node, types, scope)
        inlined = copy(node)
        inlined.opset, first = opset, len(self.uses)
        results = self._visit_op(inlined, types, scope)
        why = f" (onnxruntime runs a function at the model's opset, not at its own {node.opset})"
        if self.uses[first:] and (use := self.uses[-1]).node is inlined:
            self.uses[-1] = use._replace(faults=tuple(text + why for text in use.faults))
        return results

    def _visit_op(self, node: Node, types: Types, scope: Scope) -> Types:
        signature = self._signature(node)
        if signature is None or signature.is_withdrawn:
            if node.domain and not self._catalogue.has_runtime:
                self.unknown.append(node)
            else:
                self.uses.append(Use(node, types, (), (why_missing(node, self._catalogue),)))
            return ()
        if node.is_constant and not node.domain:  # It becomes a weight, whatever the opset.
            return self._ask_onnx(node, (), defs.onnx_opset_version())
        faults = tuple(misfits(node, signature, types, self._catalogue))
        if node.bodies:
            results = self._enter_bodies(node, types, scope)
        else:
            results = () if faults else self._infer(node, signature, types)
        self.uses.append(Use(node, types, results, faults))
        return results

    def _signature(self, node: Node) -> Signature | None:
        if node.domain in self._opsets or node.opset > 1 or not node.domain:
            return self._catalogue.find(node.domain, node.op, node.opset)
        return self._catalogue.find(node.domain, node.op)  # onnxruntime then takes the newest.

    # The types of an op's results.

    def _infer(self, node: Node, signature: Signature, types: Types) -> Types:
        bound = {
            port.variable: kind
            for position, kind in enumerate(types)
            if kind and (port := port_at(signature.inputs, position))
        }
        results: list[str | None] = []
        for position in range(len(node.outputs)):
            port = port_at(signature.outputs, position)
            only = port and len(port.types) == 1 and min(port.types)
            results.append(only or (port and bound.get(port.variable)) or None)
        if all(results):
            return tuple(results)
        # An attribute may decide. An unknown input does not, if two types for it give one answer.
        guesses = {_filled_in(node, signature, types, pick) for pick in (min, max)}
        answers = [self._ask_onnx(node, guess, node.opset) for guess in guesses]
        if not any(answers[0]) and not node.domain:  # The type may be newer than the opset.
            answers = [self._ask_onnx(node, guess, defs.onnx_opset_version()) for guess in guesses]
        agreed = (first if first == last else None for first, last in zip(answers[0], answers[-1]))
        return tuple(kind or asked for kind, asked in zip(results, agreed))

    def _ask_onnx(self, node: Node, types: Types, opset: int) -> Types:
        key = (node.domain, node.op, opset, types, *map(bool, node.outputs))
        key += tuple(map(_essence, node.parsed.attribute))
        if key not in self._results:
            answers = {}
            # onnx has no schema of a vendor's op, and may refuse a node for want of shapes.
            with suppress(Exception):
                answers = shape_inference.infer_node_outputs(
                    defs.get_schema(node.op, opset, node.domain),
                    node.parsed,
                    {name: as_proto(kind) for name, kind in zip(node.inputs, types) if kind},
                    opset_imports=[helper.make_opsetid(node.domain, opset)],
                )
            self._results[key] = tuple(
                spelt(value_type(answers[name])) if name in answers else None
                for name in node.outputs
            )
        return self._results[key]

    # Functions and bodies.

    def _call(self, node: Node, types: Types) -> Types:
        body = node.bodies["body"]
        if node.graph is self._main and node.domain not in self._opsets:
            self._blame(node, f"the model does not import {node.domain}; add it to opset_import")
        self._functions.add(body)
        for noun, given, formal in (
            ("inputs", types, body.inputs),
            ("outputs", node.outputs, body.outputs),
        ):
            if len(given) > len(formal):
                text = f"it has {len(given)} {noun}, but the function {node.op} has {len(formal)}"
                self._blame(node, text)
        if (body, types) not in self._calls:
            self._calls[body, types] = self._walk(body, types, ChainMap())
        return self._calls[body, types]

    def _enter_bodies(self, node: Node, types: Types, scope: Scope) -> Types:
        for attribute in node.parsed.attribute:
            self._check_weights(attribute.g, node)
        match node.qualified_op, sorted(node.bodies):
            case "If", ["else_branch", "then_branch"]:
                return self._branches(node, scope)
            case "Loop", ["body"]:
                carried = types[2:]
                results = self._enter(node, "body", (_INT64, _BOOL, *carried), scope, extra=1)
                return self._carried(node, "body", (_BOOL, *carried), results)[1:]
            case "Scan", ["body"] if isinstance(count := node.attrs.get("num_scan_inputs"), int):
                types = types[node.opset < 9 :]  # At opset 8, the lengths come first.
                results = self._enter(node, "body", types, scope)
                return self._carried(node, "body", types[:-count], results)
            case "SequenceMap", ["body"]:
                items = (element_of(kind) if kind and "seq(" in kind else kind for kind in types)
                results = self._enter(node, "body", tuple(items), scope)
                return tuple(kind and f"seq({kind})" for kind in results)
        for body in node.bodies.values():
            self._walk(body, [None] * len(body.inputs), scope)
        return ()

    def _enter(self, node: Node, name: str, given: Types, scope: Scope, extra: int = 0) -> Types:
        """`extra` counts the body's outputs that are not the node's."""
        body = node.bodies[name]
        inputs = [port for port in body.inputs if port not in body.constants]
        if len(given) not in (len(inputs), len(body.inputs)):
            amount = counted(len(given), "input")
            self._blame(node, f"its {name} must take {amount}, not {len(inputs)}")
            given = (None,) * len(body.inputs)
        arguments = list(given)
        for position, (port, kind) in enumerate(zip(body.inputs, given)):
            if kind and (declared := spelt(body.types.get(port))) not in (None, kind):
                arguments[position] = None
                self._blame(
                    node,
                    f"its {name} declares the input {port} as {in_words(declared)}, but is given "
                    f"{in_words(kind)}; cast what is given, or declare {in_words(kind)}",
                )
        results = self._walk(body, arguments, scope)
        if len(results) != (wanted := len(node.outputs) + extra):
            amount = counted(wanted, "output")
            self._blame(node, f"its {name} must give {amount}, not {len(results)}")
            return ()
        return results

    def _branches(self, node: Node, scope: Scope) -> Types:
        both = [self._enter(node, name, (), scope) for name in ("then_branch", "else_branch")]
        results = []
        for name, first, second in zip(node.outputs, *both):
            if first and second and first != second:
                self._blame(
                    node,
                    f"for {name}, then_branch gives {in_words(first)} and else_branch gives "
                    f"{in_words(second)}; cast one of them",
                )
                first = second = None
            results.append(first or second)
        return tuple(results)

    def _carried(self, node: Node, name: str, before: Types, after: Types) -> Types:
        """A value that goes round a loop must keep its type."""
        results = list(after)
        for position, (port, old, new) in enumerate(zip(node.bodies[name].outputs, before, after)):
            if old and new and new not in (old, element_of(old)):  # An optional may come back full.
                results[position] = None
                self._blame(
                    node,
                    f"its {name} gives {port} as {in_words(new)}, but the next iteration needs "
                    f"{in_words(old)}; cast it",
                )
        return tuple(results)


def _filled_in(node: Node, signature: Signature, types: Types, pick: Any) -> Types:
    """The types, with one that the schema allows in the place of each unknown one."""
    ports = [port_at(signature.inputs, position) for position in range(len(types))]
    bound = {port.variable: kind for port, kind in zip(ports, types) if port and kind}
    return tuple(
        kind or (bound.get(port.variable) or pick(port.types) if name and port else None)
        for name, port, kind in zip(node.inputs, ports, types)
    )


def _essence(attribute: onnx.AttributeProto) -> object:
    """All of an attribute that can decide a type."""
    if attribute.type == attribute.TENSOR:
        return attribute.name, attribute.t.data_type
    return attribute.SerializeToString()
