"""onnxruntime's own profile of a whole model, optimised as it is in production."""

import json
from bisect import bisect_right
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ....errors import GraphdbgError
from ....execution.flops import flops_by_shapes
from ....execution.kernel_calls import KernelCall, KernelCalls
from ....host.threads import thread_count
from ....ir.graph import Model
from ....values import Value
from . import runtime

# Each event is some hundreds of bytes of JSON, all read at once.
MAX_PROFILE_BYTES = 256 << 20
_KERNEL_SUFFIX = "_kernel_time"


def profile_whole_model(
    model: Model, inputs: Mapping[str, Value], provider: str, runs: int
) -> KernelCalls:
    file = runtime.binary_file(model)
    source = str(file.absolute()) if file else model.parsed.SerializeToString()
    with TemporaryDirectory(prefix="graphdbg-") as folder:
        job = source, dict(inputs), provider, thread_count(), runs, folder
        notes = runtime.call_in_child(_write_profile, *job)
        path = next(Path(folder).glob("*.json"))
        if path.stat().st_size > MAX_PROFILE_BYTES:
            limit = f"{MAX_PROFILE_BYTES >> 20} MB"
            raise GraphdbgError(f"onnxruntime's profile is larger than {limit}; use fewer --runs")
        events = json.loads(path.read_text("utf-8", "replace"), strict=False)
    return KernelCalls(_by_run(events), notes)


def _write_profile(
    source: str | bytes,
    feeds: dict[str, Value],
    provider: str,
    threads: int,
    runs: int,
    folder: str,
) -> tuple[str, ...]:
    onnxruntime = runtime.import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
    options.intra_op_num_threads = threads
    session = runtime.open_session(source, options, provider)
    for _ in range(runs):
        runtime.run_session(session, feeds)
    session.end_profiling()
    return runtime.fallbacks(session, provider)


def _by_run(events: list[dict[str, Any]]) -> list[list[KernelCall]]:
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    runs: list[list[KernelCall]] = [[] for _ in starts]
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL_SUFFIX):
            runs[bisect_right(starts, event["ts"]) - 1].append(_call(event))
    return runs


def _call(event: dict[str, Any]) -> KernelCall:
    facts, name = event["args"], event["name"].removesuffix(_KERNEL_SUFFIX)
    inputs, outputs = (
        [shape for typed in facts.get(key, ()) for shape in typed.values()]
        for key in ("input_type_shape", "output_type_shape")
    )
    op, written = facts["op_name"], int(facts.get("output_size", 0))
    times = event["ts"] / 1e6, event["dur"] / 1e6
    return KernelCall(name, op, *times, written, flops_by_shapes(op, inputs, outputs))
