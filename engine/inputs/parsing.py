"""Takes an `-i` argument apart, and tells the kinds of file that it may name."""

import ast
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, did_you_mean
from ..ir.graph import Model, ValueType

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_WORDS |= {word: float(word) for word in ("nan", "inf", "infinity")}
# One sample of a file that has many: `sentences.txt:3` by its line, or `data.py[0]` by its place.
_SELECTION = re.compile(r"(.+\.txt):(\d{1,18})|(.+\.py)\[(\d{1,18})\]", re.IGNORECASE)

TENSORS = (".npz", ".npy", ".safetensors", ".pb")
TORCH_TENSORS = (".pt", ".pth")
PICTURES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".avif",
    ".ppm",
    ".pgm",
)
SOUNDS = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
JSON, LINES, LOADER = ".json", ".txt", ".py"
FILE_KINDS = (*TENSORS, *TORCH_TENSORS, JSON, *PICTURES, *SOUNDS, LINES, LOADER)


class InputArgument(NamedTuple):
    """`FILE`, `NAME=FILE` or `NAME=LITERAL`, taken apart. `str` puts it together again."""

    name: str | None
    path: Path | None
    literal: str | None

    def __str__(self) -> str:
        value = str(self.path or self.literal)
        return value if self.name is None else f"{self.name}={value}"


def split_selection(path: Path) -> tuple[Path, int | None]:
    """The file, and the number of the one sample in it that is meant."""
    if match := _SELECTION.fullmatch(path.name):
        return path.with_name(match[1] or match[3]), int(match[2] or match[4])
    return path, None


def parse_input(model: Model, text: str) -> InputArgument:
    """Takes an `-i` argument apart. Names may hold `=`, so the model's names decide where."""
    known = [*model.graph.inputs, *_aliases(model)]
    names = [name for name in known if text.startswith(f"{name}=")]
    if not names:
        if "=" in text and not os.path.exists(split_selection(Path(os.path.expanduser(text)))[0]):
            name = text.partition("=")[0]
            if name.strip() not in known:
                raise unknown_input(model, name)
            return parse_input(model, name.strip() + text[len(name) :])
        return InputArgument(None, Path(os.path.expanduser(text)), None)
    name = max(names, key=len)
    name, value = model.own_name(name), text[len(name) + 1 :].strip()
    try:
        parse_literal(value)
    except ValueError:
        path = Path(os.path.expanduser(value))
        if value and (
            os.path.exists(path) or split_selection(path)[0].suffix.lower() in FILE_KINDS
        ):
            return InputArgument(name, path, None)
        raise InputError(
            f"input {name}: {value[:80]!r} is neither a file nor a literal "
            'such as 3, [[1, 2.5], [nan, 4]], true or "text"'
        ) from None
    return InputArgument(name, None, value)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(_WORDS[word]) if word in _WORDS else node


def parse_literal(text: str) -> Any:
    """Numbers, strings and lists as JSON or Python writes them. Raises ValueError."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(error) from None


def required_inputs(model: Model) -> list[str]:
    """Those that have no default."""
    return [name for name in model.graph.inputs if name not in model.graph.constants]


def _aliases(model: Model) -> list[str]:
    return [alias for alias, name in model.aliases.items() if name in model.graph.inputs]


def unknown_input(model: Model, name: str) -> InputError:
    graph = model.graph
    required = required_inputs(model)
    called = {own: alias for alias, own in model.aliases.items()}
    inputs = listed([f"{called.get(x, x)} ({graph.types.get(x, ValueType())})" for x in required])
    hint = did_you_mean(str(name), [called.get(x, x) for x in graph.inputs])
    return InputError(f"the model has no input {name}: it takes {inputs}{hint}")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(names[:10]) + more or "none"
