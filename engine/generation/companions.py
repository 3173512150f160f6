"""The files that are published beside a language model: its tokenizer and its configs."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import GraphdbgError, InputError
from ..storage.files import read_text

# The first that has a setting decides.
_CONFIGS = ("generation_config.json", "genai_config.json", "config.json")
_END_TOKEN = re.compile(
    r"</s>|<eos>|<end_of_turn>|<\|(endoftext|end_of_text|im_end|eot_id|end)\|>"
    r"|<.end.of.sentence.>"
)
_START_TOKENS = ("<|startoftranscript|>", "<pad>")  # Whisper's and T5's.


class Companions:
    """Each file is read when it is first needed."""

    def __init__(self, model: Path | None, tokenizer: Path | None = None) -> None:
        folder = model and model.absolute().parent
        # The Hugging Face Hub keeps models in `onnx/`, and the rest one level up.
        folders = [folder, *[folder.parent] * (folder.name == "onnx")] if folder else []
        self._folders = folders
        if tokenizer is not None:
            tokenizer = tokenizer.expanduser()
            tokenizer = tokenizer / "tokenizer.json" if tokenizer.is_dir() else tokenizer
            if not tokenizer.is_file():
                raise InputError(f"{tokenizer}: no such file")
        self.tokenizer_file = tokenizer or self._beside("tokenizer.json")
        self.config_files = tuple(filter(None, map(self._beside, _CONFIGS)))

    def _beside(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).is_file()), None)

    # Text.

    @cached_property
    def _tokenizer(self) -> Any:
        if self.tokenizer_file is None:
            raise InputError(
                "text needs a tokenizer: give --tokenizer FILE, "
                "or put a tokenizer.json beside the model"
            )
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise GraphdbgError(
                "text needs the tokenizers library: pip install 'graphdbg[tokenizers]'"
            ) from None
        content = read_text(self.tokenizer_file)
        try:
            tokenizer = Tokenizer.from_str(content)
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{self.tokenizer_file} is not a tokenizer.json: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def vocabulary_size(self) -> int:
        """0 if there is no tokenizer that can be used."""
        try:
            return self._tokenizer.get_vocab_size()
        except GraphdbgError:
            return 0

    def encode(self, text: str, *, with_special_tokens: bool = True) -> list[int]:
        tokenizer = self._tokenizer
        try:
            return tokenizer.encode(text, add_special_tokens=with_special_tokens).ids
        except Exception as error:
            raise InputError(f"{self.tokenizer_file} cannot encode the prompt: {error}") from None

    def decode(self, ids: Sequence[int]) -> str:
        """An id that the tokenizer lacks shows as `<123>`; the library would drop it."""
        tokenizer, pieces, known = self._tokenizer, [], []
        for token in ids:
            if 0 <= token < 1 << 32 and tokenizer.id_to_token(token) is not None:
                known.append(token)
            else:
                pieces += [tokenizer.decode(known, skip_special_tokens=False), f"<{token}>"]
                known = []
        return "".join([*pieces, tokenizer.decode(known, skip_special_tokens=False)])

    def spell(self, ids: Sequence[int]) -> str | None:
        """The text, where a tokenizer is at hand."""
        return self.decode(ids) if self.vocabulary_size else None

    # Settings.

    @cached_property
    def end_tokens(self) -> tuple[int, ...]:
        """From a config, or else the special tokens that are commonly used to end a text."""
        special = (token for name, token in self._special_tokens() if _END_TOKEN.fullmatch(name))
        return self.setting("eos_token_id") or tuple(special)

    @cached_property
    def start_token(self) -> int | None:
        """What the decoder of an encoder-decoder model begins with."""
        if configured := self.setting("decoder_start_token_id"):
            return configured[0]
        special = dict(self._special_tokens())
        return next((special[name] for name in _START_TOKENS if name in special), None)

    def setting(self, key: str) -> tuple[int, ...]:
        """A config's whole numbers under a key; none if no config has it."""
        for section in self._sections:
            value = section.get(key)
            numbers = value if isinstance(value, list) else [value]
            if numbers and all(type(n) is int and 0 <= n < 1 << 31 for n in numbers):
                return tuple(numbers)  # pyright: ignore[reportReturnType]
        return ()

    @cached_property
    def _sections(self) -> list[dict[str, Any]]:
        """Each config, and the parts of it in which onnxruntime-genai keeps its settings."""
        sections = []
        for file in self.config_files:
            section = _read_json(file)
            for inner in ("model", "decoder", ""):
                if isinstance(section, dict):
                    sections.append(section)
                    section = section.get(inner)
        return sections

    def _special_tokens(self) -> Iterator[tuple[str, int]]:
        """Read without the library, so that a run is the same whether or not it is installed."""
        content = _read_json(self.tokenizer_file) if self.tokenizer_file else None
        added = content.get("added_tokens") if isinstance(content, dict) else None
        for token in added if isinstance(added, list) else ():
            match token:
                case {"content": str(name), "id": int(number), "special": True}:
                    yield name, number


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
