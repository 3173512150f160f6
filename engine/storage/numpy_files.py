"""Any value as one `.npy` record that plain NumPy reads without pickle.

What NumPy cannot say (bfloat16, strings, sequences, maps, an empty optional) is stored in a
wider or flatter form. A line of JSON after the data, which NumPy ignores, restores it.
"""

import json
import math
from typing import IO, Any

import numpy as np

from .. import dtypes
from ..values import Array, Value

VERSION = 1
_MARK = b'{"graphdbg": '


def write_value(file: IO[bytes], value: Value, note: str = "") -> None:
    arrays: list[Array] = []
    layout = _layout(value, arrays)
    if len({array.dtype for array in arrays}) > 1:
        raise ValueError("a sequence that mixes dtypes cannot be saved")
    plain = [_plain(array) for array in arrays]
    if isinstance(value, np.ndarray):
        stored = plain[0]
    elif len({array.shape for array in plain}) == 1:
        stored = np.stack(plain)
    else:
        stored = np.concatenate([array.ravel() for array in plain] or [[]])
    np.lib.format.write_array(file, stored, allow_pickle=False)
    if stored is not value or note:
        trailer = {"graphdbg": VERSION, "layout": layout} | ({"note": note} if note else {})
        file.write(json.dumps(trailer).encode())


def read_value(file: IO[bytes]) -> Value:
    """Reads one record. Raises ValueError, KeyError or TypeError if it is damaged."""
    try:
        stored = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "Object arrays" in str(error):
            raise ValueError(
                "it holds pickled Python objects, which are never loaded; "
                "save arrays of numbers or strings"
            ) from None
        raise
    if file.read(len(_MARK)) != _MARK:
        return stored.astype(dtypes.STRING) if stored.dtype.kind == "U" else stored
    trailer = json.loads(_MARK + file.read())
    if trailer["graphdbg"] != VERSION:
        raise ValueError(f"it has format version {trailer['graphdbg']}; upgrade graphdbg")
    return _restored(trailer["layout"], _Cursor(stored.ravel()))


def _plain(array: Array) -> Array:
    dtype = str if array.dtype == dtypes.STRING else dtypes.native(array.dtype)
    return array if array.dtype == dtypes.FLOAT16 else array.astype(dtype, copy=False)


def _layout(value: Value, arrays: list[Array]) -> Any:
    """Describes a value, and appends its arrays in order."""
    if value is None:
        return None
    if isinstance(value, list):
        return [_layout(item, arrays) for item in value]
    if isinstance(value, dict):
        items = np.array(list(value.values()))
        items = items.astype(dtypes.STRING) if items.dtype.kind == "U" else items
        return {"keys": list(value), "values": _layout(items, arrays)}
    arrays.append(value)
    layout = {"dtype": dtypes.name_of(value.dtype), "shape": value.shape}
    # NumPy's strings drop trailing NULs.
    if value.dtype == dtypes.STRING and any(text.endswith("\0") for text in value.flat):
        layout["lengths"] = [len(text) for text in value.flat]
    return layout


class _Cursor:
    def __init__(self, elements: Array) -> None:
        self._rest = elements

    def take(self, shape: list[int]) -> Array:
        count = math.prod(shape)
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken.reshape(shape)


def _restored(layout: Any, cursor: _Cursor) -> Value:
    if layout is None:
        return None
    if isinstance(layout, list):
        return [_restored(item, cursor) for item in layout]
    if "keys" in layout:
        return dict(zip(layout["keys"], _restored(layout["values"], cursor).tolist()))
    array = cursor.take(layout["shape"]).astype(dtypes.BY_NAME[layout["dtype"]])
    for position, length in enumerate(layout.get("lengths", ())):
        array.flat[position] = array.flat[position].ljust(length, "\0")
    return array
