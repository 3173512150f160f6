"""Models, scripts, recordings and settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...debugger import Stop
from ...debugger.lookup.names import unquoted
from ...debugger.results.common import UNLISTED, VOLATILE
from ...debugger.results.facts import GraphInfo
from ...engine.errors import GraphdbgError
from ...engine.storage.outputs import Output, file_kind, starts_with
from ..config import SETTINGS, config_path, setting_name
from ..language.table import command, find_command, first_words
from ..language.usage import Parameter, Usage
from ..language.words import integer, split_word, words
from ..output.replies import CheckFailed
from ..render.facts import show_banner
from ..render.lines import Line, View, line, plain, table
from ..render.stops import show_stop
from ..render.styles import DIM, NAME
from ..render.tensors import one_line
from ..shell.shell import Shell

SCRIPT_HEADER = "# graphdbg script, version 1"
_SCRIPT = file_kind("a script from `history`", starts_with(SCRIPT_HEADER))

housekeeping = partial(command, group="Session", recorded=False)


@dataclass(frozen=True, slots=True)
class Loaded:
    graph: GraphInfo
    stop: Stop
    alert: list[Line] = field(metadata=UNLISTED)


@dataclass(frozen=True, slots=True)
class Done:
    message: str = field(metadata=VOLATILE)


@dataclass(frozen=True, slots=True)
class Settings:
    settings: dict[str, Any]
    file: str


def _show_loaded(loaded: Loaded, view: View) -> list[Line]:
    return show_banner(loaded.graph, view) + loaded.alert + show_stop(loaded.stop, view)


def _show_done(done: Done | None, view: View) -> list[Line]:
    return [line(done.message)] if done else []


_BAD_LOAD = "expected -i INPUT or --dim NAME=N, not {}; quote a path with spaces"
_LOAD = Usage(
    Parameter("MODEL", missing="a model's file or a sample's name"),
    Parameter("[-i INPUT]...", like="FILE", name="inputs"),
    Parameter("[--dim NAME=N]...", name="dims"),
    "[--loader FILE]",
    "[--processor NAME]",
    "[--backward]",
    "[--loss NAME]",
    "[--generate N]",
    "[--prompt TEXT]",
    "[--tokenizer FILE]",
    "[--carry OUT=IN]...",
    misuse=_BAD_LOAD,
)


@housekeeping("load", show=_show_loaded, recorded=True, usage=_LOAD, example="load mlp")
def load(
    shell: Shell,
    model: str,
    inputs: Sequence[str] = (),
    dims: Sequence[str] = (),
    loader: str | None = None,
    processor: str | None = None,
    backward: bool = False,
    loss: str | None = None,
    generate: int | None = None,
    prompt: str | None = None,
    tokenizer: str | None = None,
    carry: Sequence[str] = (),
) -> Loaded:
    """Open another model or a sample, in place of this one.

    The seed, backend and custom ops stay. The other options, breakpoints and edits start afresh.
    """
    model, *extra = map(unquoted, words(model))
    if extra:
        raise GraphdbgError(_BAD_LOAD.format(extra[0]))
    pairs = [unquoted(text).rpartition("=") for text in dims]
    sizes = {name: integer(size) for name, _, size in pairs}
    found = tuple(_as_found(shell, unquoted(given)) for given in filter(None, [loader, *inputs]))
    path = str(shell.path_to_read(model))
    afresh = {
        "processor": processor and unquoted(processor),
        "backward": backward,
        "loss": loss and unquoted(loss),
        "generate": generate,
        "prompt": prompt and unquoted(prompt),
        "tokenizer": tokenizer and str(shell.path_to_read(tokenizer)),
        "carry": tuple(map(unquoted, carry)),
    }
    shell.open(replace(shell.options, model=path, inputs=found, dims=sizes, **afresh))
    alert = shell.alert()
    return Loaded(shell.session.info_graph(), shell.session.stop, alert)


def _as_found(shell: Shell, given: str) -> str:
    """Points `FILE` or `NAME=FILE` into the sandbox, if this replay has written that file."""
    name, equals, file = given.rpartition("=")
    found = shell.path_to_read(file) if shell.sandbox and file else None
    return f"{name}{equals}{found}" if found and found.is_file() else given


@housekeeping("source", show=_show_done, usage="FILE", example="source checks.gdb")
def source(shell: Shell, file: str) -> None:
    """Run the commands in a file, one on each line.

    Blank lines and lines that start with # are skipped. A bad command ends the script.
    """
    shell.execute_script(shell.path_to_read(file))


@housekeeping(
    "assert", show=_show_done, recorded=True, usage="EXPR", example="assert not isnan($out).any()"
)
def assert_(shell: Shell, expression: str) -> Done:
    """Check that every element of a value is true.

    If not, later commands still run, and graphdbg exits with 1.
    """
    if shell.session.check(expression):
        return Done(f"ok: {expression}")
    sides = [
        f"\n  {side.name}: {plain(one_line(side, View(precision=7)))}"
        for side in shell.session.sides(expression)
    ]
    raise CheckFailed(f"assertion failed: {expression}{''.join(sides)}")


@housekeeping("record", show=_show_done, usage="FILE|stop", example="record session.jsonl")
def record(shell: Shell, file: str) -> Done:
    """Record the session, for `graphdbg replay`.

    Each command is written as it ends, with a digest of its result. The commands so far come
    first, so that a replay reaches the same state; their results are not checked.
    """
    from ..recording.files import RecordingWriter

    if file.lower() == "stop":
        was_recording, shell.recorder = shell.recorder, None
        return Done("the recording has ended" if was_recording else "nothing is being recorded")
    if shell.loaded and shell.options.model is None:
        raise GraphdbgError("a replay cannot open a model in memory; `load model.py:build` first")
    path = shell.path_to_write(file)
    shell.recorder = RecordingWriter(shell, path)
    return Done(f"recording to {path}")


def _show_history(commands: list[str] | Done, view: View) -> list[Line]:
    if isinstance(commands, Done):
        return _show_done(commands, view)
    return table([[(str(n), DIM), text] for n, text in enumerate(commands, 1)], View(), right=[0])


@housekeeping(
    "history", show=_show_history, key="history", usage="[FILE]", example="history steps.gdb"
)
def history(shell: Shell, file: str = "") -> list[str] | Done:
    """List the commands that have worked, or write them as a script."""
    commands = [typed for typed, _ in shell.journal]
    if not file:
        return commands
    path = shell.path_to_write(file)
    Output(path, _SCRIPT).write_text("\n".join([SCRIPT_HEADER, *commands, ""]))
    return Done(f"wrote {len(commands)} commands to {path}")


def _show_aliases(aliases: dict[str, str], view: View) -> list[Line]:
    rows = [[(name, NAME), "=", expansion] for name, expansion in aliases.items()]
    return table(rows, View()) or [line(("no aliases", DIM))]


@housekeeping(
    "alias",
    show=_show_aliases,
    key="aliases",
    usage="[NAME = COMMAND]",
    example="alias po = print $out",
)
def alias(shell: Shell, text: str = "") -> dict[str, str]:
    """Name a command, or list the aliases.

    What follows an alias is added to its command. `alias NAME =` removes it, and `config save`
    keeps the aliases for later sessions.
    """
    name, expansion = split_word(
        text.replace("=", " = ", 1) if "=" in split_word(text)[0] else text
    )
    if expansion == "=":
        shell.config.remove_alias(name)
    elif expansion:
        expansion = expansion.removeprefix("=").strip()
        find_command(expansion)
        # One in the config file may hide a command, as it may be the older of the two.
        if name.lower() in first_words().keys() - shell.config.aliases.keys():
            raise GraphdbgError(f"{name} is a command already")
        shell.config.set_alias(name, expansion)
    return dict(shell.config.aliases)


def _show_settings(config: Settings, view: View) -> list[Line]:
    rows = [
        [
            (name, NAME),
            {True: "on", False: "off"}[value] if isinstance(value, bool) else str(value),
            (SETTINGS[name]["about"], DIM),
        ]
        for name, value in config.settings.items()
    ]
    return [*table(rows, view), line((f"`config save` writes {config.file}", DIM))]


@housekeeping(
    "config",
    show=_show_settings,
    usage=Parameter("[NAME [VALUE] | save]", also=SETTINGS),
    example="config precision 6",
)
def config(shell: Shell, text: str = "") -> Settings:
    """Show or change the settings, or save them with the aliases."""
    name, value = split_word(text.replace("=", " ", 1))
    if name.lower() == "save":
        shell.config.save(config_path())
    elif value:
        shell.config.set_value(name, value)
    names = [setting_name(name)] if name.lower() not in ("", "save") else SETTINGS
    return Settings({key: getattr(shell.config, key) for key in names}, str(config_path()))


@housekeeping("quit", show=_show_done, aliases=("q", "exit"))
def quit_(shell: Shell) -> None:
    """Leave graphdbg. Ctrl-D does the same."""
    shell.has_quit = True
