"""What a recording keeps of a result, and whether two such digests agree."""

import hashlib
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...debugger.breakpoints.watching import INTERRUPTED
from ...debugger.results.stops import Stop
from ...engine import dtypes
from ...engine.values import Array
from ..output.json_data import JsonData, array_data
from ..output.replies import Reply

_SAMPLE = 256
# These follow the last bits of floats, and so mean nothing under a tolerance.
_BIT_EXACT_KEYS = ("sha256", "hex", "zeros", "changed")


def digest_of(reply: Reply) -> dict[str, Any]:
    """The JSON reply, less timings and wording, and with a hash of each tensor."""
    convert = JsonData(("unlisted", "volatile"), _tensor_digest)
    digest: dict[str, Any] = {"ok": reply.error is None} | reply.result_data(convert)
    stop = reply.result
    if isinstance(stop, Stop) and any(shown.note == INTERRUPTED for shown in stop.displays):
        del digest["stop"]["displays"]  # A replay works them all out.
    return digest


def _tensor_digest(array: Array) -> dict[str, Any]:
    data = array_data(array)
    if "data" not in data and array.size:
        spread = np.linspace(0, array.size - 1, _SAMPLE).astype(dtypes.INT64)
        data["sample"] = array_data(array.flat[spread])["data"]
    is_text = array.dtype == dtypes.STRING
    content = repr(array.tolist()).encode() if is_text else array.tobytes()
    return data | {"sha256": hashlib.sha256(content).hexdigest()}


def differences(
    recorded: Any, now: Any, rtol: float, place: str = "", scale: float = 1
) -> Iterator[tuple[str, Any, Any]]:
    """Each place where two digests differ, with both values.

    A key that was not recorded is passed over, as a later release may have added it. `rtol` is a
    share of the numbers compared, or of `scale` if that is larger.
    """
    if isinstance(recorded, dict) and isinstance(now, dict):
        is_exact = not rtol or recorded.get("dtype") in _EXACT_DTYPES
        scale = _typical_size(recorded) if "dtype" in recorded else scale
        # A hash makes the summary needless. It says least about what changed, so it comes last.
        for key in sorted(recorded, key=_BIT_EXACT_KEYS.__contains__):
            if key not in (("summary",) if is_exact else _BIT_EXACT_KEYS):
                inner = f"{place}.{key}".lstrip(".")
                yield from differences(recorded[key], now.get(key), rtol, inner, scale)
    elif isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        for at, pair in enumerate(zip(recorded, now)):
            yield from differences(*pair, rtol, f"{place}[{at}]", scale)
    elif isinstance(recorded, float) and isinstance(now, float):
        if abs(recorded - now) > rtol * max(abs(recorded), abs(now), scale):
            yield place, recorded, now
    elif recorded != now:
        yield place, recorded, now


_EXACT_DTYPES = [dtype.name for dtype in dtypes.ONNX_CODE if dtype not in dtypes.INEXACT]


def _typical_size(tensor: dict[str, Any]) -> float:
    """The scale that elements near zero are judged by: the median, which ignores a huge mask."""
    sizes, pending = [], [tensor.get("data"), tensor.get("sample")]
    while pending:
        item = pending.pop()
        if isinstance(item, list | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, float) and 0 < abs(item) < 1e30:
            sizes.append(abs(item))
    return statistics.median_low(sizes) if sizes else 0
