"""The run of the whole model, with which `compare onnxruntime` ends."""

from dataclasses import replace

from ....engine.runtimes.onnxruntime import OnnxRuntime
from ....engine.values import Value
from ...history.timeline import Timeline
from ...results.comparison import Compared
from ..parts.whole_run import run_whole


def with_whole_run(
    compared: Compared, timeline: Timeline, rtol: float | None, atol: float | None, mask: Value
) -> Compared:
    return replace(compared, whole_run=run_whole(OnnxRuntime(), timeline, rtol, atol, mask)[0])
