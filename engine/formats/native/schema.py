"""Derives the JSON Schema from the op table. Run this module to write the published copy."""

import json
from collections.abc import Mapping
from pathlib import Path

from .attributes import DTYPE, NAME, SHAPE, Attribute, Schema, described
from .table import NATIVE_OPS, PARAMETER_FIELDS

VERSION = 1
PUBLISHED = Path(__file__).with_name("graph.schema.json")
BODIES = ("then", "else", "condition", "body")


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _list(description: str, items: Schema) -> Schema:
    return described(description, "array", items=items)


def _object(required: str, properties: Schema, description: str = "an object") -> Schema:
    rules = {"properties": properties, "required": required.split(), "additionalProperties": False}
    return described(description, "object", **rules)


def _or_null(schema: Schema) -> Schema:
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], None]}
    if "type" not in schema:
        return schema
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return schema | {"type": list(dict.fromkeys([*types, "null"]))}


def _properties(attributes: Mapping[str, Attribute]) -> Schema:
    return {
        key: kind.schema if kind.required else _or_null(kind.schema)
        for key, kind in attributes.items()
    }


def _attributes(attributes: Mapping[str, Attribute]) -> Schema:
    required = " ".join(key for key, kind in attributes.items() if kind.required)
    return _object(required, _properties(attributes))


def _attributes_by_op() -> list[Schema]:
    """One rule for each set of ops with the same attributes."""
    groups: dict[str, list[str]] = {}
    for op in NATIVE_OPS.values():
        groups.setdefault(json.dumps(_attributes(op.attributes)), []).append(op.name)
    return [
        {
            "if": {"properties": {"op": {"enum": names}}},
            "then": {"properties": {"attrs": _or_null(json.loads(rules))}},
        }
        for rules, names in groups.items()
    ]


_TEXT = described("text", "string null")
_VALUES = _list("a list of names", _ref("value"))
_NODES = _list("a list of nodes", _ref("node"))

# The parts that the loader checks one at a time, so that an error can name its node.
PARTS: dict[str, Schema] = {
    "file": _object(
        "version nodes outputs",
        {
            "$schema": _TEXT,
            "version": {"description": str(VERSION), "const": VERSION},
            "name": _TEXT,
            "description": _TEXT,
            "inputs": _or_null(_VALUES),
            "parameters": _or_null(_list("a list of parameters", _ref("parameter"))),
            "nodes": _NODES,
            "outputs": _VALUES,
            "constraints": _or_null(_list("a list of conditions", described("text", "string"))),
        },
    ),
    "value": _object(
        "name",
        _properties({"name": NAME, "dtype": DTYPE(), "shape": SHAPE()}),
        "a name, or an object with name, dtype and shape",
    )
    | {"type": ["object", "string"], "minLength": 1},
    "parameter": _attributes({"name": NAME, **PARAMETER_FIELDS}),
    "node_fields": _object(
        "op",
        {
            "name": _TEXT,
            "op": NAME.schema,
            "description": _TEXT,
            "inputs": _or_null(_list("a list of names", described("a name", "string null"))),
            "outputs": _or_null(_VALUES),
            "attrs": described("an object", "object null"),
            **dict.fromkeys(BODIES, _ref("body")),
        },
    ),
    "body": _object(
        "nodes",
        {"inputs": _VALUES, "nodes": _NODES, "outputs": _VALUES},
        "an object with nodes",
    ),
}
ATTRIBUTES: dict[str, Schema] = {op.name: _attributes(op.attributes) for op in NATIVE_OPS.values()}


def whole_schema() -> Schema:
    node = {"allOf": [_ref("node_fields"), *_attributes_by_op()]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A graphdbg graph file",
        **_ref("file"),
        "$defs": {**PARTS, "node": node},
    }


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(whole_schema(), indent=2) + "\n", "utf-8")
