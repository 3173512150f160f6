"""What the docs let programs rely on, as sets of facts: flags, commands, JSON keys, signatures.

A release adds its facts to the fixture with `python -m support.surface`, run in `tests/`.
"""

import contextlib
import inspect
import json
import os
import re
import tempfile
from functools import cache, partial

from graphdbg import debugger, engine
from graphdbg.cli.language.table import COMMANDS, find_command
from graphdbg.debugger.target import Options
from graphdbg.engine import onnx_backend
from graphdbg.sample_graphs import samples
from support.command_line import batch, graphdbg
from support.paths import DOCS, FIXTURES

FIXTURE = FIXTURES / "released_surface.json"
SUBCOMMANDS = ("", "samples", "scan", "compare", "profile", "replay")
# Results that no command's example and no sample's script shows.
SESSIONS = {
    "mlp": ["watch probs", "display $in0", "stepi", "set $out[0] = 1", "diff $out", "edits", "c"],
    "baked_shape --dim tokens=3": ["scan", "shapes", "compare onnxruntime", "c", "why", "repro a"],
    "quantized_mlp": ["scan", "compare mlp --sort impact", "profile --runtime", "info plan"],
    "loop_break": ["step 4", "backtrace", "up", "down", "locals", "trace", "stats", "info ops"],
}
# The keys of these objects are names from the model.
_MAPPINGS = {"shapes", "dtypes", "upper_bounds", "attributes", "dims", "opsets", "kernels"}


def flags():
    found = set()
    for name in SUBCOMMANDS:
        options = graphdbg(*name.split(), "--help").out.partition("Options:")[2]
        for spellings in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", options, re.M):
            found |= {f"graphdbg {name} {flag}" for flag in spellings.split(", ")}
    for command in COMMANDS.values():
        in_usage = re.findall(r"(?<![\w-])--?[a-z][\w-]*", command.synopsis)
        found |= {f"{command.name} {flag}" for flag in in_usage}
    return found


def commands():
    return {
        f"{spelling} -> {command.name}"
        for command in COMMANDS.values()
        for spelling in (command.name, *command.aliases)
    }


def _key_paths(data, path):
    if isinstance(data, list):
        for item in data:
            yield from _key_paths(item, path)
    elif isinstance(data, dict):
        for key, item in data.items():
            yield f"{path} {key}"
            if key not in _MAPPINGS:
                yield from _key_paths(item, f"{path} {key}")


def _replies():
    for command in COMMANDS.values():
        yield from batch("mlp", "break Relu", "continue", command.example).replies
    for name, path in samples().items():
        yield from batch(name, options=["-x", path.with_suffix(".gdb")]).replies
    for arguments, commands in SESSIONS.items():
        name, *options = arguments.split()
        yield from batch(name, *commands, options=options).replies


def json_keys():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        replies = [reply for reply in _replies() if reply["ok"]]
    found = set(_key_paths(graphdbg("samples", "--json").replies, "samples:"))
    for reply in replies:
        found.update(_key_paths(reply, f"{find_command(reply['command'])[0].name}:"))
    return found


def _parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = position if parameter.kind <= parameter.VAR_POSITIONAL else "keyword"
        # Two facts: gaining a default breaks no caller, but losing or changing one does.
        yield f"{name} {place} {parameter.name}"
        if parameter.default is not parameter.empty:
            yield f"{name} {place} {parameter.name}={parameter.default!r}"


def python_names():
    found = set()
    for module in (debugger, engine, onnx_backend):
        for name in module.__all__:
            exported, path = getattr(module, name), f"{module.__name__}.{name}"
            is_only_received = name in ("GraphdbgError", "Stop")
            found.update([path] if is_only_received else _parameters(path, exported))
    session = debugger.Session("mlp")
    path = f"{debugger.__name__}.Session"
    found.update(fact for fact in _parameters(path, Options) if fact != path)
    for name in (name for name in dir(session) if not name.startswith("_")):
        member, path = getattr(session, name), f"Session.{name}"
        found.update(_parameters(path, member) if inspect.ismethod(member) else [path])
    return found


FACTS = {facts.__name__: facts for facts in (flags, commands, json_keys, python_names)}


@cache
def _words_in_docs():
    """All that the docs set as code. The architecture page is not for users."""
    pages = [page for page in DOCS.rglob("*.md") if page.name != "architecture.md"]
    texts = (page.read_text(encoding="utf-8") for page in pages)
    code = [span for text in texts for span in re.findall(r"(?s)```.*?```|`[^`]+`", text)]
    return set(re.findall(r"-*\w[\w-]*", " ".join(code)))


def is_documented(kind, fact):
    """Whether the docs show each name in it."""
    if kind == "python_names":
        path, *parameter = fact.partition("=")[0].split()
        names = [path.rpartition(".")[2], *parameter[1:]]
    else:
        names = fact.partition(" -> ")[0].replace(":", "").split()
    return _words_in_docs().issuperset(names)


def released():
    return json.loads(FIXTURE.read_text(encoding="utf-8")) if FIXTURE.exists() else {}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_CONFIG_HOME"]:
        shown = {kind: filter(partial(is_documented, kind), FACTS[kind]()) for kind in FACTS}
        facts = {kind: sorted({*released().get(kind, ()), *shown[kind]}) for kind in FACTS}
    FIXTURE.write_text(json.dumps(facts, indent=0) + "\n", encoding="utf-8")
