"""Runs a file on many samples with one session, and times it beside the original.

These functions are for onnxruntime's child process.
"""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from ....errors import OpError
from ....values import Value
from ..runners import runtime

Feeds: TypeAlias = Sequence[Mapping[str, Value]]

_FEWEST_TURNS, _MOST_TURNS = 3, 50
_ENOUGH_SECONDS = 0.2


def run_and_time(
    path: Path, provider: str, feeds: Feeds, original: Path | None, timed: tuple[Feeds, Feeds]
) -> tuple[list[dict[str, Value]], float | None]:
    """The outputs, and the time as a share of the original's. `timed` has inputs for the two."""
    session = _open(path, provider)
    outputs = [_run(session, inputs) for inputs in feeds]
    with suppress(OpError):  # If it is the original that fails, only the time is unknown.
        if original is not None:
            return outputs, _time_share((session, _open_original(original, provider)), timed)
    return outputs, None


def _time_share(sides: tuple[Any, Any], timed: tuple[Feeds, Feeds]) -> float:
    """In turns, by the least CPU time on one thread, so that a busy machine matters little."""
    counts_cpu = sides[0].get_providers() == [runtime.CPU] and sys.platform != "win32"
    clock = time.thread_time if counts_cpu else time.perf_counter
    least, start = [[float("inf")] * len(inputs) for inputs in timed], clock()
    for turn in range(_MOST_TURNS):
        if turn >= _FEWEST_TURNS and clock() - start > _ENOUGH_SECONDS:
            break
        for side, samples, seconds in zip(sides, timed, least):
            for at, inputs in enumerate(samples):
                before = clock()
                _run(side, inputs)
                seconds[at] = min(seconds[at], clock() - before)
    return sum(least[0]) / sum(least[1])


def _open(path: Path, provider: str) -> Any:
    options = runtime.import_onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, runtime.ONLY_FATAL
    session = runtime.open_session(str(path), options, provider)
    runtime.require_exchangeable(session)
    return session


_open_original = lru_cache(maxsize=1)(_open)


def forget_original() -> None:
    _open_original.cache_clear()


def _run(session: Any, inputs: Mapping[str, Value]) -> dict[str, Value]:
    taken = (*session.get_inputs(), *session.get_overridable_initializers())
    given = {port.name: inputs[port.name] for port in taken if port.name in inputs}
    names = (port.name for port in session.get_outputs())
    return dict(zip(names, runtime.run_session(session, given)))
