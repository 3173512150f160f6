"""Which generations of kernels compute. Like the threads, this belongs to the whole process.

New kernels give other last bits. So each generation has a name, the code that it replaced stays,
and a replay turns on only the names that its recording states.
"""

from collections.abc import Iterable

from .compiled import INSTRUCTIONS
from .errors import GraphdbgError

VENDOR_OPS = "vendor-ops"  # onnxruntime's own ops have our definitions, shapes and modules.
COMPILED = "compiled"  # The kernels in C. They give the same bits on any processor that runs them.

KNOWN = frozenset({VENDOR_OPS, COMPILED})
AVAILABLE = KNOWN if INSTRUCTIONS else KNOWN - {COMPILED}

_in_use = AVAILABLE
is_compiled = COMPILED in _in_use


def kernels_in_use() -> frozenset[str]:
    return _in_use


def use_kernels(names: Iterable[str]) -> None:
    """Call it before a model is opened, as each node keeps the runner that was chosen for it.

    Without the compiled kernels, NumPy's stand in for them.
    """
    global _in_use, is_compiled
    if unknown := sorted(set(names) - KNOWN):
        raise GraphdbgError(f"this graphdbg lacks the kernels {', '.join(unknown)}; upgrade it")
    _in_use = AVAILABLE.intersection(names)
    is_compiled = COMPILED in _in_use
