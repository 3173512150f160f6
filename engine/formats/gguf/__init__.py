"""GGUF files. One holds no graph, so llama.cpp builds it, in a child process, and we record that.

The child runs `abi`, `llama`, `contents` and `probing`. Here, `steps`, `sizes`, `leaves` and
`building` make a graph of what it saw.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import LoadError
from ...execution.runners import RECORDED
from ...host.child import Child, ChildEnded
from ...ir.conversion import Conversion
from ...ir.graph import Format, Graph, Model
from ...storage.outputs import starts_with
from .contents import Weight
from .probing import Setup, record
from .tokenizer import FileTokenizer

if TYPE_CHECKING:
    from .building import Blueprint

_LONG_FACTORS = "rope_factors_long.weight"


class Parsed(NamedTuple):
    """A model's `parsed`."""

    metadata: dict[str, Any]  # The file's keys, but for long lists such as the vocabulary.
    weights: dict[str, Weight]
    blueprint: "Blueprint"


class GgufFormat(Format):
    name, noun, engine = "gguf", "a GGUF model", "llama.cpp"
    may_reorder = True

    def load(
        self, path: Path, overrides: Mapping[str, Any] | None = None, cache: str = "F16"
    ) -> Model:
        """The last two are as in `Setup`."""
        if not starts_with(b"GGUF")(path):
            raise LoadError("it is not a GGUF file: it does not begin with `GGUF`")
        for package, module in ("llama-cpp-python", "llama_cpp"), ("gguf", "gguf"):
            if not find_spec(module):
                raise LoadError(f"a GGUF model needs {package}: pip install 'graphdbg[llama]'")
        child, setup = Child(), Setup(path.absolute(), overrides or {}, cache.upper())
        child.start()
        from .building import Blueprint  # The child has no use for the ops.
        from .recorded import RecordedValues

        try:
            recording = child.call(record, setup)
        except ChildEnded as end:
            raise LoadError(f"llama.cpp {end}{last_words(child)}") from None
        blueprint = Blueprint(recording, RecordedValues(setup, child))
        metadata, weights, files = recording.contents
        graph = blueprint.graph(hands_on_cache=False)
        return Model(
            graph,
            self,
            (path, *files[1:]),
            description=str(metadata.get("general.name", "")),
            parsed=Parsed(metadata, weights, blueprint),
            notes=list(_notes(graph)),
            tokenizer=FileTokenizer(setup.path, child, recording),
        )

    def conversion(self, model: Model) -> Conversion:
        from .conversion import GgufConversion

        return GgufConversion(model, self.load)

    def cutter(self, model: Model) -> Any:
        from .cutting import GgufCutter

        return GgufCutter(model)

    def with_cache(self, model: Model) -> Model:
        blueprint = model.parsed.blueprint
        if not blueprint.caches:
            return model
        return replace(model, graph=blueprint.graph(hands_on_cache=True))


def _notes(graph: Graph) -> Iterator[str]:
    from .ops.registry import OPS

    kept = {n.op for n in graph.nodes if n.definition and n.definition.runs_on == RECORDED}
    if lacking := [
        *sorted(kept - OPS.keys()),
        *(f"a form of {x}" for x in sorted(kept & OPS.keys())),
    ]:
        yield f"graphdbg lacks {', '.join(lacking)}: those nodes keep llama.cpp's values"
    if any(None in (kind.shape or ()) for kind in graph.types.values()):
        yield (
            "some sizes in this architecture follow no rule that graphdbg knows, so a node may "
            "fail here and yet run on llama.cpp; `compare MODEL llama.cpp` tells"
        )
    if _LONG_FACTORS in graph.constants and _LONG_FACTORS not in graph.consumers:
        yield (
            f"this is llama.cpp's graph for a short context; with one beyond the model's original "
            f"length, ROPE takes {_LONG_FACTORS} in place of the short ones"
        )


def last_words(child: Child) -> str:
    """ggml says which of its checks failed before it aborts."""
    said = (line for line in child.log().splitlines() if ".c:" in line or ".cpp:" in line)
    return next((f": {line.rpartition('/')[2][:300]}" for line in said), "")


FORMAT = GgufFormat()
