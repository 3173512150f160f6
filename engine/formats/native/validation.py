"""Parses a graph file, and checks its parts against the schema in the user's terms."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from ...errors import LoadError, did_you_mean
from .attributes import Schema
from .schema import ATTRIBUTES, BODIES, PARTS, VERSION

_CHECKED_ELSEWHERE = {"attrs", "outputs", "nodes", "data", "value", *BODIES}


def _own_items(validator: Any, items: Schema, *rest: Any) -> Any:
    return (
        () if "$ref" in items else Draft202012Validator.VALIDATORS["items"](validator, items, *rest)
    )


# Each part is checked when the loader reaches it, so a reference to another part is not followed.
_PartValidator = validators.extend(
    Draft202012Validator, {"$ref": lambda *arguments: (), "items": _own_items}
)


@contextmanager
def inside(place: str, separator: str = ": ") -> Iterator[None]:
    """Puts `place` in front of the message of any LoadError."""
    try:
        yield
    except LoadError as error:
        raise LoadError(f"{place}{separator}{error}") from None


def excerpt(written: Any) -> str:
    text = json.dumps(written, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def parse(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise LoadError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')}") from None
    except ValueError:
        raise LoadError("it holds an integer with thousands of digits") from None
    if not isinstance(document, dict):
        raise LoadError(f"a graph file holds one JSON object, not {excerpt(document)}")
    if "version" not in document:
        raise LoadError(f'the field version is missing; a graph file has "version": {VERSION}')
    version = document["version"]
    if isinstance(version, int | float) and version > VERSION:
        raise LoadError(f"it has version {version}, but this graphdbg reads version {VERSION}")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise LoadError(f"the key {key} is written twice in {excerpt(fields)}")
    return fields


class Checker:
    """Checks parts of a file against the schema.

    jsonschema is slow, so a part is not checked if one with the same outline has passed.
    """

    def __init__(self) -> None:
        self._passed: set[Hashable] = set()

    def check(self, part: str, written: Any) -> None:
        self._check(PARTS[part], written, (part, _outline(written)), "field")

    def check_attributes(self, op: str, written: dict[str, Any]) -> None:
        self._check(ATTRIBUTES[op], written, (op, _outline(written)), "attribute")

    def _check(self, schema: Schema, written: Any, outline: Hashable, noun: str) -> None:
        if outline in self._passed:
            return
        # A misspelt key also makes a required one missing; the misspelling is the better news.
        errors = _PartValidator(schema).iter_errors(written)
        error = min(errors, key=lambda bad: bad.validator != "additionalProperties", default=None)
        if error is not None:
            raise LoadError(_explain(error, noun))
        self._passed.add(outline)


def _outline(written: Any) -> Hashable:
    """Reduces a part to what the schema can tell apart: keys, types, lengths and number ranges."""
    if isinstance(written, str):
        return "name" if written else ""
    if isinstance(written, list):
        return min(len(written), 65), frozenset(map(_outline, written))
    if isinstance(written, dict):
        return frozenset(
            (key, (type(value), not value) if key in _CHECKED_ELSEWHERE else _outline(value))
            for key, value in written.items()
        )
    return type(written), 2 if type(written) is int and 2 <= written < 2**63 else written


def _explain(error: ValidationError, noun: str) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.path)[1:]
    schema: Any = error.schema
    written: Any = error.instance
    if error.validator == "additionalProperties":
        known = schema["properties"]
        key = next(key for key in written if key not in known)
        hint = did_you_mean(key, known) or f"; it takes {', '.join(known) or 'none'}"
        return f"unknown {noun} {path}{path and '.'}{key}{hint}"
    if error.validator == "required":
        key = next(key for key in schema["required"] if key not in written)
        return f"the {noun} {key} is missing"
    return f"{path or 'it'} must be {schema['description']}, not {excerpt(written)}"
