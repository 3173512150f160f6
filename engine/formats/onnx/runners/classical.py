"""Makes up for what onnxruntime's Python interface lacks on the ops of `ai.onnx.ml`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....ir.definition import Definition
from ....ir.graph import Node, ValueType
from ....primitives.opaque import run_opaque
from ....tracing.tensor import Tensor
from ....values import Array, Value

_MOST_LISTED = 10


def completed(node: Node, definition: Definition) -> Definition:
    """The definition, changed in place where the op needs our help."""
    if node.qualified_op == "ai.onnx.ml.OneHotEncoder":
        _name_unknown_categories(definition)
    elif node.qualified_op == "ai.onnx.ml.DictVectorizer" and node.inputs:
        declared = node.graph.types.get(node.inputs[0], ValueType()).map_values
        _take_any_map(definition, dtypes.FLOAT32 if declared is None else declared)
    return definition


def _name_unknown_categories(definition: Definition) -> None:
    """onnxruntime says only that there is one."""
    run_kernel = definition.run

    def run(x: Tensor | None = None, *others: Tensor | None, **attrs: Any) -> Any:
        if x is not None and not attrs.get("zeros", 1):
            _require_known(x.value, attrs.get("cats_strings") or attrs.get("cats_int64s", ()))
        return run_kernel(x, *others, **attrs)

    definition.run = run


def _require_known(x: Value, categories: Sequence[Any]) -> None:
    if not isinstance(x, np.ndarray):
        return
    known = set(categories)
    keys = x if x.dtype == dtypes.STRING else x.astype(dtypes.INT64)  # Floats are truncated.
    unknown = [at for at, key in enumerate(keys.ravel().tolist()) if key not in known]
    if unknown:
        position = [int(at) for at in np.unravel_index(unknown[0], x.shape)]
        names = _listed(list(dict.fromkeys(x.ravel()[unknown].tolist())))
        raise OpError(
            f"unknown category: {names}, in {len(unknown)} of {x.size} elements, first at "
            f"{position}; the encoder knows {_listed(categories)}, and zeros = 0 refuses others"
        )


def _listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _MOST_LISTED} more" if values[_MOST_LISTED:] else ""
    return ", ".join(map(repr, values[:_MOST_LISTED])) + more


def _take_any_map(definition: Definition, dtype: dtypes.DType) -> None:
    """From Python, onnxruntime takes only maps that hold float32, and no empty one."""
    run_kernel = definition.run

    def run(x: Tensor | None = None, *others: Tensor | None, **attrs: Any) -> Any:
        vocabulary = attrs.get("string_vocabulary") or attrs.get("int64_vocabulary", ())
        if x is None or not isinstance(x.value, dict):
            return run_kernel(x, *others, **attrs)
        _require_key_type(x.value, vocabulary)
        if x.value and dtype == dtypes.FLOAT32:
            return run_kernel(x, *others, **attrs)
        vector = _vector(x.value, vocabulary, dtype)
        return run_opaque(lambda _: [vector], [x], "ai.onnx.ml.DictVectorizer", "numpy")

    definition.run = run
    if dtype != dtypes.FLOAT32:
        definition.runs_on = "instructions"


def _require_key_type(entries: dict[Any, Any], vocabulary: Sequence[Any]) -> None:
    """Keys of the other type would match nothing, and give zeros without a word."""
    for key in entries if vocabulary else ():
        if isinstance(key, str) != isinstance(vocabulary[0], str):
            raise OpError(f"the map has the key {key!r}, but the keys are {_listed(vocabulary)}")


def _vector(entries: dict[Any, Any], vocabulary: Sequence[Any], dtype: dtypes.DType) -> Array:
    vector = dtypes.zeros((1, len(vocabulary)), dtype)
    for at, key in enumerate(vocabulary):
        if key in entries:
            vector[0, at] = value = str(entries[key]) if dtype == dtypes.STRING else entries[key]
            if dtype in dtypes.INTEGERS and vector[0, at] != value:
                raise OpError(f"the map holds {dtype}, but has {value!r} for the key {key!r}")
    return vector
