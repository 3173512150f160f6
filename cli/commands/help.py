"""`help`: for commands, topics and ops."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...debugger.lookup.expressions.functions import ATTRIBUTES, FUNCTIONS
from ...engine.errors import GraphdbgError
from ...engine.execution.custom import custom_function
from ...engine.formats.program.parameters import keywords
from ...engine.tracing.tensor import PRIMITIVES, Primitive
from ..render.lines import DIM, NAME, STRONG, Line, View, line, wrapped
from ..shell.table import COMMANDS, GROUPS, Command, command, find_command

if TYPE_CHECKING:
    from ..shell.shell import Shell

_PAGE_WIDTH = 100

LOCATIONS = {
    "fc1": "a node's name, or a unique end of it",
    "@17": "a node's index",
    "Softmax": "every node of an op type",
    "*layer.3*": "a glob over node names",
    "Softmax in h.3.attn": "an op type inside a module",
    "modeling_gpt2.py:67": "a source line, where the exporter left stack traces",
    "main:3": "an instruction of a program's function",
    "logits": "the producer of a tensor",
    "h.3.attn": "the first node of a module or a function",
}
EXPRESSIONS = {
    "x[0, :4] * 2 > 1": "indexing, arithmetic and comparisons, as in NumPy",
    "`/enc/Add_output_0`": "backticks, for a name that is no identifier; a unique end is enough",
    "$in0 $in1 $out $out1": "the current node's inputs and outputs",
    "%3": "the result of an instruction",
    "$iter": "the innermost loop's iteration, from 0",
    "max(x, axis=1)  x.max()": "each function is also a method",
}


@dataclass(frozen=True, slots=True)
class Help:
    title: str
    text: str = ""
    entries: tuple[tuple[str, str], ...] = ()  # A term with no meaning is a heading.
    example: str = ""


def show_help(page: Help, view: View) -> list[Line]:
    lines = [line((page.title, STRONG))]
    widest = max((len(term) for term, meaning in page.entries if meaning), default=0)
    for term, meaning in page.entries:
        entry = line("  ", (term.ljust(widest), NAME), "  ", meaning)
        lines += wrapped(entry, view.width, widest + 4) if meaning else [line((term, STRONG))]
    for block in filter(None, page.text.split("\n\n")):
        lines += wrapped(
            line("  ", " ".join(block.split())), min(view.width or _PAGE_WIDTH, _PAGE_WIDTH)
        )
    return lines + ([line("  ", ("example: ", DIM), (page.example, NAME))] if page.example else [])


def _overview() -> Help:
    entries = []
    for group in GROUPS:
        entries.append((group, ""))
        entries += [(each.name, each.summary) for each in COMMANDS.values() if each.group == group]
    text = (
        "`help COMMAND` has an example. See also `help locations`, `help expressions`, `help OP`."
    )
    return Help("Commands (a unique prefix is enough)", text, tuple(entries))


def _of_command(found: Command) -> Help:
    aliases = f"  (also {', '.join(found.aliases)})" if found.aliases else ""
    return Help(found.synopsis + aliases, found.help, example=found.example)


def _of_primitive(found: Primitive) -> Help:
    parameters = [
        name if each.default is each.empty else f"[{name}]"
        for name, each in keywords(found).items()
        if name != "**"
    ]
    facts = {
        "kind": found.kind,
        "operands": "any number" if found.arity is None else str(found.arity),
        "parameters": ", ".join(parameters),
    }
    return Help(f"{found.name}: {found.summary}", entries=_known(facts))


def _of_op(name: str, shell: Shell) -> Help | None:
    """A graph's `gather` is not a program's, so the open model decides."""
    from ...engine.formats.native import NATIVE_OPS

    twins = {twin: op for op in NATIVE_OPS.values() for twin in op.onnx_twins}
    op = NATIVE_OPS.get(name)
    if name in PRIMITIVES and (op is None or _is_program(shell)):
        return _of_primitive(PRIMITIVES[name])
    if op:
        facts = {
            "inputs": f"{op.inputs}: {', '.join(op.operands)}",
            "outputs": str(op.outputs),
            "attributes": ", ".join(op.attributes),
            "traits": ", ".join(op.traits),
        }
        return Help(f"{op.name}: {op.summary}", entries=_known(facts))
    if function := custom_function(name):
        return Help(f"{name}{inspect.signature(function)}: a custom op", function.__doc__ or "")

    from onnx import defs

    if not name.isidentifier() or not defs.has(name):
        return None
    schema = defs.get_schema(name)
    facts = {
        "inputs": ", ".join(each.name for each in schema.inputs),
        "outputs": ", ".join(each.name for each in schema.outputs),
        "attributes": ", ".join(sorted(schema.attributes)),
        "traits": ", ".join(twins[name].traits) if name in twins else "",
    }
    # The first paragraph, with the formula that it leads up to.
    text = re.split(r"(?<!:)\n\n", (schema.doc or "").strip())[0]
    return Help(
        f"{name}: an ONNX op, last changed in opset {schema.since_version}", text, _known(facts)
    )


def _is_program(shell: Shell) -> bool:
    return shell.loaded is not None and shell.loaded.info_graph().format == "program"


def _known(facts: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, text) for name, text in facts.items() if text)


@command(
    "help",
    "Session",
    show_help,
    key="help",
    usage="[COMMAND|OP|locations|expressions]",
    aliases=("h", "?"),
    completes="command",
    words=("locations", "expressions"),
    recorded=False,
    example="help break",
)
def help_(shell: Shell, text: str) -> Help:
    """List the commands, or explain one, an op or a topic."""
    if not text:
        return _overview()
    if text.lower() == "locations":
        return Help("Locations", entries=tuple(LOCATIONS.items()))
    if text.lower() == "expressions":
        attributes = ", ".join(f".{name}" for name in sorted(ATTRIBUTES))
        lists = f"Attributes: {attributes}\n\nFunctions: {', '.join(sorted(FUNCTIONS))}"
        return Help("Expressions", lists, tuple(EXPRESSIONS.items()))
    if text not in COMMANDS and (page := _of_op(text, shell)):
        return page
    try:
        return _of_command(find_command(text)[0])
    except GraphdbgError:
        if page := _of_op(text.lower(), shell) or _of_op(text.capitalize(), shell):
            return page
        raise
