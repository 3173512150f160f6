"""Finding out why an engine gets the model wrong, and cutting out a reproducer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...debugger.lookup.names import unquoted
from ...engine.errors import GraphdbgError
from ...engine.runtimes import engine_names
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..language.words import words
from ..render.bisection import show_bisection, show_reproducer
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.bisection import Bisected
    from ...debugger.results.reproducer import Reproducer

_BISECT = Usage(
    Parameter(
        "[--engine NAME|FILE.py]",
        f"{', '.join(engine_names())}, or a file that defines run(model_path, inputs). "
        "The default is the one that the model's format is for.",
        like="FILE",
        also=engine_names(),
    ),
    Parameter("[--engine-option KEY=VALUE]...", "One of the engine's settings.", name="settings"),
    Parameter("[--runner FILE.py]", "The same as --engine."),
    Parameter("[--provider NAME]", "The same as --engine-option provider=NAME."),
    Parameter("[--out DIR]", "Write a reproducer and a report there."),
    Parameter("[--timeout SECONDS]", "The time limit of one trial.", like="R"),
    Parameter("[--rtol R]", "The relative tolerance; the default allows for rounding."),
    Parameter("[--atol A]", "The absolute tolerance.", like="R"),
)
_REPRO = Usage(Parameter("DIR", missing="a folder to write to"), "[FROM [TO]]")


@also_subcommand(
    "find why an engine gets it wrong",
    "Run MODEL as users do. If it fails or is wrong, find the setting and the nodes to blame.\n\n"
    "Exits 1 unless the engine agrees with graphdbg.",
    rank=35,
)
# It is not recorded: it changes nothing, and a replay must not run a stranger's engine.
@command("bisect", "Diagnose", show_bisection, _BISECT, recorded=False)
def bisect(
    shell: Shell,
    engine: str | None = None,
    runner: str | None = None,
    settings: Sequence[str] = (),
    out: str | None = None,
    **options: Any,
) -> Bisected:
    """Find why an engine, such as onnxruntime, LiteRT or llama.cpp, gets the model wrong.

    The whole model runs as users run it. If it fails or differs, bisect tries the engine's own
    switches: precision, optimisation level and optimisers. It prints the fewest that cure it, as a
    line to copy, and finds the nodes to blame. For torch.compile it finds the stage, the ops and
    your line. --out writes a reproducer. Ctrl-C gives what is known so far. Edits do not apply.
    """
    if engine and runner:
        raise GraphdbgError("--runner is the same as --engine; give only one")
    pairs = [unquoted(text).partition("=") for text in settings]
    if not all(key and equals for key, equals, _ in pairs):
        raise GraphdbgError("--engine-option takes KEY=VALUE, as in graph_optimization_level=basic")
    named, capture = unquoted(engine or runner or "") or None, shell.capture
    is_captured = capture and (named is None or named.lower() == capture.engine)
    captured = capture.engine_options if capture and is_captured else {}
    return shell.session.bisect(
        engine=named,
        engine_options=captured | {key: value for key, _, value in pairs},
        out=None if out is None else shell.path_to_write(out),
        **options,
    )


@command("repro", "Diagnose", show_reproducer, _REPRO, example="repro bug")
def repro(shell: Shell, folder: str, ends: str = "") -> Reproducer:
    """Write the current node, or a range of nodes, as a reproducer.

    DIR gets the nodes as a model, the real inputs, our outputs, and a run.py that runs them on the
    format's own engine. It is run once, to say whether the failure, the NaN or Inf, or a
    disagreement shows there. FROM and TO are locations in one graph; quote one that has spaces.
    """
    if len(locations := words(ends)) > 2:
        raise GraphdbgError("give a folder and at most two locations; quote one that has spaces")
    return shell.session.repro(shell.path_to_write(folder), *map(unquoted, locations))
