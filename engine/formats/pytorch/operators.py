"""Which ops a file may name, and what tools may assume about them."""

import math
import operator
from importlib import import_module
from typing import Any

import torch
from torch._ops import OpOverload

from ...errors import LoadError, OpError
from ...ir.traits import NO_TRAITS, Index, Traits

_TOUCH_FILES = frozenset({"aten.from_file", "aten.save", "aten._print", "debugprims.load_tensor"})
# An op of any other namespace may do anything, so a file cannot call it.
_NAMESPACES = frozenset({"aten", "prims", "quantized_decomposed"})


def _on_numbers(function: Any) -> Any:
    def checked(*numbers: Any) -> Any:
        if not all(isinstance(number, int | float) for number in numbers):
            raise OpError(f"{function.__name__} takes numbers")
        if function in (operator.pow, operator.lshift) and numbers[1] > 1024:
            raise OpError(f"the exponent {numbers[1]} is too large for a size")
        return function(*numbers)

    checked.__name__ = function.__name__.strip("_")
    return checked


def _python_functions(prefix: str, module: Any, names: str) -> dict[str, Any]:
    return {f"{prefix}.{name}": _on_numbers(getattr(module, name)) for name in names.split()}


_PYTHON = {
    **_python_functions(
        "_operator",
        operator,
        "add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge and_ or_ lshift rshift",
    ),
    **_python_functions("math", math, "trunc floor ceil"),
    **_python_functions("torch", torch, "sym_not sym_int sym_float sym_ite sym_max sym_min"),
    **_python_functions("torch", torch, "sym_sqrt _sym_sqrt"),
}


def find_function(target: str, *, is_trusted: bool) -> Any:
    """What a node's target names, or None. Raises LoadError for one that a file must not call."""
    if not target.startswith("torch.ops."):
        if target not in _PYTHON and not is_trusted:
            raise LoadError(
                f"it calls the Python function {target[:120]}, and a file may run no code"
            )
        return _PYTHON.get(target)
    namespace, name, overload = target.removeprefix("torch.ops.").split(".")
    if not is_trusted and f"{namespace}.{name}" in _TOUCH_FILES:
        raise LoadError(f"it calls {namespace}.{name}, which reads or writes files")
    if not is_trusted and namespace not in _NAMESPACES:
        return None
    if namespace == "quantized_decomposed":
        import_module("torch.ao.quantization.fx._decomposed")
    found = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
    if not isinstance(found, OpOverload):
        return None
    # The rest of `aten` is TorchScript's library, of which only the questions about sizes serve.
    is_kernel = torch._C._dispatch_has_kernel(found.name()) or name.startswith("sym_")
    return found if is_kernel or is_trusted else None


_TABLE = {
    "view reshape _unsafe_view flatten unflatten squeeze unsqueeze view_as reshape_as": Traits(
        moves="first", passes_all_on=True, view="if_in_order"
    ),
    "alias detach contiguous clone lift_fresh lift_fresh_copy expand expand_as repeat": Traits(
        moves="first", passes_all_on=True
    ),
    "t transpose permute movedim": Traits(moves="first", passes_all_on=True, view="strided"),
    "slice select narrow split split_with_sizes chunk unbind": Traits(
        moves="first", view="strided"
    ),
    "cat stack": Traits(moves="all", passes_all_on=True),
    "embedding index_select gather": Traits(moves="first", indices=(Index(1),)),
    "to _to_copy type_as": Traits(casts=True, passes_all_on=True),
    "sym_size sym_numel zeros_like ones_like empty_like full_like new_zeros new_ones new_full "
    "new_empty _assert_tensor_metadata": Traits(reads_only="shape"),
    "linear matmul mm bmm": Traits(product="matmul"),
    "conv1d conv2d conv3d": Traits(product="conv"),
    "conv_transpose1d conv_transpose2d conv_transpose3d": Traits(product="conv_transpose"),
    "layer_norm native_layer_norm group_norm native_group_norm instance_norm rms_norm": Traits(
        normalises=True
    ),
    "softmax _softmax _safe_softmax log_softmax _log_softmax logsumexp exp sigmoid "
    "scaled_dot_product_attention": Traits(takes_mask=True),
    "isnan isinf isfinite nan_to_num": Traits(tests_finite=True),
    "sum": Traits(sums=True),
    "round": Traits(rounds=True),
    "lstm gru rnn_tanh rnn_relu": Traits(recurrent=True),
    "add": Traits(guards="adding"),
    "clamp clamp_min maximum": Traits(guards="clamping"),
    "div": Traits(infinite_at_zero=1),
    "reciprocal": Traits(infinite_at_zero=0),
    "rsqrt": Traits(infinite_at_zero=0, takes_root=True),
    "sqrt pow": Traits(takes_root=True),
    "log log2 log10": Traits(infinite_at_zero=0, takes_logarithm=True),
}
_TRAITS = {name: traits for names, traits in _TABLE.items() for name in names.split()}


def traits_of(op: str) -> Traits:
    """An op in place has the traits of its plain form."""
    return _TRAITS.get(op.removesuffix("_"), NO_TRAITS)
