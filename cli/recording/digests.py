"""What a recording keeps of a result, and whether two such digests agree."""

import hashlib
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...engine import dtypes
from ...engine.values import Array
from ..output.json_data import JsonData, array_data
from ..shell.replies import Reply

_SAMPLE = 256
# These follow the last bits of floats, and so mean nothing under a tolerance.
_BIT_EXACT_KEYS = ("sha256", "hex", "zeros", "changed")


def digest_of(reply: Reply) -> dict[str, Any]:
    """The JSON reply, less timings and wording, and with a hash of each tensor."""
    return {"ok": reply.error is None} | reply.keys(JsonData(("unlisted", "volatile"), _tensor))


def _tensor(array: Array) -> dict[str, Any]:
    data = array_data(array)
    if "data" not in data and array.size:
        spread = np.linspace(0, array.size - 1, _SAMPLE).astype(dtypes.INT64)
        data["sample"] = array_data(array.flat[spread])["data"]
    is_text = array.dtype == dtypes.STRING
    content = repr(array.tolist()).encode() if is_text else array.tobytes()
    return data | {"sha256": hashlib.sha256(content).hexdigest()}


def differences(recorded: Any, now: Any, rtol: float) -> Iterator[tuple[str, Any, Any]]:
    """Each place where they part, with both values. Keys that were not recorded may be new."""
    return _differences(recorded, now, rtol, "", 1)


def _differences(
    recorded: Any, now: Any, rtol: float, place: str, scale: float
) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(recorded, dict) and isinstance(now, dict):
        is_exact = not rtol or recorded.get("dtype") in _EXACT_DTYPES
        scale = _typical(recorded) if "dtype" in recorded else scale
        # A hash makes the summary needless. It says least about what changed, so it comes last.
        for key in sorted(recorded, key=_BIT_EXACT_KEYS.__contains__):
            if key not in (("summary",) if is_exact else _BIT_EXACT_KEYS):
                inner = f"{place}.{key}".lstrip(".")
                yield from _differences(recorded[key], now.get(key), rtol, inner, scale)
    elif isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        for at, pair in enumerate(zip(recorded, now)):
            yield from _differences(*pair, rtol, f"{place}[{at}]", scale)
    elif isinstance(recorded, float) and isinstance(now, float):
        if abs(recorded - now) > rtol * max(abs(recorded), abs(now), scale):
            yield place, recorded, now
    elif recorded != now:
        yield place, recorded, now


_EXACT_DTYPES = [dtype.name for dtype in dtypes.ONNX_CODE if dtype not in dtypes.INEXACT]


def _typical(tensor: dict[str, Any]) -> float:
    """An element near zero is judged against its tensor. The median ignores a huge mask value."""
    sizes, pending = [], [tensor.get("data"), tensor.get("sample")]
    while pending:
        item = pending.pop()
        if isinstance(item, list | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, float) and 0 < abs(item) < 1e30:
            sizes.append(abs(item))
    return statistics.median_low(sizes) if sizes else 0
