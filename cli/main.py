"""The `graphdbg` command."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from ..engine.errors import GraphdbgError
from ..engine.storage.files import refuse_to_replace
from .output.streams import JsonOutput, TextOutput, choose_output
from .render.facts import show_banner
from .render.lines import DIM, NAME, WARNING, line, table
from .render.stops import show_stop
from .shell.config import Config, config_path
from .shell.launch import Options
from .shell.replies import Reply
from .shell.shell import EXIT_BAD_INPUT, EXIT_FINDING, Shell, guarded

Decorator = Callable[[Any], Any]


def _dims(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in texts]
    for text, (name, _, size) in zip(texts, pairs):
        if not name.strip() or not size.strip().isdecimal() or len(size) > 18:
            raise click.BadParameter(f"{text} is not NAME=N")
    return {name.strip(): int(size) for name, _, size in pairs}


_JSON = click.option("--json", "as_json", is_flag=True, help="One JSON object for each command.")
_OPS = click.option("--ops", multiple=True, metavar="FILE.py", help="Load custom ops; repeatable.")
_SESSION_OPTIONS: list[Decorator] = [
    click.option(
        *("-i", "--input", "inputs"),
        multiple=True,
        metavar="FILE|NAME=FILE|NAME=LITERAL",
        help="Inputs; repeatable. Those not given are generated.",
    ),
    click.option(
        *("--dim", "dims"),
        multiple=True,
        metavar="NAME=N",
        callback=_dims,
        help="The size of a symbolic dimension; repeatable.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="The seed of generated inputs and random ops.",
    ),
    click.option(
        "--backend",
        type=click.Choice(["numpy", "onnxruntime"], case_sensitive=False),
        default="numpy",
        help="Whose kernels run the nodes.",
    ),
    click.option("--provider", metavar="NAME", help="The onnxruntime execution provider."),
    _OPS,
    click.option(
        "--history",
        default=Options().history,
        show_default=True,
        metavar="SIZE",
        help="The memory kept for past values.",
    ),
    click.option("--fuse", is_flag=True, help="Run the fused plan."),
    click.option("--threads", type=click.IntRange(1, 4096), metavar="N", help="Threads to use."),
    click.option("--record", metavar="FILE", help="Record the session."),
    _JSON,
]


def _session_options(function: Any) -> Any:
    for option in reversed(_SESSION_OPTIONS):
        function = option(function)
    return function


def _output(as_json: bool) -> TextOutput:
    config = Config()
    _, error = guarded(lambda: config_path().exists() and config.read(config_path()))
    output = choose_output(config, as_json=as_json)
    if error:
        output.write([line((f"warning: {error}", WARNING))], sys.stderr)
    return output


def _start(as_json: bool, record: str | None, scripts: Sequence[str] = (), **given: Any) -> Shell:
    """Exits if the model does not load."""
    options, output = Options(**given), _output(as_json)
    shell = Shell(options, output)

    def start() -> None:
        if options.model is not None:
            shell.open(options)
            output.write(show_banner(shell.session.info_graph(), output.view))
        if record is not None:
            refuse_to_replace(Path(record), map(Path, scripts))
            if error := shell.run(f'record "{record}"').error:
                raise error

    if error := guarded(start)[1]:
        output.reply(Reply(f"load {options.model}", error=error))
        raise click.exceptions.Exit(EXIT_BAD_INPUT)
    return shell


class _InOrder(click.Command):
    """click keeps each option's values apart, but -ex and -x run in the order given."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        queues = {name: iter(values.get(name) or ()) for name in ("commands", "scripts")}
        ctx.meta["first"] = [
            (Path if each.name == "scripts" else str)(next(queues[each.name]))
            for each in order
            if each.name in queues
        ]
        return super().parse_args(ctx, args)


_EPILOG = """\b
Other forms, each with a --help of its own:
  graphdbg samples              list the bundled samples
  graphdbg scan MODEL           find where NaN and Inf are created
  graphdbg compare MODEL OTHER  find where two runs part
  graphdbg profile MODEL        time ops, nodes or modules
  graphdbg replay RECORDING     run a recording again and verify it

Exit codes: 0 all is well, 1 a finding, 2 bad usage or input."""


@click.command(cls=_InOrder, epilog=_EPILOG)
@click.argument("model", required=False)
@click.option(
    "-ex", "commands", multiple=True, metavar="COMMAND", help="Run this first; repeatable."
)
@click.option("-x", "scripts", multiple=True, metavar="SCRIPT", help="Run this first; repeatable.")
@click.option("--batch", is_flag=True, help="Exit after -ex and -x.")
@click.option("--echo", is_flag=True, help="Show each command that was not typed at the prompt.")
@_session_options
@click.version_option(package_name="graphdbg")
def debug(commands: object, batch: bool, echo: bool, **options: Any) -> int:
    """gdb and rr for tensor graphs.

    MODEL is an .onnx, .onnxtxt, .json or .gir file, or the name of a bundled sample.
    """
    shell = _start(**options)
    output, first = shell.output, click.get_current_context().meta["first"]
    has_prompt = not batch and sys.stdin is not None and sys.stdin.isatty()
    if has_prompt:
        output.write([line(("Type `help` for the commands. Tab completes.", DIM))])
        if shell.loaded and not first:
            output.write(show_stop(shell.session.stop, output.view))
    shell.echoes, is_bad = echo, False
    for each in first:
        if not (is_bad or shell.has_quit):
            is_bad = not shell.execute_first(each)
    if is_bad and not has_prompt:
        return EXIT_BAD_INPUT
    if not batch:
        _read_commands(shell)
    return shell.exit_code


