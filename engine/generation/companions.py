"""The files that are published beside a language model: its tokenizer and its configs."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import GraphdbgError, InputError
from ..inputs.processors import load_tokenizer
from ..ir.tokenizer import Tokenizer
from ..storage.files import read_text

# The first that has a setting decides.
_CONFIGS = ("generation_config.json", "genai_config.json", "config.json")
_END_TOKEN = re.compile(
    r"</s>|<eos>|<end_of_turn>|<\|(endoftext|end_of_text|im_end|eot_id|end)\|>"
    r"|<.end.of.sentence.>"
)
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?")
_START_TOKENS = ("<|startoftranscript|>", "<pad>")  # Whisper's and T5's.
# The settings with which transformers or onnxruntime-genai pick other tokens than the likeliest,
# each with the number that turns it off. Leaving one out, or empty, does so too.
_STEERING = {
    key: off
    for off, keys in {
        0: """do_sample min_length min_new_tokens no_repeat_ngram_size penalty_alpha
            encoder_no_repeat_ngram_size""",
        1: "num_beams repetition_penalty encoder_repetition_penalty guidance_scale",
        None: """suppress_tokens begin_suppress_tokens bad_words_ids force_words_ids sequence_bias
            forced_bos_token_id forced_eos_token_id forced_decoder_ids stop_strings dola_layers
            exponential_decay_length_penalty watermarking_config""",
    }.items()
    for key in keys.split()
}


class Companions:
    """Each file is read when it is first needed."""

    def __init__(
        self, model: Path | None, tokenizer: Path | None = None, own: Tokenizer | None = None
    ) -> None:
        """A model that has its `own` tokenizer is whole, so the files beside it do not count."""
        folder = model.absolute().parent if model and not own else None
        self._own = own if tokenizer is None else None
        self._own_end_tokens = own.end_tokens if own else ()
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
        return load_tokenizer(self.tokenizer_file)

    @cached_property
    def vocabulary_size(self) -> int:
        """0 if there is no tokenizer that can be used."""
        if self._own:
            return self._own.vocabulary_size
        try:
            return self._tokenizer.get_vocab_size()
        except GraphdbgError:
            return 0

    def encode(self, text: str, *, with_special_tokens: bool = True) -> list[int]:
        if self._own:
            return self._own.encode(text, with_special_tokens=with_special_tokens)
        tokenizer = self._tokenizer
        try:
            return tokenizer.encode(text, add_special_tokens=with_special_tokens).ids
        except Exception as error:
            raise InputError(f"{self.tokenizer_file} cannot encode the prompt: {error}") from None

    def decode(self, ids: Sequence[int]) -> str:
        """An id that the tokenizer lacks shows as `<123>`; the library would drop it."""
        if self._own:
            return self._own.decode(ids)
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
        return self._own_end_tokens or self.setting("eos_token_id") or tuple(special)

    @cached_property
    def start_token(self) -> int | None:
        """What the decoder of an encoder-decoder model begins with."""
        if configured := self.setting("decoder_start_token_id"):
            return configured[0]
        special = dict(self._special_tokens())
        return next((special[name] for name in _START_TOKENS if name in special), None)

    def setting(self, key: str) -> tuple[int, ...]:
        """A config's whole numbers under a key, be they written 4, 4.0 or "4"; or else none."""
        value = self._settings.get(key)
        texts = [str(number).strip() for number in (value if isinstance(value, list) else [value])]
        if all(map(_WHOLE_NUMBER.fullmatch, texts)):
            return tuple(int(float(text)) for text in texts)
        return ()

    def caveats(self) -> list[str]:
        """What the configs ask for that the loop does not do."""
        notes = [
            f"the config's {key} is ignored: {str(self._settings[key])[:40]} is no token's number"
            for key in ("eos_token_id", "decoder_start_token_id")
            if key in self._settings and not self.setting(key)
        ]
        if steering := [
            key for key, off in _STEERING.items() if self._settings.get(key, off) != off
        ]:
            notes.append(
                "each token is simply the likeliest, so the text may differ from your program's; "
                f"not applied from the config: {', '.join(steering)}"
            )
        return notes

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """Of all the configs, with the parts in which onnxruntime-genai and others nest some."""
        sections = []
        for file in self.config_files:
            for section in (nested := [_read_json(file)]):
                if isinstance(section, dict):
                    sections.append(section)
                    nested += map(section.get, ("model", "decoder", "search", "text_config"))
        given = (item for section in reversed(sections) for item in section.items())
        return {key: value for key, value in given if value not in (None, [], {})}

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
