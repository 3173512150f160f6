"""Finds and loads what prepares a picture, a sound or a text: a processor, or a tokenizer."""

import os
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..ir.graph import Model
from ..storage.files import read_text

_PREPROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")


class Medium(NamedTuple):
    noun: str
    auto_class: str  # That of transformers.
    configs: tuple[str, ...]  # With one of these, a folder has a processor for it.


PICTURE = Medium("a picture", "AutoImageProcessor", _PREPROCESSOR_CONFIGS)
SOUND = Medium("a sound", "AutoFeatureExtractor", _PREPROCESSOR_CONFIGS)
TEXT = Medium("text", "AutoTokenizer", ("tokenizer_config.json", "tokenizer.json"))


class Processor(NamedTuple):
    call: Any  # The object of transformers.
    title: str  # Its class and where it is from.
    configs: tuple[Path, ...]  # Those that are the user's own files.


def find_processor(model: Model, medium: Medium, named: str | None) -> Processor | None:
    """The one that the user named, or else the one whose config is beside the model."""
    if named is None:
        configs = medium.configs[:1] if medium is TEXT else medium.configs
        config = next(filter(None, (beside(model, name) for name in configs)), None)
        if config is None:
            return None
        named = str(config.parent)
    configs = [Path(named, name) for name in medium.configs]
    stamps = {file: file.stat().st_mtime_ns for file in configs if os.path.isfile(file)}
    loaded = _load(named, medium, tuple(stamps.items()))
    return Processor(loaded, f"{type(loaded).__name__} from {named}", tuple(stamps))


def beside(model: Model, name: str) -> Path | None:
    """A file that is published with the model. The Hub keeps it one level above `onnx/`."""
    if not model.files:
        return None
    folder = model.files[0].absolute().parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((at / name for at in folders if os.path.isfile(at / name)), None)


def of_checkpoint(model: Model, name: str) -> Path | None:
    """A file of the checkpoint that transformers loaded it from. Nothing is fetched for this."""
    facts = model.format.module_facts(model)
    if not (checkpoint := facts and facts.config.get("_name_or_path")):
        return None
    from huggingface_hub import try_to_load_from_cache

    file = Path(checkpoint, name)
    with suppress(ValueError):  # It is no name of the Hub's.
        file = file if file.is_file() else Path(str(try_to_load_from_cache(checkpoint, name)))
    return file if file.is_file() and file.name == name else None


@lru_cache(maxsize=8)
def _load(named: str, medium: Medium, stamps: object) -> Any:
    """`stamps` only keep an edited config out of the cache."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    transformers = imported("transformers", "processors", f"the processor of {named}")
    is_folder = os.path.isdir(named)
    if not is_folder and named.startswith((".", os.sep)):
        raise InputError(f"{named}: no such folder")
    try:
        loaded = getattr(transformers, medium.auto_class).from_pretrained(
            named, trust_remote_code=False, local_files_only=is_folder
        )
    except Exception as error:  # It raises all kinds.
        reason = " ".join(str(error).split())[:300]
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which is never run; use that in a --loader"
        raise InputError(
            f"{named} has no processor for {medium.noun} that loads: {reason}"
        ) from None
    # Given only a config, transformers makes a tokenizer to which every word is unknown.
    if medium is TEXT and loaded.vocab_size <= len(loaded.all_special_ids) + 1:
        raise InputError(f"the tokenizer in {named} has no vocabulary, such as a tokenizer.json")
    return loaded


def load_tokenizer(file: Path) -> Any:
    """A tokenizer.json, which needs no transformers. It neither pads nor cuts."""
    return _parsed_tokenizer(file, os.path.isfile(file) and file.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _parsed_tokenizer(file: Path, stamp: object) -> Any:
    library, content = imported("tokenizers", "tokenizers", "text"), read_text(file)
    try:
        tokenizer = library.Tokenizer.from_str(content)
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{file} is not a tokenizer.json: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def imported(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs the {library} library: pip install 'graphdbg[{extra}]'"
        ) from None