def _read_commands(shell: Shell) -> None:
    if shell.has_quit or sys.stdin is None:
        return
    if sys.stdin.isatty() and sys.stdout.isatty() and not isinstance(shell.output, JsonOutput):
        from .prompt.repl import run_prompt

        shell.echoes = False
        run_prompt(shell)
    else:
        with open(
            sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False
        ) as lines:
            shell.execute_all(lines)


def _run_one(name: str, flags: dict[str, Any], argument: str = "", **options: Any) -> int:
    """Runs a command in batch mode. Its result's `has_finding` decides the exit code."""
    shell = _start(**options)
    given = [
        f"--{flag} {value}" if value is not True else f"--{flag}"
        for flag, value in flags.items()
        if value not in (None, False)
    ]
    reply = shell.execute(" ".join(filter(None, [name, argument, *given])))
    if reply.is_bad:
        return EXIT_BAD_INPUT
    return EXIT_FINDING if getattr(reply.result, "has_finding", False) else 0


@click.command()
@click.argument("model")
@_session_options
def scan(**options: Any) -> int:
    """Run MODEL and list where NaN and Inf are created. Exits 1 on a finding."""
    return _run_one("scan", {}, **options)


@click.command()
@click.argument("model")
@click.argument("other")
@click.option("--rtol", metavar="R", help="The relative tolerance; the default suits the dtype.")
@click.option("--atol", metavar="A", help="The absolute tolerance.")
@click.option("--sort", type=click.Choice(["total", "created", "impact"], case_sensitive=False))
@click.option("--mask", metavar="EXPR", help="Compare only where this is true.")
@_session_options
def compare(other: str, rtol: str, atol: str, sort: str, mask: str, **options: Any) -> int:
    """Compare MODEL with OTHER: a model, `onnxruntime`, or a file of expected tensors.

    Exits 1 if a tensor is past the tolerance.
    """
    flags = {"rtol": rtol, "atol": atol, "sort": sort, "mask": mask}
    return _run_one("compare", flags, _as_word(other), **options)


@click.command()
@click.argument("model")
@click.option("--runs", metavar="N", help="How many runs to time, after one to warm up.")
@click.option("--by", type=click.Choice(["op", "node", "module"], case_sensitive=False))
@click.option("--trace", metavar="FILE", help="Write Chrome trace JSON, for Perfetto.")
@click.option("--runtime", is_flag=True, help="Show onnxruntime's own whole-model profile.")
@_session_options
def profile(runs: str, by: str, trace: str | None, runtime: bool, **options: Any) -> int:
    """Time MODEL by op, node or module."""
    flags = {"runs": runs, "by": by, "trace": trace and _as_word(trace), "runtime": runtime}
    return _run_one("profile", flags, **options)


def _as_word(path: str) -> str:
    return (
        path if path.replace("/", "").replace(".", "").replace("_", "").isalnum() else f'"{path}"'
    )


@click.command()
@click.argument("recording", type=Path)
@click.option(
    "--rtol", type=click.FloatRange(0), default=0, help="Let numbers differ by this share."
)
@click.option("--interactive", is_flag=True, help="End at the prompt.")
@click.option(
    "--allow-write", is_flag=True, help="Let its commands write the files that they name."
)
@_OPS
@_JSON
def replay(recording: Path, interactive: bool, as_json: bool, **permissions: Any) -> int:
    """Run a recording again. Exits 1 at the first command whose result differs.

    It loads only the custom ops named here, and writes no file unless allowed.
    """
    from .recording.replay import replay_recording

    shell = Shell(Options(), _output(as_json))
    agrees, error = guarded(lambda: replay_recording(shell, recording, **permissions))
    if error:
        shell.output.reply(Reply(f"replay {recording}", error=error))
        return EXIT_BAD_INPUT
    if interactive:
        if shell.loaded:
            shell.output.write(show_stop(shell.session.stop, shell.output.view))
        _read_commands(shell)
    return 0 if agrees else EXIT_FINDING


@click.command()
@_JSON
def samples(as_json: bool) -> int:
    """List the bundled samples."""
    from ..engine.formats import load_model
    from ..sample_graphs import samples as bundled

    output = _output(as_json)
    rows = [
        {"name": name, "file": str(path), "description": load_model(path).description.strip()}
        for name, path in bundled().items()
    ]
    if isinstance(output, JsonOutput):
        output.emit({"command": "samples", "ok": True, "samples": rows})
    else:
        output.write(
            table([[(row["name"], NAME), row["description"]] for row in rows], output.view)
        )
    return 0


_SUBCOMMANDS = {each.name: each for each in (samples, scan, compare, profile, replay)}


def run(arguments: Sequence[str]) -> int:
    # --json may stand before a subcommand's name.
    word = next((each for each in arguments if each != "--json"), "")
    chosen, name, rest = debug, "graphdbg", list(arguments)
    if word in _SUBCOMMANDS:
        chosen, name = _SUBCOMMANDS[word], f"graphdbg {word}"
        rest.remove(word)
    try:
        with chosen.make_context(name, rest, help_option_names=["-h", "--help"]) as context:
            return chosen.invoke(context)
    except click.exceptions.Exit as end:
        return end.exit_code
    except click.ClickException as error:
        reply = Reply(name, error=GraphdbgError(f"{error.format_message()} (see {name} --help)"))
        choose_output(Config(), as_json="--json" in arguments).reply(reply)
        return EXIT_BAD_INPUT
