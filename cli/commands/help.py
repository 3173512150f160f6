"""`help`: for commands, topics and ops."""

from ...debugger.lookup.expressions.functions import ATTRIBUTES, FUNCTIONS
from ...engine.errors import GraphdbgError
from ..language.table import COMMANDS, GROUPS, Command, command, find_command
from ..render.help import Help, show_help
from ..shell.shell import Shell
from .op_pages import ggml_page, litert_page, op_page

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
    "codes(x) scale(x)": "how a quantised tensor of a .tflite file is stored",
    "%3": "the result of an instruction",
    "$probs": "the probabilities inside an attention node",
    "$iter": "the innermost loop's iteration, from 0",
    "max(x, axis=1)  x.max()": "each function is also a method",
}


def _overview() -> Help:
    entries = []
    for group in GROUPS:
        entries.append((group, ""))
        entries += [(name, row.summary) for name, row in COMMANDS.items() if row.group == group]
    text = (
        "`help COMMAND` has an example. See also `help locations`, `help expressions`, `help OP`."
    )
    return Help("Commands (a unique prefix is enough)", text, tuple(entries))


def _of_command(found: Command) -> Help:
    aliases = f"  (also {', '.join(found.aliases)})" if found.aliases else ""
    return Help(found.synopsis + aliases, found.help, example=found.example)


def _of_op(name: str, shell: Shell) -> Help | None:
    kind = shell.loaded and shell.loaded.info_graph().format
    if kind == "gguf" and (page := ggml_page(name)):
        return page
    if kind == "litert" and (page := litert_page(name)):
        return page
    in_program = kind == "program"
    uses = shell.loaded.info_ops() if shell.loaded and not in_program else ()
    domain = next((use.domain for use in uses if use.op == name), None)
    return op_page(name, in_program=in_program, domain=domain)


@command(
    "help",
    "Session",
    show_help,
    key="help",
    usage="[COMMAND|OP|locations|expressions]",
    aliases=("h", "?"),
    recorded=False,
    example="help break",
)
def help_(shell: Shell, topic: str = "") -> Help:
    """List the commands, or explain one, an op or a topic."""
    if not topic:
        return _overview()
    if topic.lower() == "locations":
        return Help("Locations", entries=tuple(LOCATIONS.items()))
    if topic.lower() == "expressions":
        attributes = ", ".join(f".{name}" for name in sorted(ATTRIBUTES))
        lists = f"Attributes: {attributes}\n\nFunctions: {', '.join(sorted(FUNCTIONS))}"
        return Help("Expressions", lists, tuple(EXPRESSIONS.items()))
    if topic not in COMMANDS and (page := _of_op(topic, shell)):
        return page
    try:
        return _of_command(find_command(topic)[0])
    except GraphdbgError:
        if page := _of_op(topic.lower(), shell) or _of_op(topic.capitalize(), shell):
            return page
        raise
