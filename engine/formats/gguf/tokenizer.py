"""The tokenizer in a GGUF file, as llama.cpp applies it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...host.child import Child, ChildEnded
from .llama import Llama
from .probing import Recording


class FileTokenizer:
    def __init__(self, path: Path, child: Child, recording: Recording) -> None:
        self._path, self._child, keys = path, child, recording.contents.metadata
        self.vocabulary_size, self.end_tokens = recording.vocabulary_size, recording.end_tokens
        self.context_length: int = keys.get(f"{keys['general.architecture']}.context_length", 0)

    def is_ordinary(self, token: int) -> bool:
        """Whether it is a piece of text, and no mark such as `</s>`."""
        return 0 <= token < self.vocabulary_size and self._ask(_is_ordinary, token)

    def encode(self, text: str, *, with_special_tokens: bool = True) -> list[int]:
        return self._ask(_encode, text.encode(errors="replace"), with_special_tokens)

    def decode(self, ids: Sequence[int]) -> str:
        pieces = []
        for is_known, run in groupby(map(int, ids), range(self.vocabulary_size).__contains__):
            tokens = list(run)
            pieces.append(self._ask(_decode, tokens) if is_known else _numbered(tokens))
        return "".join(pieces)

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._child.call(function, self._path, *arguments)
        except ChildEnded as end:
            raise InputError(f"the tokenizer of {self._path.name} {end}") from None


def _numbered(ids: Sequence[int]) -> str:
    return "".join(map("<{}>".format, ids))


@lru_cache(maxsize=1)
def _vocabulary(path: Path) -> Llama:
    return Llama(path, vocab_only=True)


def _is_ordinary(path: Path, token: int) -> bool:
    llama = _vocabulary(path)
    api = llama.api
    if api.llama_vocab_type(llama.vocabulary) == api.LLAMA_VOCAB_TYPE_NONE:
        return False
    return api.llama_vocab_get_attr(llama.vocabulary, token) == api.LLAMA_TOKEN_ATTR_NORMAL


def _encode(path: Path, text: bytes, with_special_tokens: bool) -> list[int]:
    llama = _vocabulary(path)
    if llama.api.llama_vocab_type(llama.vocabulary) == llama.api.LLAMA_VOCAB_TYPE_NONE:
        raise InputError(f"{path.name} has no tokenizer; give --tokenizer FILE or -i input_ids=...")

    def tokenise(ids: Any) -> int:
        arguments = text, len(text), ids, len(ids), with_special_tokens, True
        return llama.api.llama_tokenize(llama.vocabulary, *arguments)

    ids = (ctypes.c_int32 * -tokenise((ctypes.c_int32 * 0)()))()  # With no room, it says how many.
    tokenise(ids)
    return list(ids)


def _decode(path: Path, ids: list[int]) -> str:
    llama = _vocabulary(path)
    if llama.api.llama_vocab_type(llama.vocabulary) == llama.api.LLAMA_VOCAB_TYPE_NONE:
        return _numbered(ids)

    def spell(token: int, room: Any) -> int:
        return llama.api.llama_token_to_piece(llama.vocabulary, token, room, len(room), 0, True)

    text = b""
    for token in ids:
        spell(token, piece := ctypes.create_string_buffer(-spell(token, (ctypes.c_char * 0)())))
        text += piece.raw
    return text.decode(errors="replace")
