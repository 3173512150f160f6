"""What an op takes and gives at an opset, by the schemas of onnx and of onnxruntime."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, defs

from ....errors import did_you_mean
from ....ir.graph import Node
from ..runners import runtime
from ..weights import text_of
from .type_names import in_words, listed

_ANY_OPSET = (1 << 31) - 1


class Port(NamedTuple):
    name: str
    variable: str  # Ports with one variable, such as T, have one type.
    types: frozenset[str]
    is_required: bool
    is_variadic: bool
    is_uniform: bool  # False if the values at a variadic port may differ in type.


class Signature(NamedTuple):
    since: int
    is_withdrawn: bool
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    input_counts: range
    output_counts: range
    attributes: Mapping[str, int]  # The kind of each, as AttributeProto numbers them.
    required_attributes: tuple[str, ...]


def port_at(ports: Sequence[Port], position: int) -> Port | None:
    if position < len(ports):
        return ports[position]
    return ports[-1] if ports and ports[-1].is_variadic else None


class Catalogue(NamedTuple):
    """The standard's ops, and with `has_runtime` also those that onnxruntime adds."""

    has_runtime: bool

    def find(self, domain: str, op: str, opset: int = _ANY_OPSET) -> Signature | None:
        return _find(domain, op, opset, self.has_runtime)

    def revisions(self, domain: str, op: str) -> list[Signature]:
        """Oldest first."""
        found, opset = [], _ANY_OPSET
        while opset > 0 and (signature := self.find(domain, op, opset)):
            found.append(signature)
            opset = signature.since - 1
        return found[::-1]

    def ops(self) -> set[tuple[str, str]]:
        standard = {(schema.domain, schema.name) for schema in defs.get_all_schemas()}
        return standard | set(_runtime_schemas()) if self.has_runtime else standard


@cache
def _runtime_schemas() -> dict[tuple[str, str], list[Any]]:
    found: dict[tuple[str, str], list[Any]] = {}
    for schema in runtime.import_onnxruntime().capi._pybind_state.get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return found


def is_in_runtime(domain: str, op: str) -> bool:
    return (domain, op) in _runtime_schemas()


@cache
def _find(domain: str, op: str, opset: int, has_runtime: bool) -> Signature | None:
    schemas = _runtime_schemas().get((domain, op), []) if has_runtime else []
    schemas = [schema for schema in schemas if schema.since_version <= opset]
    if defs.has(op, opset, domain):
        schemas.append(defs.get_schema(op, opset, domain))
    schema = max(schemas, key=lambda schema: schema.since_version, default=None)
    return schema and Signature(
        since=schema.since_version,
        is_withdrawn=schema.deprecated,
        inputs=tuple(map(_port, schema.inputs)),
        outputs=tuple(map(_port, schema.outputs)),
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        attributes={name: int(formal.type) for name, formal in schema.attributes.items()},
        required_attributes=tuple(n for n, formal in schema.attributes.items() if formal.required),
    )


def _port(formal: Any) -> Port:
    is_standard = hasattr(formal, "type_str")  # onnxruntime names two fields in another style.
    return Port(
        name=formal.name,
        variable=formal.type_str if is_standard else formal.typeStr,
        types=frozenset(formal.types),
        is_required=formal.option.name == "Single",
        is_variadic=formal.option.name == "Variadic",
        is_uniform=formal.is_homogeneous if is_standard else formal.isHomogeneous,
    )


def why_missing(node: Node, catalogue: Catalogue) -> str:
    """For an op that the node's opset does not have."""
    revisions = catalogue.revisions(node.domain, node.op)
    usable = [signature.since for signature in revisions if not signature.is_withdrawn]
    withdrawn = catalogue.find(node.domain, node.op, node.opset)
    if later := [since for since in usable if since > node.opset]:
        return (
            f"opset {node.opset} has no {node.op}; export with opset {later[0]} or later, "
            "or write it with other ops"
        )
    if withdrawn:
        return (
            f"{node.op} was withdrawn in opset {withdrawn.since}; use the op that replaced it"
            + f", or export with opset {withdrawn.since - 1}" * bool(usable)
        )
    ops = catalogue.ops()
    if elsewhere := sorted(domain or "ai.onnx" for domain, op in ops if op == node.op):
        return f"{node.domain or 'ai.onnx'} has no op {node.op}; its domain is {elsewhere[0]}"
    hint = did_you_mean(node.op, sorted(op for domain, op in ops if domain == node.domain))
    return f"there is no op {node.qualified_op}" + (
        hint or "; define it as a function, or register a library of custom ops with the session"
    )


