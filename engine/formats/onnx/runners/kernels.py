"""Runs single nodes on onnxruntime's kernels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from .... import dtypes
from ....errors import GraphdbgError, OpError
from ....execution.runners import Prepared, Runner, Unsupported
from ....ir.graph import Model, Node
from ....primitives.opaque import run_opaque
from ....values import Array, Value
from . import runtime
from .kernel_process import KernelSession
from .single_node import (
    by_position,
    feeds_of,
    input_names,
    schema_of,
    signature,
    single_node_model,
    types_of,
)

# Float types that only some kernels take, as onnxruntime spells them.
_RARE_FLOATS = {dtypes.FLOAT64: "tensor(double)", dtypes.BFLOAT16: "tensor(bfloat16)"}
_NO_KERNEL = "Could not find an implementation"
_FATAL_DIVISION = "dividing these integers could crash onnxruntime, so it is not asked"


class KernelSessions:
    """The sessions of one model. Nodes that differ only in their names share one."""

    def __init__(self, model: Model, provider: str | None) -> None:
        self.model = model
        self.provider = provider or runtime.CPU
        self._shared: dict[bytes, KernelSession | str] = {}

    def open(
        self, node: Node, types: Mapping[str, onnx.TypeProto], weights: Mapping[str, Array]
    ) -> KernelSession | str:
        """A session, or onnxruntime's reason for refusing the node."""
        proto = single_node_model(self.model, node, types)
        if weights:
            return self._create(node, proto, weights)
        key = proto.SerializeToString()
        if key not in self._shared:
            self._shared[key] = self._create(node, proto, {})
        return self._shared[key]

    def _create(
        self, node: Node, proto: onnx.ModelProto, weights: Mapping[str, Array]
    ) -> KernelSession | str:
        session = self._try(proto, weights)
        if isinstance(session, str):
            _stamp_oldest_versions(proto, node)
            return self._try(proto, weights)
        return session

    def _try(self, proto: onnx.ModelProto, weights: Mapping[str, Array]) -> KernelSession | str:
        try:
            return KernelSession(proto, self.provider, weights)
        except runtime.RuntimeCrash:
            raise
        except OpError as error:
            return str(error)


def _stamp_oldest_versions(proto: onnx.ModelProto, node: Node) -> None:
    """Lowers the versions, for a file that is newer than onnxruntime though this op is not."""
    proto.ir_version = min(proto.ir_version, runtime.COMMON_IR_VERSION)
    if node.bodies:
        return
    schema = schema_of(node)
    for entry in proto.opset_import:
        if entry.domain == node.domain and schema:
            entry.version = schema.since_version
        elif not entry.domain:
            newest = max(since for domain, _, since in runtime.known_schemas() if not domain)
            entry.version = min(entry.version, newest)


class KernelRunner(Runner):
    """Runs one node on onnxruntime, with a session for each set of input types that it meets."""

    runs_on = "onnxruntime"

    def __init__(self, node: Node, sessions: KernelSessions) -> None:
        super().__init__(node)
        self._sessions = sessions
        self._schema: Any = schema_of(node)
        self._opened: dict[Any, KernelSession | str] = {}

    def check(self) -> None:
        try:
            runtime.import_onnxruntime()
        except GraphdbgError as error:
            raise Unsupported(str(error)) from None
        node, schema = self.node, self._schema
        if schema and (node.domain, node.op, schema.since_version) not in runtime.known_schemas():
            raise Unsupported("This revision of the op is newer than onnxruntime")
        version = schema.since_version if schema else node.opset
        kernels = [
            kernel
            for kernel in runtime.kernels().get((node.domain, node.op), ())
            if kernel.provider in (self._sessions.provider, runtime.CPU)
            and kernel.version_range[0] <= version <= kernel.version_range[1]
        ]
        if not kernels and not (schema and schema.all_function_opset_versions):
            raise Unsupported("onnxruntime has no kernel for it")
        taken = {
            name
            for kernel in kernels
            for names in kernel.type_constraints.values()
            for name in names
        }
        for declared in filter(None, map(node.graph.types.get, node.inputs[:1])):
            name = _RARE_FLOATS.get(declared.dtype) if declared.kind == "tensor" else None
            if name and taken and name not in taken:
                raise Unsupported(f"onnxruntime has no kernel for it on {declared.dtype}")

    def explain_obstacle(self, values: Sequence[Value]) -> str:
        """`check` only predicts a refusal. This asks for it, to have onnxruntime's own words."""
        with suppress(GraphdbgError):
            runtime.import_onnxruntime()
            if isinstance(refusal := self._session_for(values), str):
                return refusal
        return super().explain_obstacle(values)

    def failure_of_stand_in(self, refusal: str, error: Exception) -> Exception:
        """The user asked for onnxruntime, so another's error must not pass for its own."""
        finds_no_fault = refusal == _FATAL_DIVISION or _NO_KERNEL in refusal
        if not (finds_no_fault and isinstance(error, GraphdbgError | ValueError)):
            return OpError(refusal)
        # It keeps its class, which tells `why` what to follow.
        error.args = (f"{refusal.rstrip('.')}. In its place, graphdbg fails: {error}",)
        return error

    def prepare(self, values: Sequence[Value]) -> Prepared:
        node = self.node
        _refuse_fatal_division(node, values)
        session = self._session_for(values)
        if isinstance(session, str):
            raise Unsupported(session)
        self.runs_on = "onnxruntime" + " on the CPU" * session.is_left_to_cpu

        def kernel(values: Sequence[Value]) -> list[Value]:
            return session.run(feeds_of(node, values))

        return lambda operands: by_position(
            node, run_opaque(kernel, operands, node.qualified_op, "onnxruntime")
        )

    def _session_for(self, values: Sequence[Value]) -> KernelSession | str:
        node = self.node
        types, weights = types_of(node, values, sized=False), self._weights_among(values)
        if node.traits.resizes and "$in3" in types:
            # Told the input's rank, onnxruntime takes sizes that are no constant for empty.
            types["$in0"].tensor_type.ClearField("shape")
        key = signature(types), tuple(weights)
        if key not in self._opened:
            self._opened[key] = self._sessions.open(node, types, weights)
        return self._opened[key]

    def _weights_among(self, values: Sequence[Value]) -> dict[str, Array]:
        """The unedited weights of a contrib op, whose kernel may need or pack them in advance."""
        if self._schema is not None:
            return {}
        inputs = zip(input_names(self.node), self.node.inputs, values)
        return {alias: value for alias, name, value in inputs if self._is_weight(name, value)}

    def _is_weight(self, name: str, value: Value) -> bool:
        own = self.node.graph
        for graph in [own] if own.defines(name) or not name else self._sessions.model.graphs:
            constants = [node for node in graph.producers.get(name, ()) if node.is_constant]
            stored = constants[0].attrs.get("value") if constants else graph.constants.get(name)
            if value is not None and stored is value:
                return True
        return False


def _refuse_fatal_division(node: Node, values: Sequence[Value]) -> None:
    """Some processors trap on these and others do not, so graphdbg gives the one answer."""
    if not node.traits.divides or len(values) != 2:
        return
    dividend, divisor = values
    if not all(isinstance(value, np.ndarray) and value.dtype.kind in "iu" for value in values):
        return
    lowest = np.iinfo(dividend.dtype).min
    if (divisor == 0).any() or ((divisor == -1).any() and (dividend == lowest).any()):
        raise Unsupported(_FATAL_DIVISION)
