"""What every form of the command shares: the usual options, and the start of a shell."""

import sys
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import click

from .config import Config, config_path
from .output.replies import Reply
from .output.streams import JsonOutput, TextOutput
from .render.facts import show_banner, show_notes
from .shell.launch import Launch
from .shell.shell import EXIT_BAD_INPUT, Shell, guarded

_MOST_WARNINGS = 10


class GdbOption(click.Option):
    """An option that also goes by gdb's spellings. The help shows only the first one."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        shown = copy(self)
        shown.opts = self.opts[:1]
        return click.Option.get_help_record(shown, ctx)


def _dims(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in texts]
    for text, (name, _, size) in zip(texts, pairs):
        if not name.strip() or not size.strip().isdecimal() or len(size) > 18:
            raise click.BadParameter(f"{text} is not NAME=N")
    return {name.strip(): int(size) for name, _, size in pairs}


def _loader(context: click.Context, option: click.Parameter, file: str | None) -> str | None:
    if file is not None and not file.lower().endswith(".py"):
        raise click.BadParameter(f"{file} is no .py file")
    return file


JSON_OPTION = click.Option(
    ["--json", "as_json"], is_flag=True, help="One JSON object for each command."
)
OPS_OPTION = click.Option(
    ["--ops"], multiple=True, metavar="FILE.py", help="Load custom ops; repeatable."
)
SESSION_OPTIONS: list[click.Parameter] = [
    click.Option(
        ["-i", "--input", "inputs"],
        multiple=True,
        metavar="FILE|NAME=FILE|NAME=LITERAL",
        help="Inputs: tensors, a picture, a sound, lines of text, or a folder of those; "
        "repeatable. Those not given are generated.",
    ),
    click.Option(
        ["--loader"],
        metavar="FILE.py",
        callback=_loader,
        help="A file whose load_data() yields the inputs.",
    ),
    click.Option(
        ["--processor"],
        metavar="NAME_OR_FOLDER",
        help="The transformers processor for pictures, sounds and text.",
    ),
    click.Option(
        ["--dim", "dims"],
        multiple=True,
        metavar="NAME=N",
        callback=_dims,
        help="The size of a symbolic dimension; repeatable.",
    ),
    click.Option(
        ["--seed"],
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="The seed of generated inputs and random ops.",
    ),
    click.Option(
        ["--generate"], type=int, metavar="N", help="Run in a loop, for N tokens or steps."
    ),
    click.Option(["--prompt"], metavar="TEXT", help="A text whose tokens are the input ids."),
    click.Option(
        ["--tokenizer"], metavar="FILE", help="A tokenizer.json; by default, one beside the model."
    ),
    click.Option(
        ["--carry"],
        multiple=True,
        metavar="OUT=IN",
        help="Feed an output to an input of the next step; repeatable.",
    ),
    click.Option(
        ["--backend"],
        type=click.Choice(["numpy", "onnxruntime"], case_sensitive=False),
        default="numpy",
        help="What runs each node: graphdbg's own code, or onnxruntime.",
    ),
    click.Option(["--provider"], metavar="NAME", help="The onnxruntime execution provider."),
    OPS_OPTION,
    click.Option(
        ["--history"],
        default=Launch().history,
        show_default=True,
        metavar="SIZE",
        help="The memory to use for going back.",
    ),
    click.Option(
        ["--fuse"], is_flag=True, help="Run neighbouring nodes together, which is faster."
    ),
    click.Option(["--backward"], is_flag=True, help="Also run a PyTorch model's backward pass."),
    click.Option(["--loss"], metavar="NAME", help="The output that the backward pass starts from."),
    click.Option(["--threads"], type=click.IntRange(1, 4096), metavar="N", help="Threads to use."),
    click.Option(["--record"], metavar="FILE", help="Record the session."),
    JSON_OPTION,
    GdbOption(
        ["-q", "--quiet", "-quiet", "--silent", "-silent", "quiet"],
        is_flag=True,
        help="Show no banner.",
    ),
    GdbOption(
        ["-nx", "--nx", "-n", "-nh", "--nh", "skips_config"],
        is_flag=True,
        help="Do not read config.toml.",
    ),
]


def with_options(*options: click.Parameter) -> Callable[[click.Command], click.Command]:
    """Decorates a click command, to add the shared options that it lacks after its own."""

    def add(parser: click.Command) -> click.Command:
        own = {flag for parameter in parser.params for flag in parameter.opts}
        parser.params += [option for option in options if own.isdisjoint(option.opts)]
        return parser

    return add


def choose_output(config: Config, *, as_json: bool) -> TextOutput:
    if as_json:
        return JsonOutput(config)
    if not sys.stdout.isatty():
        return TextOutput(config)
    from .output.terminal import TerminalOutput

    return TerminalOutput(config)


def configured_output(as_json: bool, skips_config: bool = False) -> TextOutput:
    """The output, with the user's settings. A fault in the config file is only a warning."""
    config, path = Config(), config_path()
    faults, error = guarded(lambda: config.read(path) if not skips_config and path.exists() else [])
    output = choose_output(config, as_json=as_json)
    for fault in [error] if error else faults[:_MOST_WARNINGS]:
        output.warn(str(fault))
    return output


def start_shell(
    as_json: bool,
    record: str | None,
    quiet: bool = False,
    skips_config: bool = False,
    has_banner: bool = True,
    loader: str | None = None,
    inputs: Sequence[str] = (),
    **given: Any,
) -> Shell:
    """Takes `model` and the values of SESSION_OPTIONS. Exits if the model does not load."""
    output = configured_output(as_json, skips_config)
    shell = Shell(Launch(), output)

    def start() -> None:
        shell.options = options = Launch(inputs=(*filter(None, [loader]), *inputs), **given)
        if options.model is not None:
            shell.open(options)
        if options.model is not None and has_banner:
            show = show_notes if quiet else show_banner
            output.write(show(shell.session.info_graph(), output.view))
        if record is not None and (error := shell.run(f'record "{record}"').error):
            raise error

    if error := guarded(start)[1]:
        output.reply(Reply(f"load {given.get('model')}", error=error))
        raise click.exceptions.Exit(EXIT_BAD_INPUT)
    return shell


def is_on_terminal(shell: Shell) -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and not isinstance(shell.output, JsonOutput)


def read_commands(shell: Shell) -> None:
    """Runs what is typed at the prompt, or piped in, until it ends."""
    if shell.has_quit or sys.stdin is None:
        return
    if is_on_terminal(shell):
        from .prompt.repl import run_prompt

        shell.echoes = False
        run_prompt(shell)
    else:
        with open(
            sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False
        ) as stream:
            shell.execute_piped(stream)
