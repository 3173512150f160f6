"""Profiles, the fused plan, and what the kernels run on."""

from typing import Any

from ..language.table import command, second_words
from ..language.usage import Parameter, Usage
from ..render import performance as render
from ..render.performance import Overview, ShownPlan, ShownProfile
from ..shell.shell import Shell
from ..subcommands import also_subcommand

_ALL = Parameter("[--all]", name="in_full", prompt_only=True)
_PROFILE = Usage(
    Parameter("[--runs N]", "How many runs to time, after one to warm up."),
    "[--by op|node|module]",
    Parameter("[--trace FILE]", "Write Chrome trace JSON, for Perfetto."),
    Parameter("[--runtime]", "Time the format's own engine, such as onnxruntime."),
    _ALL,
)


@command("info", "Graph", render.show_overview, aliases=("i",))
def info(shell: Shell) -> Overview:
    """Show the model, the backend, and the SIMD level, BLAS and thread count in use."""
    session = shell.session
    return Overview(session.info_graph(), session.info_setup(), tuple(second_words("info")))


@command("info plan", "Graph", render.show_plan, _ALL)
def info_plan(shell: Shell, in_full: bool = False) -> ShownPlan:
    """Show the nodes that --fuse runs together, and the memory that a run needs.

    A slot is memory of one size that tensors can take turns in. --all lists every group, and
    every tensor with its lifetime.
    """
    return ShownPlan(**vars(shell.session.info_plan()), in_full=in_full)


@also_subcommand("time ops, nodes or modules", "Time MODEL by op, node or module.", rank=40)
@command("profile", "Time", render.show_profile, _PROFILE, example="profile --runs 3 --by node")
def profile(shell: Shell, trace: str = "", in_full: bool = False, **options: Any) -> ShownProfile:
    """Time several runs from the start, after one to warm up.

    The session stays where it is. --trace writes Chrome trace JSON, for Perfetto. --runtime times
    onnxruntime, LiteRT or llama.cpp in place of graphdbg, without the edits. --all shows
    every row on a terminal too.
    """
    result = shell.session.profile(trace=shell.path_to_write(trace) if trace else None, **options)
    return ShownProfile(**vars(result), in_full=in_full)
