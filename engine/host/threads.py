"""How many threads compute, and what they compute with. Both belong to the whole process."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import kernel_set
from ..compiled import INSTRUCTIONS
from ..errors import GraphdbgError
from .limits import usable_cores

MAX_THREADS = 4096
_CHOOSERS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_chosen_count: int | None = None


@dataclass(frozen=True, slots=True)
class Runtime:
    numpy: str
    simd: str  # The highest level that NumPy has loops for and this processor supports.
    blas: str | None
    blas_version: str | None
    blas_kernel: str | None  # The processor family whose kernels the BLAS picked.
    threads: int
    compiled: str | None = None  # The vector instructions of our own kernels, if those run.


def set_threads(count: int) -> None:
    from threadpoolctl import threadpool_limits

    global _chosen_count
    if not 1 <= count <= MAX_THREADS:
        raise GraphdbgError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    threadpool_limits(count)
    _chosen_count = count


def thread_count() -> int:
    """What `set_threads` chose, or else the BLAS's own count, which follows OMP_NUM_THREADS."""
    global _chosen_count
    if _chosen_count is None:
        _chosen_count = int(_loaded_blas().get("num_threads") or usable_cores())
        # The BLAS counts the machine's cores, of which a container may be allowed a few.
        if _chosen_count > (cores := usable_cores()) and not any(map(os.getenv, _CHOOSERS)):
            set_threads(cores)
    return _chosen_count


def describe_runtime() -> Runtime:
    config: Any = np.show_config("dicts")
    simd = config.get("SIMD Extensions", {})
    levels = ["none", *simd.get("baseline", ()), *simd.get("found", ())]
    built_with, loaded = config["Build Dependencies"]["blas"], _loaded_blas()
    return Runtime(
        numpy=np.__version__,
        simd=levels[-1],
        blas=loaded.get("internal_api", built_with.get("name")),
        blas_version=loaded.get("version", built_with.get("version")),
        blas_kernel=loaded.get("architecture"),
        threads=thread_count(),
        compiled=INSTRUCTIONS if kernel_set.is_compiled else None,
    )


def _loaded_blas() -> dict[str, Any]:
    """Empty for a BLAS that threadpoolctl does not know, such as Apple's Accelerate."""
    from threadpoolctl import threadpool_info

    return next((library for library in threadpool_info() if library["user_api"] == "blas"), {})
