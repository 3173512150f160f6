"""Holds the converted file's tokenizer against the source's, on the text of the run."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from .....engine.errors import GraphdbgError
from .....engine.inputs.processors import (
    TEXT,
    beside,
    find_processor,
    load_tokenizer,
    of_checkpoint,
)
from .....engine.ir.conversion import Conversion
from .....engine.ir.graph import Model
from ....results.conversion import TokensParted
from ....results.judgement import Finding, Judgement
from ....target import Options

_SHOWN, _CONTEXT = 4, 24  # Tokens after the place, and characters before it.


class _Tokenizer(NamedTuple):
    encode: Callable[[str], list[int]]
    spell: Callable[[Sequence[int]], str]
    plain_text: Callable[[Sequence[int]], str]  # Without the special tokens.


def judge_tokens(
    conversion: Conversion,
    models: tuple[Model, Model],
    names: tuple[str, str],
    ids: Sequence[int],
    options: Options,
) -> tuple[TokensParted | None, Judgement]:
    """`models` and `names` are the converted file's, and the source's."""
    try:
        own = _built_in(models[0])
        theirs = _built_in(models[1]) or _published(models[1], options)
        if not (own and theirs):
            reason = f"that of {names[1]} is not at hand; give it as --tokenizer tokenizer.json"
            raise GraphdbgError(reason if own else f"{names[0]} has none")
        text = theirs.plain_text(ids) if options.prompt is None else options.prompt
        ours, right = own.encode(text), theirs.encode(text)
    except GraphdbgError as error:
        return None, Judgement(not_checked=(f"the tokenizer, as {error}",))
    checked = ("the tokenizer, on this text",)
    if ours == right:
        return None, Judgement(checked=checked)
    at = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, right))))
    before = theirs.spell(right[:at])[-_CONTEXT:]
    message = (
        f"the tokenizers part at token {at}{f', after {before!r}' * bool(before)}: "
        f"{names[0]} gives {_pieces(own, ours[at:])}, and {names[1]} {_pieces(theirs, right[at:])}"
    )
    cure = conversion.tokenizer_cure(ours, right)
    finding = Finding("input", f"The tokenizer differs from that of {names[1]}", message, cure=cure)
    return TokensParted(at, tuple(ours), tuple(right)), Judgement((finding,), checked=checked)


def _pieces(tokenizer: _Tokenizer, ids: Sequence[int]) -> str:
    shown = [f"{token} {tokenizer.spell([token])!r}" for token in ids[:_SHOWN]]
    return ", ".join(shown) + ", …" * (len(ids) > _SHOWN) or "no more"


def _built_in(model: Model) -> _Tokenizer | None:
    if (own := model.tokenizer) is None:
        return None

    def plain_text(ids: Sequence[int]) -> str:
        added = own.encode("")
        return own.decode([token for token in ids if token not in added])

    return _Tokenizer(own.encode, own.decode, plain_text)


def _published(model: Model, options: Options) -> _Tokenizer | None:
    """The one that the user names, or else the checkpoint's, or else one beside the source."""
    file = options.tokenizer and options.tokenizer.expanduser()
    config = of_checkpoint(model, "tokenizer_config.json")
    folder = options.processor or (config and str(config.parent))
    if not file and (processor := find_processor(model, TEXT, folder or None)):
        loaded = processor.call
        return _Tokenizer(
            loaded.encode, loaded.decode, lambda ids: loaded.decode(ids, skip_special_tokens=True)
        )
    if not (file := file or beside(model, "tokenizer.json")):
        return None
    loaded = load_tokenizer(file / "tokenizer.json" if file.is_dir() else file)
    return _Tokenizer(
        lambda text: loaded.encode(text).ids,
        lambda ids: loaded.decode(ids, skip_special_tokens=False),
        loaded.decode,
    )
