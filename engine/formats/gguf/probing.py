"""Has llama.cpp build its graph for a few numbers of tokens, in the child process.

Nothing is computed. The graphs differ only in their sizes, and so tell how each size follows from
the number of tokens and the length of the cache.
"""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import LoadError
from ...values import Array
from .contents import Contents, read_contents
from .llama import CELL_STEP, Context, GraphTensor, Llama

VIEWS = frozenset({"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"})  # They write nothing.
# The tokens before the first probe, and those of each. There are always some before, as llama.cpp
# clears a recurrent state in a first batch, and ours starts at zero anyway.
_DECODER_PROBES = ((3, (5, 7)), (CELL_STEP - 1, (11, 67)))
_ENCODER_PROBES = (5, 7, 11)


class Setup(NamedTuple):
    """What llama.cpp is to run."""

    path: Path
    overrides: Mapping[str, Any]  # Values in place of those of some of the file's keys.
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

    @property
    def is_mask(self) -> bool:
        return self.value is not None and bool((self.value == -np.inf).any())


class Probe(NamedTuple):
    ids: tuple[int, ...]
    past: int  # The tokens that were in the cache.
    tensors: dict[str, Seen]  # Each after its sources.
    caches: frozenset[str]  # The leaves that it writes to.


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
            counts = (*_ENCODER_PROBES, max(CELL_STEP, window) + 3)  # The last shows any window.
            with llama.context(counts[-1]) as context:
                probes += [_probe(context, count, size, contents) for count in counts]
        masks = [name for name, tensor in probes[0].tensors.items() if tensor.is_mask]
        windows = _windows(llama, window, masks) if window and llama.has_cache else {}
        ends = [token for token in range(size) if api.llama_vocab_is_eog(llama.vocabulary, token)]
        return Recording(contents, probes, llama.has_cache, window, windows, size, tuple(ends))


def _probe(context: Context, count: int, vocabulary_size: int, contents: Contents) -> Probe:
    ids, past = tuple((at * at + 1) % vocabulary_size for at in range(count)), context.position
    tensors = _dry_run(context, ids)
    written = {x.root for x in tensors.values() if x.root is not x and x.op not in VIEWS}
    caches = frozenset(x.name for x in written if not x.op)
    seen = {}
    for name, tensor in tensors.items():
        value = None if tensor.op or name in contents.weights or name in caches else tensor.array()
        seen[name] = Seen(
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
    return Probe(ids, past, seen, caches)


def _dry_run(context: Context, ids: Sequence[int], sequence: int = 0) -> dict[str, GraphTensor]:
    """The nodes and the leaves, each after its sources."""
    tensors: dict[str, GraphTensor] = {}

    def note(name: str, tensor: GraphTensor) -> None:
        for source in (*tensor.sources, tensor.root):
            if source and source is not tensor and source.name not in tensors:
                note(source.name, source)
        tensors[name] = tensor

    context.dry_run(ids, note, sequence)
    return tensors


def _windows(llama: Llama, size: int, masks: Sequence[str]) -> dict[str, Window]:
    """Which masks have the window, as seen from a token that is just past it.

    llama.cpp takes no gap in a text's positions, so the later tokens come from another text.
    """
    with llama.context(CELL_STEP, n_seq_max=2, kv_unified=True) as context:
        context.dry_run([0])
        context.position = size - 2
        context.dry_run([0, 0], sequence=1)
        llama.api.llama_memory_seq_cp(context.memory, 1, 0, -1, -1)
        tensors, windows = _dry_run(context, [0, 0, 0]), {}
        for name in masks:
            mask = tensors[name].array() if name in tensors else None
            if mask is not None and np.isinf(mask.flat[0]):
                windows[name] = Window(size, is_chunked=bool(np.isinf(mask.flat[2])))
    return windows


def record_values(
    setup: Setup, names: Set[str], past: Sequence[int], ids: Sequence[int], threads: int
) -> dict[str, Array]:
    """What some tensors hold when llama.cpp really runs `ids`, after the tokens of `past`."""
    values, room = {}, len(past) + len(ids)

    def note(name: str, tensor: GraphTensor) -> None:
        if name in names and (array := tensor.array()) is not None:
            values[name] = array.copy()

    with Llama(setup.path, setup.overrides) as llama:
        with setup.context(llama, room) as context:  # A real run may write over its inputs.
            if past:
                context.dry_run(past)
            for name, tensor in _dry_run(context, ids).items():
                if not tensor.op:
                    note(name, tensor)
        if len(values) < len(names):
            context = setup.context(llama, room, n_threads=threads, n_threads_batch=threads)
            if past:
                context.decode(past)
            context.decode(ids, note)
    return values
