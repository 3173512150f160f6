"""Checks the JSON that graphdbg has stored, and takes the hashes that such files hold."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import GraphdbgError


def parse_manifest(
    text: str, path: Path, format_name: str, version: int, schema: Mapping[str, Any]
) -> dict[str, Any]:
    """An object with this `format`, at most this `version`, and the fields of the schema."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GraphdbgError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != format_name:
        raise GraphdbgError(f"{path} is not a {format_name}")
    if (found := content.get("version")) not in range(1, version + 1):
        raise GraphdbgError(
            f"{path} is a {format_name} of version {str(found)[:20]}, and this graphdbg reads "
            f"up to version {version}; upgrade graphdbg"
        )
    validator(schema)(content, path)
    return content


def validator(schema: Mapping[str, Any]) -> Callable[[Any, object], None]:
    """A check of some content against the schema. Its second argument says where that is from."""
    from jsonschema import Draft202012Validator

    def check(content: Any, origin: object) -> None:
        for error in errors_in(content):
            field = "".join(f"{part}: " for part in error.absolute_path)
            raise GraphdbgError(f"{origin}: {field}{error.message[:200]}")

    errors_in = Draft202012Validator(schema).iter_errors
    return check


def record(**fields: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of an object that has all these fields."""
    return {"type": "object", "properties": fields, "required": [*fields]}


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def installed_version() -> str:
    """That of graphdbg itself, for files whose content may depend on it."""
    from importlib.metadata import version

    return version("graphdbg")
