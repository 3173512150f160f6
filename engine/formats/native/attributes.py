"""The kinds of attribute: what a file may write for each, and the one form it takes in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ...errors import LoadError

# A `description` ends the sentence "... must be", in error messages too.
Schema: TypeAlias = dict[str, Any]

_LARGEST = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Attribute:
    """A kind of attribute.

    It is required, unless it is called to give it a default. A null in a file stands for an omitted
    attribute.
    """

    schema: Schema
    convert: Callable[[Any], Any] = lambda written: written
    required: bool = True
    default: Any = None

    def __call__(self, default: Any = None) -> "Attribute":
        converted = None if default is None else self.convert(default)
        return replace(self, required=False, default=converted)

    @property
    def description(self) -> str:
        return self.schema["description"]


def described(description: str, types: str, **rules: Any) -> Schema:
    kinds = types.split()
    return {"description": description, "type": kinds if kinds[1:] else kinds[0], **rules}


def _integer(description: str, types: str = "", least: int = -_LARGEST - 1, **rules: Any) -> Schema:
    return described(description, f"integer {types}", minimum=least, maximum=_LARGEST, **rules)


def _whole(written: Any) -> Any:
    """Turns 2.0, which JSON Schema takes for an integer, into 2."""
    return int(written) if isinstance(written, float) else written


def _as_tuple(written: Any) -> tuple[int, ...]:
    return tuple(map(int, written)) if isinstance(written, list) else (int(written),)


def _integers(item: str, least: int = -_LARGEST - 1) -> Attribute:
    items = _integer(item, least=least)
    return Attribute(_integer(f"{item}, or a list of them", "array", least, items=items), _as_tuple)


def _as_pair(written: Any) -> tuple[int, ...]:
    return (_as_tuple(written) * 2)[:2]


def _pair(item: str, least: int, types: str = "") -> Attribute:
    rules = {"items": _integer(item, least=least), "minItems": 1, "maxItems": 2}
    schema = _integer(f"{item}, or a list of two", f"array {types}", least, **rules)
    return Attribute(schema, _as_pair)


def choice(*words: str) -> Attribute:
    """An attribute that is one of these words, in any letter case."""
    description = f"{', '.join(words[:-1])} or {words[-1]}"

    def convert(written: str) -> str:
        if written.lower() not in words:
            raise LoadError(f'must be {description}, not "{written}"')
        return written.lower()

    return Attribute(described(description, "string", examples=list(words)), convert)


def _as_range(written: Any) -> tuple[int | None, int | None, int]:
    if isinstance(written, dict):
        written = [written.get(key) for key in ("start", "end", "step")]
    start, end, step = map(_whole, [*(written or ()), None, None, None][:3])
    if step == 0:
        raise LoadError("has a step of 0")
    return start, end, 1 if step is None else step


def _as_padding(written: Any) -> tuple[int, ...] | str:
    if not isinstance(written, str):
        return _as_pair(written)
    return "same" if choice("same", "valid").convert(written) == "same" else (0, 0)


def _number(description: str, most: float) -> Attribute:
    def convert(written: float) -> float:
        if math.isnan(written):  # It passes every bound of a schema.
            raise LoadError(f"must be {description}, not NaN")
        return float(written)

    return Attribute(described(description, "number", minimum=0, maximum=most), convert)


def _as_sections(written: Any) -> tuple[int, ...] | int:
    return _as_tuple(written) if isinstance(written, list) else int(written)


_POSITIVE, _SIZE = "a positive integer", "an integer from 0 up"
_LIMIT = _integer("an integer or null", "null")
_RANGE = described(
    "[start, end, step], an object with those fields, or null",
    "array object null",
    items=_LIMIT,
    maxItems=3,
    properties=dict.fromkeys(("start", "end", "step"), _LIMIT),
    additionalProperties=False,
)

ANYTHING = Attribute({"description": "a value or nested lists of values"})
FLAG = Attribute({"description": "true or false", "enum": [True, False, 1, 0]}, bool)
INTEGER = Attribute(_integer("an integer"), int)
COUNT = Attribute(_integer(_POSITIVE, least=1), int)
AXES = _integers("an axis")
SIZES = _integers(_SIZE, 0)
NEW_SHAPE = _integers("a size or -1", -1)
SECTIONS = Attribute(
    _integer("a list of sizes, or a count", "array", 1, items=_integer(_SIZE, least=0)),
    _as_sections,
)
RANGES = Attribute(
    described("a list with a range for each leading axis", "array", items=_RANGE),
    lambda written: tuple(map(_as_range, written)),
)
PAIR = _pair(_POSITIVE, 1)
PADDING = _pair(_SIZE, 0)
CONV_PADDING = Attribute(
    _pair(_SIZE, 0, "string").schema | {"description": f"{_SIZE}, a list of two, same or valid"},
    _as_padding,
)
MAGNITUDE = _number("a finite number from 0 up", 1e308)
PROBABILITY = _number("a number from 0 to 1", 1)
NAME = Attribute(described("a name", "string", minLength=1))
BOUND = Attribute(_integer("an integer or the name of a value", "string", minLength=1), _whole)
DTYPE = Attribute(described("the name of a dtype", "string"))
SHAPE = Attribute(
    described(
        "a list of dimensions",
        "array null",
        items=_integer("a size, a symbol, an expression or null", "string null", -1, minLength=1),
        maxItems=64,
    )
)