def misfits(
    node: Node, signature: Signature, types: Sequence[str | None], catalogue: Catalogue
) -> Iterator[str]:
    """Each way in which a node breaks its schema. `types` are those of its inputs, where known."""
    revisions = _Revisions(node, catalogue)
    yield from _attribute_misfits(node, signature, revisions)
    yield from _count_misfits(node, signature, len(types), revisions)
    yield from _type_misfits(node, signature, types, revisions)


class _Revisions(NamedTuple):
    """The other revisions of a node's op, which tell what its writer had in mind."""

    node: Node
    catalogue: Catalogue

    def all(self) -> list[Signature]:
        return self.catalogue.revisions(self.node.domain, self.node.op)

    def later(self) -> list[Signature]:
        return [signature for signature in self.all() if signature.since > self.node.opset]


def _attribute_misfits(node: Node, signature: Signature, revisions: _Revisions) -> Iterator[str]:
    given = {text_of(attribute.name): attribute.type for attribute in node.parsed.attribute}
    for name, kind in given.items():
        if name not in signature.attributes:
            if not name.startswith("__"):  # ONNX leaves these names to tools.
                yield _why_no_attribute(node, name, signature, revisions)
        elif kind != signature.attributes[name]:
            kinds = map(AttributeProto.AttributeType.Name, (signature.attributes[name], kind))
            yield f"the attribute {name} " + "must be {}, not {}".format(*kinds).lower()
    for name in signature.required_attributes:
        if name not in given:
            yield f"{node.op} needs the attribute {name}"


def _why_no_attribute(node: Node, name: str, signature: Signature, revisions: _Revisions) -> str:
    lacks = f"at opset {node.opset}, {node.op} has no attribute {name}"
    ports = [port.name for port in signature.inputs]
    if name in ports:
        return f"{lacks}; give it as input {ports.index(name)}"
    if later := [other.since for other in revisions.later() if name in other.attributes]:
        return f"{lacks}; remove it, or export with opset {later[0]} or later"
    return lacks + (did_you_mean(name, signature.attributes) or "; remove it")


def _count_misfits(
    node: Node, signature: Signature, count: int, revisions: _Revisions
) -> Iterator[str]:
    for position, port in enumerate(signature.inputs):
        if port.is_required and not any(node.inputs[:count][position : position + 1]):
            yield f"at opset {node.opset}, {node.op} needs input {position} ({port.name})"
            return
    if count not in signature.input_counts:
        text = f"at opset {node.opset}, {node.op} takes {_amount(signature.input_counts, 'input')}"
        text += f", not {count}"
        if later := [other for other in revisions.later() if count in other.input_counts]:
            names = [port.name for port in later[0].inputs[:count]]
            moved = " and ".join(name for name in names if name in signature.attributes)
            text += f"; give {moved} by attribute, or" if moved else ";"
            text += f" export with opset {later[0].since} or later"
        yield text
    if len(node.outputs) not in signature.output_counts:
        amount = _amount(signature.output_counts, "output")
        yield f"at opset {node.opset}, {node.op} gives {amount}, not {len(node.outputs)}"


def _amount(counts: range, noun: str) -> str:
    fewest, most = counts[0], counts[-1]
    if most == _ANY_OPSET:
        return f"{fewest} or more {noun}s"
    return f"{fewest} to {most} {noun}s" if fewest < most else counted(most, noun)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _type_misfits(
    node: Node, signature: Signature, types: Sequence[str | None], revisions: _Revisions
) -> Iterator[str]:
    first_with: dict[str, tuple[str, str]] = {}
    reported = set()
    for position, (name, kind) in enumerate(zip(node.inputs, types)):
        port = port_at(signature.inputs, position)
        if kind is None or port is None or port.variable in reported:
            continue
        if kind not in port.types:
            reported.add(port.variable)
            later = [(other.since, port_at(other.inputs, position)) for other in revisions.later()]
            opsets = [since for since, other in later if other and kind in other.types]
            yield (
                f"{name} is {in_words(kind)}, but input {position} ({port.name}) of {node.op} must "
                f"be {listed(port.types)}; "
                + ("cast it" if kind.startswith("tensor") else "change it")
                + (f", or export with opset {opsets[0]} or later" if opsets else "")
            )
        elif port.is_uniform or not port.is_variadic:
            first, first_kind = first_with.setdefault(port.variable, (name, kind))
            if kind != first_kind:
                reported.add(port.variable)
                yield (
                    f"{first} is {in_words(first_kind)} and {name} is {in_words(kind)}, but "
                    f"{node.op} needs them alike; cast one of them"
                )
