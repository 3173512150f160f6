"""Whether the compiled kernels compute, or NumPy's, which give other last bits.

Like the threads, this belongs to the whole process.
"""

from .compiled import INSTRUCTIONS

is_compiled = bool(INSTRUCTIONS)


def use_compiled(is_wanted: bool) -> None:
    """Call it before a model is opened. Where they are not built, NumPy's kernels stay."""
    global is_compiled
    is_compiled = is_wanted and bool(INSTRUCTIONS)
