"""Profiles the model, and shows the fused plan and what the kernels run on."""

from ...engine.errors import GraphdbgError
from ...engine.fusion.memory_plan import plan_memory
from ...engine.fusion.plan import Group
from ...engine.host.threads import describe_runtime, thread_count
from ...engine.shapes import infer_shapes
from ..profile.chrome_trace import ChromeTrace
from ..profile.measuring import measure_runtime, measure_steps
from ..profile.table import ROWS_BY, tabulate
from ..results.facts import GroupInfo, PlanInfo, Setup
from ..results.timing import Profile
from .core import FilePath, SessionCore

DEFAULT_RUNS = 5
MAX_RUNS = 10_000


class Performance(SessionCore):
    def profile(
        self,
        runs: int = DEFAULT_RUNS,
        by: str = "op",
        trace: FilePath | None = None,
        *,
        runtime: bool = False,
    ) -> Profile:
        """Times runs from the start, after one to warm up, by `op`, `node` or `module`.

        `trace` is a file for Perfetto. With `runtime`, onnxruntime profiles the whole model itself.
        """
        if not 1 <= runs <= MAX_RUNS:
            raise GraphdbgError(f"the number of runs must be from 1 to {MAX_RUNS}, not {runs}")
        if by not in ROWS_BY:
            raise GraphdbgError(f"a profile is by op, node or module, not by {by[:80]}")
        state = self._state
        path = None if trace is None else self._writable(trace)
        events = ChromeTrace()
        measured = (measure_runtime if runtime else measure_steps)(state, runs, path and events)
        if path:
            events.write(path)
        is_fused = state.fuse and not runtime and bool(state.plan.groups)
        return Profile(
            *(by, runs, is_fused, runtime, measured.kernels, state.now.dispatcher.provider),
            thread_count(),
            *tabulate(measured.parts, by, runs),
            failure=measured.failure,
            trace=path and str(path),
            events_left_out=events.left_out,
        )

    def info_plan(self) -> PlanInfo:
        """The groups that `fuse` runs at once, and the memory that a run needs for these inputs."""
        state = self._state
        model, backend = state.model, state.now.dispatcher.backend
        shapes = infer_shapes(model, state.inputs.values, state.dims)
        fused, unfused = (
            plan_memory(model.graph, shapes, groups, has_views=backend == "numpy")
            for groups in (state.plan.group_of, {})
        )
        groups = tuple(map(_group_info, state.plan.groups))
        return PlanInfo(state.fuse, backend, groups, len(model.graphs) - 1, fused, unfused)

    def info_setup(self) -> Setup:
        """The backend, and the SIMD level, BLAS and thread count in use."""
        dispatcher = self._state.now.dispatcher
        return Setup(dispatcher.backend, dispatcher.provider, self._state.fuse, describe_runtime())


def _group_info(group: Group) -> GroupInfo:
    labels, indices = zip(*[(node.label, node.index) for node in group.nodes])
    return GroupInfo(group.number, labels, indices, group.ops)
