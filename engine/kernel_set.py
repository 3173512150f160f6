"""Which generations of kernels compute. Like the threads, this belongs to the whole process.

New kernels give other last bits. So each generation has a name, the code that it replaced stays,
and a replay turns on only the names that its recording states.
"""

from collections.abc import Iterable

from .errors import GraphdbgError

VENDOR_OPS = "vendor-ops"  # onnxruntime's own ops have our definitions, shapes and modules.

KNOWN = frozenset({VENDOR_OPS})

_in_use = KNOWN


def kernels_in_use() -> frozenset[str]:
    return _in_use


def use_kernels(names: Iterable[str]) -> None:
    """Call it before a model is opened, as each node keeps the runner that was chosen for it."""
    global _in_use
    if unknown := sorted(set(names) - KNOWN):
        raise GraphdbgError(f"this graphdbg lacks the kernels {', '.join(unknown)}; upgrade it")
    _in_use = frozenset(names)
