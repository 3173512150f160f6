"""Has llama.cpp build its graph for a few numbers of tokens, in the child process.

Nothing is computed. The graphs differ only in their sizes, and so tell how each size follows from
the number of tokens and the length of the cache.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import LoadError
from ...values import Array
from .contents import Contents, read_contents
from .llama import CELLS, Context, GraphTensor, Llama

MASK = "mask"  # In the name of every attention mask.
# The tokens before the first probe, and those of each. There are always some before, as llama.cpp
# clears a recurrent state in a first batch, and ours starts at zero anyway.
_DECODER_PROBES = ((3, (5, 7)), (CELLS - 1, (11, 67)))
_ENCODER_PROBES = (5, 7, 11)


class Setup(NamedTuple):
    """What llama.cpp is to run."""

    path: Path
    overrides: Mapping[str, Any]  # Numbers in place of those of some of the file's keys.
    cache: str  # The type of its keys and values: F16 or F32.

    def context(self, llama: Llama, tokens: int, **parameters: Any) -> Context:
        code = getattr(llama.api, f"GGML_TYPE_{self.cache}")
        return llama.context(tokens, type_k=code, type_v=code, **parameters)


class Seen(NamedTuple):
    """A copy of what a `GraphTensor` says."""

    op: str
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    root: str
    sources: tuple[str, ...]
    parameters: bytes
    value: Array | None  # Of a leaf that llama.cpp fills in before each run.


class Probe(NamedTuple):
    ids: tuple[int, ...]
    past: int  # The tokens that were in the cache.
    tensors: dict[str, Seen]  # Each after its sources.


class Window(NamedTuple):
    size: int
    is_chunked: bool = False  # It does not slide, but starts anew every `size` tokens.


class Recording(NamedTuple):
    contents: Contents
    probes: list[Probe]
    has_cache: bool
    window: int  # 0 if no layer has one.
    windows: dict[str, Window]  # For the masks of a cache that have it.
    vocabulary_size: int
    end_tokens: tuple[int, ...]


def is_cache(name: str) -> bool:
    return name.startswith("cache_")


def record(setup: Setup) -> Recording:
    contents = read_contents(setup.path)
    contents.metadata.update(setup.overrides)
    with Llama(setup.path, setup.overrides) as llama:
        api, model, size = llama.api, llama.model, llama.vocabulary_size
        if api.llama_model_has_encoder(model) and api.llama_model_has_decoder(model):
            raise LoadError("it has both an encoder and a decoder, and graphdbg records only one")
        window, probes = api.llama_model_n_swa(model), []
        if llama.has_cache:
            for past, counts in _DECODER_PROBES:
                with setup.context(llama, past + sum(counts)) as context:
                    context.dry_run([0] * past)
                    probes += [_probe(context, count, size, contents) for count in counts]
        else:
            counts = (*_ENCODER_PROBES, max(67, window // 2 + 3))  # The last shows any window.
            with llama.context(counts[-1]) as context:
                probes += [_probe(context, count, size, contents) for count in counts]
        windows = _windows(llama, window) if window and llama.has_cache else {}
        ends = [token for token in range(size) if api.llama_vocab_is_eog(llama.vocabulary, token)]
        return Recording(contents, probes, llama.has_cache, window, windows, size, tuple(ends))


def _probe(context: Context, count: int, vocabulary_size: int, contents: Contents) -> Probe:
    probe = Probe(
        tuple((at * at + 1) % vocabulary_size for at in range(count)), context.position, {}
    )

    def note(name: str, tensor: GraphTensor) -> None:
        for source in (*tensor.sources, tensor.root):
            if source and source is not tensor and source.name not in probe.tensors:
                note(source.name, source)
        is_filled = not (tensor.op or name in contents.weights or is_cache(name))
        value = tensor.array() if is_filled else None
        probe.tensors[name] = Seen(
            tensor.op,
            tensor.type,
            tensor.shape,
            tensor.strides,
            tensor.offset,
            tensor.root.name,
            tuple(source.name if source else "" for source in tensor.sources),
            bytes(tensor.struct.op_params),
            None if value is None else value.copy(),
        )

    context.dry_run(probe.ids, note)
    return probe


def _windows(llama: Llama, size: int) -> dict[str, Window]:
    """Which masks have the window, as seen from a token that is just past it.

    llama.cpp takes no gap in a text's positions, so the first token comes from another text.
    """
    windows = {}

    def note(_: str, tensor: GraphTensor) -> None:
        for leaf in tensor.sources:
            if leaf and not leaf.op and MASK in leaf.name and (mask := leaf.array()) is not None:
                sees_first, _, sees_previous = mask.reshape(-1, mask.shape[-1])[0, :3] > -float(
                    "inf"
                )
                if not sees_first:
                    windows[leaf.name] = Window(size, is_chunked=not sees_previous)

    with llama.context(CELLS, n_seq_max=2, kv_unified=True) as context:
        context.dry_run([0], sequence=1)
        context.position = size - 2
        context.dry_run([0, 0])
        llama.api.llama_memory_seq_cp(context.memory, 1, 0, 0, 1)
        context.dry_run([0, 0, 0], note)
    return windows


def record_values(
    setup: Setup, names: Sequence[str], past: Sequence[int], ids: Sequence[int], threads: int
) -> dict[str, Array]:
    """What some tensors hold when llama.cpp really runs `ids`, after the tokens of `past`."""
    values, wanted = {}, set(names)

    def note(_: str, node: GraphTensor) -> None:
        for tensor in (node, *(leaf for leaf in node.sources if leaf and not leaf.op)):
            if tensor.name in wanted and (array := tensor.array()) is not None:
                values[tensor.name] = array.copy()
                wanted.remove(tensor.name)

    with Llama(setup.path, setup.overrides) as llama:
        room = len(past) + len(ids)
        context = setup.context(llama, room, n_threads=threads, n_threads_batch=threads)
        if past:
            context.decode(past)
        context.decode(ids, note)
    return values
