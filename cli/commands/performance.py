"""Profiles, the fused plan, and what the kernels run on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.profile.table import ROWS_BY
from ...debugger.session.performance import DEFAULT_RUNS
from ..render import performance as render
from ..render.performance import Overview, ShownPlan, ShownProfile
from ..shell.arguments import integer, nothing, with_options
from ..shell.table import command, second_words

if TYPE_CHECKING:
    from ..shell.shell import Shell


@command("info", "Graph", render.show_overview, example="info")
def info(shell: Shell, text: str) -> Overview:
    """Show the model, the backend, and the SIMD level, BLAS and thread count in use."""
    session = shell.session
    return Overview(session.info_graph(), session.info_setup(), tuple(second_words("info")))


@command(
    "info plan", "Graph", render.show_plan, usage="[--all]", words=("--all",), example="info plan"
)
def info_plan(shell: Shell, text: str) -> ShownPlan:
    """Show the groups that --fuse runs at once, and the memory plan.

    A slot is memory of one size that tensors can take turns in. --all lists every group, and
    every tensor with its lifetime.
    """
    rest, options = with_options(text, switches=["all"])
    nothing(rest)
    return ShownPlan(**vars(shell.session.info_plan()), in_full="all" in options)


@command(
    "profile",
    "Time",
    render.show_profile,
    usage="[--runs N] [--by op|node|module] [--trace FILE] [--runtime] [--all]",
    words=("--runs", "--by", "--trace", "--runtime", "--all", *ROWS_BY),
    example="profile --runs 3 --by node",
)
def profile(shell: Shell, text: str) -> ShownProfile:
    """Time several runs from the start, after one to warm up.

    The session stays where it is. --trace writes Chrome trace JSON, for Perfetto. --runtime shows
    onnxruntime's own profile of the optimised model, which is what production sees. --all shows
    every row on a terminal too.
    """
    rest, options = with_options(text, ["runs", "by", "trace"], ["runtime", "all"])
    nothing(rest)
    result = shell.session.profile(
        integer(options.get("runs", ""), DEFAULT_RUNS),
        options.get("by", "op").lower(),
        shell.path_to_write(options["trace"]) if "trace" in options else None,
        runtime="runtime" in options,
    )
    return ShownProfile(**vars(result), in_full="all" in options)
