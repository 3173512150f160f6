"""Finds the code that runs each node: a custom op, or else whatever its format chooses."""

from collections.abc import Callable, Hashable, Set
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias

from .. import dtypes
from ..errors import GraphdbgError
from ..ir.control import Control
from ..ir.definition import Definition
from ..ir.graph import Model, Node, ValueType
from ..tracing.tensor import Tensor
from .custom import find_custom
from .keeping import Kept, dequantised_together
from .recipes import Guarded, Recipes, Stored, kind_of, recipes_of
from .runners import Operands, call, chain
from .widening import Widening

BACKENDS = ("numpy", "onnxruntime")

_Shortcut: TypeAlias = Recipes | Guarded | Stored | Kept


class Dispatcher:
    """Holds a model with its choice of backend, and remembers each node's definition."""

    def __init__(self, model: Model, backend: str = "numpy", provider: str | None = None) -> None:
        if backend not in BACKENDS:
            raise GraphdbgError(f"there is no backend {backend}, only {' and '.join(BACKENDS)}")
        self.model = model
        self.backend = backend
        needs_runtime = backend == "onnxruntime" or provider
        self.provider = model.format.runtime_provider(provider) if needs_runtime else None
        # No method, as recipes hold it: in a cycle, what is kept would wait for the collector.
        self._choose = partial(_choose, model, model.format.runners(model, backend, self.provider))
        self.widening = Widening(model)
        self._definitions: list[Definition | None] = [None] * len(model.nodes)
        # By node. True: not yet asked for.
        self.shortcuts: list[_Shortcut | bool] = [True] * len(model.nodes)
        self._recipes_by_kind: dict[Hashable, Recipes] = {}
        self._settled = {""}  # The names of what constants and `Kept` nodes give.

    def definition(self, node: Node) -> Definition:
        found = self._definitions[node.index]
        if found is None:
            found = self._definitions[node.index] = self._choose(node)
        return found

    def recipes(self, node: Node) -> _Shortcut | Literal[False]:
        found = self.shortcuts[node.index]
        if found is True:
            found = self.shortcuts[node.index] = self._find_recipes(node)
        return found

    def _find_recipes(self, node: Node) -> _Shortcut | Literal[False]:
        definition = self.definition(node)
        if not (definition.is_transparent or definition.admits):
            return False
        if node.is_constant and not node.inputs and len(node.outputs) == 1:
            with suppress(Exception):  # The op function will fail again, and explain.
                self._settled.update(node.outputs)
                return Stored(definition, node)
        if (kind := kind_of(node)) not in self._recipes_by_kind:
            self._recipes_by_kind[kind] = recipes_of(node, self._choose)
        if definition.admits:
            return Guarded(self._recipes_by_kind[kind], definition.admits)
        if not self._is_settled(node):
            return self._recipes_by_kind[kind]
        self._settled.update(node.outputs)
        return Kept(self._recipes_by_kind[kind], node, at_any_size=node in self.dequantisers)

    def _is_settled(self, node: Node) -> bool:
        """Whether it runs once in a run, on nothing but weights and sizes."""
        graph = self.model.graph
        if node.graph is not graph or not graph.in_order:
            return False
        return node.traits.reads_only == "shape" or all(
            name in self._settled or name in graph.constants for name in node.inputs
        )

    @cached_property
    def dequantisers(self) -> Set[Node]:
        """Those of weights whose results are kept."""
        return dequantised_together(self.model.graph)

    def is_control(self, node: Node) -> bool:
        return isinstance(self.definition(node).run, Control)


def _choose(model: Model, runners: Callable[[Node], Definition | None], node: Node) -> Definition:
    custom = find_custom(node.op, node.domain)
    if custom and not model.format.nodes_are_instructions:
        return _with_declared_floats(custom, node)
    return runners(node) or chain(node, [])


def _with_declared_floats(custom: Definition, node: Node) -> Definition:
    """Casts a custom op's float results to the declared types: NumPy slips into float64 easily."""

    def declared(result: Tensor | None, name: str) -> Tensor | None:
        dtype = node.graph.types.get(name, ValueType()).dtype
        if result is None or dtype is None or not {dtype, result.dtype} <= dtypes.FLOATS:
            return result
        return result.astype(dtype)

    def run(*operands: Tensor | None, **attrs: Any) -> Operands:
        return [declared(*pair) for pair in zip(call(custom, node, operands), node.outputs)]

    return Definition(run, "custom")
