"""What the worker processes do. Each imports only the library that it measures."""

import io
import os
import statistics
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import models
import numpy as np
from measuring import Cost, peak_memory, timed

_RUNS_PER_TURN = 3
# graphdbg heeds this variable. One thread's CPU time means something on a busy machine too.
_IS_ON_ONE_THREAD = os.environ.get("OMP_NUM_THREADS") == "1"
_LOOP = """
<ir_version: 10, opset_import: ["" : 21]>
counting (int64 count, float[256] x) => (float[256] y) {
    y = Loop (count, "", x) <body = turn (int64 i, bool go, float[256] old)
        => (bool more, float[256] new) {
        more = Identity (go)
        new = Neg (old)
    }>
}
"""


def _session(model: Path, inputs: Any = (), **options: Any) -> Any:
    from graphdbg.debugger import Session

    return Session(model, inputs, **options)


def _finish(session: Any) -> None:
    stop = session.continue_()
    if stop.reason != "finished":
        raise RuntimeError(f"the run stopped early: {stop.reason} {stop.message}")


@cache
def _graphdbg_run(name: str, fuse: bool) -> Callable[[], None]:
    session = _session(models.path(name), models.inputs(name), fuse=fuse)
    session.catch("nan")

    def run() -> None:
        session.restart()  # Drops every checkpoint, so all is computed again.
        _finish(session)

    return run


@cache
def _onnxruntime_run(name: str) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if _IS_ON_ONE_THREAD else 0
    session, inputs = onnxruntime.InferenceSession(models.path(name), options), models.inputs(name)
    return lambda: session.run(None, inputs)


def _warm(run: Callable[[], Any]) -> Cost:
    run()  # Wakes the threads, and takes the caches back from the other contender.
    clock = time.process_time if _IS_ON_ONE_THREAD else time.perf_counter
    return Cost(
        statistics.median(timed(run, clock=clock) for _ in range(_RUNS_PER_TURN)), peak_memory()
    )


def warm_graphdbg(name: str, fuse: bool) -> Cost:
    return _warm(_graphdbg_run(name, fuse))


def warm_onnxruntime(name: str) -> Cost:
    return _warm(_onnxruntime_run(name))


def kernels() -> str:
    instructions = _session(Path("mlp")).info_setup().runtime.compiled
    return (
        f"compiled ({instructions})" if instructions else "NumPy's; the compiled ones are not built"
    )


def write_chain(file: Path, length: int) -> None:
    """Add and Tanh by turns on 16 numbers, so that nearly all the time is the debugger's own."""
    import onnx
    from onnx import helper

    nodes = [
        helper.make_node("Tanh", [f"t{at}"], [f"t{at + 1}"], f"n{at}")
        if at % 2
        else helper.make_node("Add", [f"t{at}", "t0"], [f"t{at + 1}"], f"n{at}")
        for at in range(length)
    ]
    first, last = (
        helper.make_tensor_value_info(f"t{at}", onnx.TensorProto.FLOAT, [16]) for at in (0, length)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), file)


def run_chain(file: Path, length: int, breakpoints: int) -> Cost:
    """Loads and runs to the end, stopping at every breakpoint. Imports are not timed."""

    def load_and_run() -> None:
        session = _session(file)
        for number in range(breakpoints):
            session.break_(f"n{number * length // breakpoints}")
        for _ in range(breakpoints):
            session.continue_()
        _finish(session)

    _finish(_session(Path("mlp")))
    return Cost(timed(load_and_run), peak_memory())


def command_times(model: Path, inputs: Path) -> dict[str, float]:
    """Commands as typed, with their output, at `logits`: the largest tensor that GPT-2 computes."""
    import graphdbg.cli.commands  # noqa: F401
    from graphdbg.cli.config import Config
    from graphdbg.cli.output.streams import TextOutput
    from graphdbg.cli.shell.launch import Launch
    from graphdbg.cli.shell.shell import Shell

    shell = Shell(Launch(), TextOutput(Config()))
    shell.open(Launch(str(model), (str(inputs),)))

    def execute(command: str) -> None:
        with redirect_stdout(io.StringIO()):
            if error := shell.execute(command).error:
                raise error

    execute("goto logits")
    times = {each: timed(execute, each) for each in ("step", "print logits", "reverse-step")}
    further = [timed(execute, "reverse-step") for _ in range(100)]
    return times | {
        "the median of 100 more reverse-steps": statistics.median(further),
        "the slowest of those": max(further),
    }


def run_loop(folder: Path, iterations: int) -> Cost:
    file = folder / "loop.onnxtxt"
    file.write_text(_LOOP)
    session = _session(file, {"count": np.array(iterations)})
    return Cost(timed(_finish, session), peak_memory())
