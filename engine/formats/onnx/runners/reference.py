"""Runs single nodes on `onnx.reference`: slow, and the last resort."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .... import dtypes
from ....errors import OpError
from ....execution.runners import Prepared, Runner, Unsupported
from ....ir.graph import Model, Node
from ....primitives.opaque import run_opaque
from ....values import Value
from ..exporter import inferred_outputs
from ..importer import value_type
from .single_node import by_position, feeds_of, schema_of, signature, single_node_model, types_of


class ReferenceRunner(Runner):
    runs_on = "reference"

    def __init__(self, node: Node, model: Model) -> None:
        super().__init__(node)
        self._model = model
        self._loaded: dict[Any, tuple[Any, list[dtypes.DType | None]]] = {}

    def check(self) -> None:
        schema: Any = schema_of(self.node)
        if schema is None:
            raise Unsupported
        # It builds these from the inputs' types, which are not known yet.
        if not schema.has_context_dependent_function:
            self._evaluator(single_node_model(self._model, self.node, {}))

    def prepare(self, values: Sequence[Value]) -> Prepared:
        node, types = self.node, types_of(self.node, values, sized=False)
        evaluator, result_dtypes = self._load(types)

        def kernel(values: Sequence[Value]) -> list[Value]:
            try:
                # Some of its ops write to their inputs.
                results = evaluator.run(None, copy.deepcopy(feeds_of(node, values)))
            except Exception as error:
                raise OpError(f"onnx.reference: {error.__cause__ or error}") from error
            return [_as_value(*pair) for pair in zip(results, result_dtypes)]

        return lambda operands: by_position(
            node, run_opaque(kernel, operands, node.qualified_op, "reference")
        )

    def _load(self, types: Mapping[str, onnx.TypeProto]) -> tuple[Any, list[dtypes.DType | None]]:
        key = signature(types)
        if key not in self._loaded:
            proto = single_node_model(self._model, self.node, types)
            result_dtypes = [value_type(output).dtype for output in inferred_outputs(proto)]
            self._loaded[key] = self._evaluator(proto), result_dtypes
        return self._loaded[key]

    @staticmethod
    def _evaluator(proto: onnx.ModelProto) -> Any:
        """The reference evaluator of a whole model.

        Given a bare node, it would ignore the opset.
        """
        from onnx.reference import ReferenceEvaluator

        try:
            return ReferenceEvaluator(proto)
        except NotImplementedError:
            raise Unsupported("onnx.reference does not have it") from None
        except Exception as error:
            raise Unsupported(f"onnx.reference: {str(error).partition(chr(10))[0]}") from None


def _as_value(result: Any, dtype: dtypes.DType | None) -> Value:
    """Converts a result of the reference evaluator to our types.

    It gives scalars for 0-d arrays, float64 for float32, and NumPy's own strings.
    """
    if isinstance(result, list):
        return [_as_value(item, dtype) for item in result]
    if result is None or isinstance(result, dict):
        return result
    array = np.asarray(result, dtype)
    return array.astype(dtypes.STRING) if array.dtype.kind == "U" else array
