"""The table of LiteRT's ops, and what is put around each: scales, and the fused activation."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .... import dtypes
from ....errors import OpError
from ....ir.definition import Definition, OpFunction
from ....ir.graph import Node, ValueType
from ....ir.quantisation import Quantisation
from ....ir.traits import Traits
from ....ops.activations import relu
from ....ops.coding import dequantised, quantised
from ....ops.registry import ONNX_TRAITS
from ....primitives.elementwise import clamp, tanh
from ....tracing.tensor import Tensor

Run = TypeVar("Run", bound=OpFunction)
Types: TypeAlias = list[ValueType]
# Whether our definition holds for a node, given the types of its inputs.
Covers: TypeAlias = Callable[[Node, Types], bool]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "RELU": relu,
    "RELU6": lambda x: clamp(0, x, 6),
    "RELU_N1_TO_1": lambda x: clamp(-1, x, 1),
    "RELU_0_TO_1": lambda x: clamp(0, x, 1),
    "TANH": tanh,
}
# LiteRT's kernels fuse only those that clamp, and pass over the others.
_FUSED = ("RELU", "RELU6", "RELU_N1_TO_1")


class Coding(NamedTuple):
    """How a node's operands and its first result are quantised. A plain tensor has None."""

    inputs: tuple[Quantisation | None, ...]
    output: Quantisation | None


class Op(NamedTuple):
    run: OpFunction
    signature: inspect.Signature
    traits: Traits
    on_codes: bool
    covers: Covers | None

    def options(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """Those that the function names."""
        keywords = (p.name for p in self.signature.parameters.values() if p.kind == p.KEYWORD_ONLY)
        return {name: known[name] for name in keywords if name in known}


OPS: dict[str, Op] = {}


def op(
    *names: str, like: str = "", on_codes: bool = False, covers: Covers | None = None, **traits: Any
) -> Callable[[Run], Run]:
    """Registers an op function, with the traits of the ONNX op that it is `like` and any others.

    The function gets quantised operands as numbers, unless it works `on_codes` or has the keyword
    `coding`. Of the options it gets those that it names, and it may ask for `output_count`. Its
    result goes through the fused activation, and is then brought to the declared type.
    """

    def register(run: Run) -> Run:
        signature = inspect.signature(run)
        declared = (ONNX_TRAITS[like] if like else Traits())._replace(**traits)
        takes_codes = on_codes or "coding" in signature.parameters
        OPS.update(dict.fromkeys(names, Op(run, signature, declared, takes_codes, covers)))
        return run

    return register


def find_definition(node: Node, types: Mapping[str, ValueType]) -> Definition | None:
    """None if the node is left to LiteRT."""
    if (found := OPS.get(node.op)) is None:
        return None
    given, made = ([types.get(x, ValueType()) for x in xs] for xs in (node.inputs, node.outputs))
    try:
        found.signature.bind(*given, **found.options(node.attrs | _facts(given, made)))
    except TypeError:
        return None
    gives_raw_sums = found.traits.product and not all(map(_is_real, made))
    if gives_raw_sums or (found.covers and not found.covers(node, given)):
        return None
    run, declared = _function(found, given, made), tuple(y.dtype for y in made)
    definition = Definition(run, traits=found.traits, is_transparent=True, variant=declared)
    if any(x.quantisation for x in (*given, *made)):
        definition.variant = node
        definition.on_numbers = _function(found, *map(_as_plain, (given, made)))
        if found.traits.product and not made[0].quantisation:  # It quantises its input as it runs.
            definition.traits = found.traits._replace(fits_range=True)
    return definition


def _is_real(declared: ValueType) -> bool:
    return declared.quantisation is not None or declared.dtype in dtypes.FLOATS


def _as_plain(types: Types) -> Types:
    return [ValueType(dtypes.FLOAT32) if x.quantisation else x for x in types]


def _facts(given: Types, made: Types) -> dict[str, Any]:
    """What an op function may ask for beside its options."""
    coding = Coding(tuple(x.quantisation for x in given), made[0].quantisation if made else None)
    return {"coding": coding, "output_count": len(made)}


def _function(found: Op, given: Types, made: Types) -> OpFunction:
    facts = _facts(given, made)
    codings = [None if found.on_codes else x.quantisation for x in given]

    def run(*operands: Tensor | None, **attrs: Any) -> list[Tensor]:
        taken = [x if x is None else dequantised(x, how) for x, how in zip(operands, codings)]
        results = _results_of(found, taken, found.options(attrs | facts))
        activation = attrs.get("fused_activation_function")
        if activation in _FUSED:
            numbers = dequantised(results[0], made[0].quantisation).labelled("preactivation")
            activated = ACTIVATIONS[activation](numbers)
            results = [activated.labelled(activation.lower())]
        return list(map(_as_declared, results, made))

    return run


def _results_of(found: Op, operands: list[Tensor | None], options: dict[str, Any]) -> list[Tensor]:
    try:
        results = found.run(*operands, **options)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        # Such as a list of sizes that is too short, which no converter writes but an edit may.
        raise OpError(f"its operands do not suit it ({error})") from None
    return list(results) if isinstance(results, tuple | list) else [results]


def _as_declared(y: Tensor, declared: ValueType) -> Tensor:
    if declared.quantisation and y.dtype in dtypes.FLOATS:
        return quantised(y.labelled(y.label or "real"), declared.quantisation)
    return y if declared.dtype is None else y.astype(declared.dtype)
