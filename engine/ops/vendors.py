"""The table of onnxruntime's own ops that we define. The definitions are in `vendor_*.py`.

A definition need not cover every form of its op. A node with an input or an attribute that the
function has no parameter for is left to onnxruntime, and so is one that `covers` turns down.
onnxruntime broadcasts far less than the definitions would, so no form that it refuses may pass.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..ir.definition import Definition, OpFunction
from ..ir.traits import Traits
from ..values import Array
from .registry import ONNX_TRAITS

MICROSOFT = "com.microsoft"

Run = TypeVar("Run", bound=OpFunction)


class VendorOp(NamedTuple):
    definition: Definition
    outputs: int  # The most that it gives.
    idle: Mapping[str, Any]  # Attributes that it ignores, each with the value that means "off".
    covers: Callable[..., Any] | None  # Gets the arrays and the attributes, all by name.


VENDOR_OPS: dict[tuple[str, str], VendorOp] = {}  # By domain and name.

# onnxruntime runs the ops of `ai.onnx.ml`, but `why` can explain these.
ONNX_TRAITS["ZipMap"] = Traits(makes_maps=True)
ONNX_TRAITS["Scaler"] = Traits(scales_features=True)
for _name in ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"):
    ONNX_TRAITS[_name] = Traits(has_trees=True)


def has_shape(x: Array | None, *shapes: Sequence[int]) -> bool:
    """For `covers`: whether an input is left out, or has one of these shapes."""
    return x is None or x.shape in shapes


def vendor_op(
    name: str,
    *,
    domain: str = MICROSOFT,
    outputs: int = 1,
    idle: Mapping[str, Any] | None = None,
    covers: Callable[..., Any] | None = None,
    by_types: bool = False,
    **traits: Any,
) -> Callable[[Run], Run]:
    """Registers a definition. `by_types` says that `covers` looks at no array's values.

    The other keywords are traits, which a standard namesake shares.
    """
    if traits:
        assert name not in ONNX_TRAITS, f"the traits of {name} are already declared"
        ONNX_TRAITS[name] = Traits(**traits)

    def register(run: Run) -> Run:
        definition = Definition(run, is_transparent=by_types or not covers)
        VENDOR_OPS[domain, name] = VendorOp(definition, outputs, idle or {}, covers)
        return run

    return register
