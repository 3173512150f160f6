"""Runs a GGUF file in llama.cpp, and shows each node of its graph. Use it only in a child process:
llama.cpp aborts on what it does not expect.
"""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, Self, TypeAlias

import numpy as np

from ... import dtypes
from ...errors import LoadError, OpError
from ...values import Array
from .abi import installed_build

CELL_STEP = 256  # llama.cpp rounds the length of its cache up to a multiple of this.
DTYPES = {"F32": dtypes.FLOAT32, "F16": dtypes.FLOAT16, "BF16": dtypes.BFLOAT16}
DTYPES |= {"F64": dtypes.FLOAT64, "I8": np.dtype(np.int8), "I16": np.dtype(np.int16)}
DTYPES |= {"I32": dtypes.INT32, "I64": dtypes.INT64}

_ERROR_LEVEL = 4
_UNNAMED = re.compile(r"((node|leaf)_\d+)?")
_errors: list[str] = []


def cells_for(tokens: int) -> int:
    return -(-tokens // CELL_STEP) * CELL_STEP


@cache
def started() -> Any:
    """The module `llama_cpp`, with its log kept for `last_error`."""
    llama = installed_build().llama
    llama.llama_log_set(_note, None)
    llama.llama_backend_init()
    return llama


@ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
def _note(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


def last_error() -> str:
    """The first that llama.cpp has logged since this was last asked; later ones only echo it."""
    first = re.sub(r"^(\w+: |error loading model: )+", "", _errors[0]) if _errors else ""
    _errors.clear()
    return first or "it gives no reason"


@cache
def type_of(code: int) -> tuple[str, int, int]:
    """A ggml type's name, such as Q4_K, and the elements and the bytes in one of its blocks."""
    function = installed_build().function
    return (
        function("ggml_type_name", c_char_p, c_int)(code).decode().upper(),
        function("ggml_blck_size", c_int64, c_int)(code),
        function("ggml_type_size", c_size_t, c_int)(code),
    )


@cache
def _op_namer() -> Callable[[int], bytes]:
    return installed_build().function("ggml_op_desc", c_char_p, c_void_p)


class GraphTensor:
    """A node or a leaf of the graph that llama.cpp is running. It is valid until the next run.

    Its axes are in NumPy's order, and there are always four.
    """

    def __init__(self, address: int, graph: "_Graph") -> None:
        self.struct = struct = installed_build().tensor.from_address(address)
        self.op: str = _op_namer()(address).decode() if struct.op else ""  # Empty for a leaf.
        self.type, self._block, self._block_bytes = type_of(struct.type)
        self.shape: tuple[int, ...] = tuple(struct.ne[::-1])
        # A cast names itself as its destination.
        self.sources = [graph[at] if at and at != address else None for at in struct.src]
        self.root = graph[struct.view_src] if struct.view_src else self  # Whose memory it is in.
        self.given_name: str = struct.name.decode(errors="replace")
        self.stem: str = self.given_name.partition(" (")[0]
        if _UNNAMED.fullmatch(self.stem):
            nodes_first = sorted(filter(None, self.sources), key=lambda source: not source.op)
            self.stem = nodes_first[0].stem if nodes_first else "input"
        is_named = self.stem == self.given_name or not self.op
        self.name = self.stem if is_named else f"{self.stem}_{self.op.lower()}"

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        innermost, *others = self.struct.nb
        elements = [step * self._block // self._block_bytes for step in others]
        return *elements[::-1], innermost // self._block_bytes

    @property
    def offset(self) -> int:
        """From the start of its root, in elements."""
        return self.struct.view_offs * self._block // self._block_bytes

    def array(self) -> Array | None:
        """Its memory, which can be written to. None if its type is quantised."""
        if (dtype := DTYPES.get(self.type)) is None:
            return None
        if 0 in self.shape or not self.struct.data:
            return np.zeros(self.shape, dtype)
        strides = self.struct.nb[::-1]
        size = sum((n - 1) * step for n, step in zip(self.shape, strides)) + dtype.itemsize
        memory = (ctypes.c_char * size).from_address(self.struct.data)
        return np.ndarray(self.shape, dtype, memory, 0, strides)


Watcher: TypeAlias = Callable[[str, GraphTensor], None]


class _Graph(dict[int, GraphTensor]):
    """The tensors by address. llama.cpp repeats names, so later ones get `_2`, `_3` and so on."""

    def __init__(self) -> None:
        super().__init__()
        self._uses: dict[str, int] = {}

    def __missing__(self, address: int) -> GraphTensor:
        tensor = self[address] = GraphTensor(address, self)
        stem = tensor.name
        while tensor.name in self._uses:
            self._uses[stem] += 1
            tensor.name = f"{stem}_{self._uses[stem]}"
        self._uses[tensor.name] = 1
        return tensor


class _Resource(ExitStack):
    """Something of llama.cpp's, which is freed at the end of a `with`, or by `close`."""

    def __enter__(self) -> Self:
        return self


class Llama(_Resource):
    """A loaded model, on the processor. Keywords are fields of `llama_model_params`."""

    def __init__(
        self, path: Path, overrides: Mapping[str, Any] | None = None, **parameters: Any
    ) -> None:
        """`overrides` are values that replace those of some of the file's keys."""
        super().__init__()
        self.api = api = started()
        no_devices = (c_void_p * 1)()
        usual = {"devices": ctypes.addressof(no_devices), "use_extra_bufts": False}
        usual["kv_overrides"] = _overriding(api, overrides or {})
        params = _with(api.llama_model_default_params(), usual | parameters)
        self.model = api.llama_model_load_from_file(os.fsencode(path), params)
        if not self.model:
            raise LoadError(_explained(last_error(), api.__version__))
        self.callback(api.llama_model_free, self.model)
        self.vocabulary = api.llama_model_get_vocab(self.model)
        self.vocabulary_size: int = api.llama_vocab_n_tokens(self.vocabulary)

    @cached_property
    def has_cache(self) -> bool:
        """An encoder, such as BERT, has none."""
        with Context(self, 1, False, {}) as context:
            return bool(context.memory)

    @property
    def is_encoder(self) -> bool:
        """It gives embeddings in place of logits."""
        return not (self.has_cache or self.api.llama_model_is_diffusion(self.model))

    def context(self, tokens: int, **parameters: Any) -> "Context":
        """With room for so many tokens. Keywords are fields of `llama_context_params`."""
        return self.enter_context(Context(self, tokens, self.is_encoder, parameters))


def _overriding(api: Any, overrides: Mapping[str, Any]) -> Any:
    entries = (api.llama_model_kv_override * (len(overrides) + 1))()  # An empty key ends them.
    for entry, (key, value) in zip(entries, overrides.items()):
        entry.key, entry.tag = key.encode(), (int, float, bool, str).index(type(value))
        field = ("val_i64", "val_f64", "val_bool", "val_str")[entry.tag]
        setattr(entry.value, field, value.encode() if isinstance(value, str) else value)
    return entries


def _with(params: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        getattr(params, name)  # ctypes would take any name.
        setattr(params, name, value)
    return params


def _explained(error: str, version: str) -> str:
    if unknown := re.search(r"unknown (model architecture|pre-tokenizer type): '(.*)'", error):
        return (
            f"the llama.cpp in llama-cpp-python {version} does not know the {unknown[1]} "
            f"{unknown[2]}; a later one may: pip install --upgrade llama-cpp-python"
        )
    return f"llama.cpp cannot load it: {error}"


class Context(_Resource):
    """One text, whose cache lasts from each `decode` to the next."""

    def __init__(
        self, llama: Llama, tokens: int, gives_embeddings: bool, parameters: dict[str, Any]
    ) -> None:
        super().__init__()
        self._llama, self._gives_embeddings, api = llama, gives_embeddings, llama.api
        self._on_node = api.ggml_backend_sched_eval_callback(self._meet)
        self._watcher: Watcher | None = None
        self._is_dry, self._graph = False, _Graph()
        self._failure: BaseException | None = None
        self._switched_off: list[Any] = []
        self.node_seconds = self._node_started = 0.0  # Of the node that the watcher is shown.
        self.position = 0  # That of the next token.
        usual: dict[str, Any] = dict.fromkeys(("n_ctx", "n_batch", "n_ubatch"), cells_for(tokens))
        usual |= {"n_threads": 1, "n_threads_batch": 1, "flash_attn_type": 0, "swa_full": True}
        usual |= {"embeddings": gives_embeddings, "op_offload": False, "cb_eval": self._on_node}
        params = _with(api.llama_context_default_params(), usual | parameters)
        self.context = api.llama_init_from_model(llama.model, params)
        if not self.context:
            raise LoadError(f"llama.cpp cannot run it: {last_error()}")
        self.callback(api.llama_free, self.context)
        self.memory = api.llama_get_memory(self.context)

    def decode(self, ids: Sequence[int], watcher: Watcher | None = None) -> Array:
        """The logits of every token, or an encoder's embeddings.

        The watcher is called after each node, with the name that it has in our graph.
        """
        self._run(ids, watcher, is_dry=False)
        api, model, rows = self._llama.api, self._llama.model, len(ids)
        if not self._gives_embeddings:
            data, width = api.llama_get_logits(self.context), self._llama.vocabulary_size
        elif (pooling := api.llama_pooling_type(self.context)) == api.LLAMA_POOLING_TYPE_NONE:
            data, width = api.llama_get_embeddings(self.context), api.llama_model_n_embd_out(model)
        else:
            ranks = pooling == api.LLAMA_POOLING_TYPE_RANK
            width = (api.llama_model_n_cls_out if ranks else api.llama_model_n_embd_out)(model)
            data, rows = api.llama_get_embeddings_seq(self.context, 0), 1
        return np.ctypeslib.as_array(data, (rows, width)).copy()

    def restart(self) -> None:
        """Forgets the text so far."""
        self._llama.api.llama_memory_clear(self.memory, True)
        self.position = 0

    def dry_run(
        self, ids: Sequence[int], watcher: Watcher | None = None, sequence: int = 0
    ) -> None:
        """Builds the graph and fills its inputs, but computes nothing. The cache moves on."""
        self._run(ids, watcher, is_dry=True, sequence=sequence)
        while self._switched_off:  # llama.cpp may use this graph again.
            self._switched_off.pop().flags |= installed_build().compute_flag

    def _run(
        self, ids: Sequence[int], watcher: Watcher | None, *, is_dry: bool, sequence: int = 0
    ) -> None:
        api, count = self._llama.api, len(ids)
        self._watcher, self._is_dry, self._graph, self._failure = watcher, is_dry, _Graph(), None
        batch = api.llama_batch_init(count, 0, 1)
        batch.n_tokens = count
        for at, token in enumerate(ids):
            batch.token[at], batch.pos[at] = int(token), self.position + at
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
            batch.logits[at] = not is_dry or watcher is not None or self._gives_embeddings
        status = (api.llama_decode if self.memory else api.llama_encode)(self.context, batch)
        api.llama_batch_free(batch)
        if self._failure is not None:
            raise self._failure
        if status:
            raise OpError(f"llama.cpp refuses these tokens: {last_error()}")
        self.position += count if self.memory else 0

    def _meet(self, address: int, is_asking: bool, _: object) -> bool:
        """llama.cpp asks whether it should stop after a node, and if so calls again then."""
        if self._failure is not None or not (self._watcher or self._is_dry):
            return not is_asking
        self.node_seconds = perf_counter() - self._node_started
        build = installed_build()
        struct = build.tensor.from_address(address)
        if is_asking and not struct.flags & build.compute_flag:
            return False
        if self._is_dry:
            struct.flags &= ~build.compute_flag
            self._switched_off.append(struct)
        try:
            if self._watcher and (self._is_dry or not is_asking):
                node = self._graph[address]
                self._watcher(node.name, node)
        except BaseException as error:  # It cannot pass through C.
            self._failure = error
        self._node_started = perf_counter()
        return not self._is_dry
