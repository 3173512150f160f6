"""Puts the page together as one HTML file, which loads nothing from anywhere."""

import base64
import hashlib
import json
import math
from pathlib import Path
from string import Template
from typing import Any

_STYLES = ("theme", "frame", "graph", "panel", "evidence")
_SCRIPTS = (
    *("text", "boxes", "measures", "placing", "graph", "camera", "keys", "chart", "pictures"),
    *("training", "inputs", "panel", "findings", "details", "search", "session", "main"),
)


def as_json(data: Any) -> str:
    """Strict JSON that can stand inside a script element. It is ASCII, and has no `<`."""
    text = json.dumps(_finite(data), separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def _finite(data: Any) -> Any:
    """Shortens floats. JSON has no NaN or Inf, but JavaScript's `Number` reads them from text."""
    if isinstance(data, float):
        short = float(f"{data:.5g}")
        return short if math.isfinite(short) else json.dumps(short)
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    return [*map(_finite, data)] if isinstance(data, list | tuple) else data


def document(data: dict[str, Any]) -> str:
    """With `live` in the data, the page asks its server for what is missing."""
    style = "\n".join(_static(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in _SCRIPTS)])
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    policy += "; connect-src 'self'" * ("live" in data)
    page = Template(_static("page.html"))
    return page.substitute(policy=policy, style=style, data=as_json(data), script=script)


def _static(name: str) -> str:
    return (Path(__file__).with_name("static") / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
