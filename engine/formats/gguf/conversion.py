"""A GGUF file in the terms of its converter and of `llama-quantize`, for `compare`."""

import math
import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import gguf
import numpy as np

from ... import dtypes
from ...errors import LoadError
from ...ir.conversion import Conversion, Setting, SourceFacts, Storage
from ...ir.graph import Model, ValueType
from ...values import Value, freeze
from .activations import ACTIVATION, other_activation, use_activation
from .building import IDS, PAST_IDS
from .source_settings import ROPE_FACTORS, Keys, differing_settings, settings_of, special_tokens
from .tokenizer import FileTokenizer

# What may lie between a weight and its ROPE, without mixing the rows of a head.
_BEFORE_ROPE = ("ADD", "MUL", "RESHAPE", "RMS_NORM", "NORM", "SCALE", "CLAMP", "CONT")
_BESIDE_THE_RUN = ("tokenizer.", "general.architecture")
_END_TOKEN = "tokenizer.ggml.eos_token_id"
_BETTER_TYPES = (Storage("Q8_0", 8.5), Storage("F16", 16))
_IN_LAYER = re.compile(r"blk\.(\d+)\.(.+)")
_OWN_OPTIONS = {
    "token_embd.weight": "--token-embedding-type",
    "output.weight": "--output-tensor-type",
}


class GgufConversion(Conversion):
    runner = "llama.cpp"

    def __init__(self, model: Model, load: Callable[..., Model]) -> None:
        self._model, self._load = model, load
        self._metadata = model.parsed.metadata
        self._architecture = self._metadata.get("general.architecture", "")
        self.weights = {
            name: Storage(weight.type, 8 * weight.size / math.prod(weight.shape))
            for name, weight in model.parsed.weights.items()
            if not name.startswith("rope_")
        }

    @cached_property
    def _names(self) -> gguf.TensorNameMap | None:
        known = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
        layers = 1 + max(map(int, re.findall(r"blk\.(\d+)", " ".join(self.weights))), default=0)
        kind = known.get(self._architecture, gguf.MODEL_ARCH.LLAMA)
        return gguf.get_tensor_name_map(kind, layers) if kind in gguf.MODEL_TENSORS else None

    def name_for(self, source_weight: str) -> str | None:
        if source_weight in self.weights:
            return source_weight
        parts = source_weight.split(".")
        if parts[-1] not in ("weight", "bias"):
            parts.append("weight")
        # A wrapper puts its own names in front.
        for start in range(len(parts) - 1):
            if name := self._names and self._names.get_name(
                ".".join(parts[start:]), (".weight", ".bias")
            ):
                return name
        return None

    @cached_property
    def _keys(self) -> Keys:
        prefix, constants = f"{self._architecture}.", self._model.graph.constants
        keys = {
            k.removeprefix(prefix): _plain(x)
            for k, x in self._metadata.items()
            if k.startswith(prefix)
        }
        if ROPE_FACTORS in constants:
            keys[ROPE_FACTORS] = tuple(constants[ROPE_FACTORS].tolist())
        return keys

    def differences(self, other: SourceFacts | Conversion) -> list[tuple[Setting, ...]]:
        own, nodes = self._metadata, {}
        if isinstance(other, SourceFacts):
            right, nodes = settings_of(other, self._keys)
            rest = dict(special_tokens(other.config, own))
        else:
            assert isinstance(other, GgufConversion)
            right, theirs = other._keys, other._metadata
            keys = (key for key in own | theirs if key.startswith(_BESIDE_THE_RUN))
            rest = {key: theirs.get(key) for key in keys}
        is_whole = isinstance(other, Conversion)
        found = differing_settings(self._architecture, self._keys, right, nodes, is_whole)
        found += [(self._beside_the_run(key, x),) for key, x in rest.items() if own.get(key) != x]
        if isinstance(other, SourceFacts):
            found += [(x,) for x in other_activation(self._model.graph, other.config)]
        return found

    def _beside_the_run(self, key: str, right: Any) -> Setting:
        """llama.cpp knows many end tokens by their text, so another id alone may do no harm."""
        value, tokenizer, harm = self._metadata.get(key), self._model.tokenizer, ""
        assert isinstance(tokenizer, FileTokenizer)
        if key == _END_TOKEN and value is not None and right is not None:
            if right not in tokenizer.end_tokens:
                harm = f"llama.cpp does not stop at {tokenizer.decode([right])!r}"
            elif tokenizer.is_ordinary(value):
                harm = f"llama.cpp stops at the ordinary text {tokenizer.decode([value])!r}"
        return Setting(key, _plain(value), _plain(right), shapes_run=False, harm=harm)

    def with_settings(self, settings: Sequence[Setting]) -> Model:
        overrides = {x.key: x.right for x in settings}
        factors, activation = overrides.pop(ROPE_FACTORS, False), overrides.pop(ACTIVATION, None)
        for key, value in overrides.items():
            is_sized = not isinstance(value, str) or len(value.encode()) < 128
            if not (isinstance(value, int | float | str) and is_sized):
                raise LoadError(f"llama.cpp cannot be given another {key}")
        model = self._load(self._model.files[0], overrides, cache="F32")
        if activation:
            use_activation(model.graph, activation)
        return model if factors is False else _with_rope_factors(model, factors)

    def whole_text(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        return {IDS: np.concatenate([inputs[x] for x in (PAST_IDS, IDS) if x in inputs], axis=1)}

    def rotated_heads(self, model: Model) -> dict[str, int]:
        graph, heads = model.graph, {}
        for rope in (node for node in graph.nodes if node.op == "ROPE"):
            size, names = (graph.types[rope.inputs[0]].shape or (0,))[-1], [rope.inputs[0]]
            for name in names:
                for node in graph.producers.get(name, ()):
                    if node.op in _BEFORE_ROPE or node.op == "MUL_MAT":
                        names += node.inputs[: 1 if node.op == "MUL_MAT" else None]
            for name in filter(self.weights.__contains__, names):
                rows = (graph.types[name].shape or (0,))[0]
                if (
                    isinstance(rows, int)
                    and isinstance(size, int)
                    and not (rows % size or size % 2)
                ):
                    heads[name] = rows // size
        return heads

    def more_precise(self, weight: str, original: Conversion) -> Storage | None:
        own, best = self.weights[weight], original.weights.get(weight)
        if best is None or best.bits <= own.bits:
            return None
        return next((x for x in _BETTER_TYPES if own.bits < x.bits < best.bits), best)

    def quantising(self, original: Conversion, kept: Mapping[str, Storage]) -> list[str]:
        assert isinstance(original, GgufConversion)
        words = ["llama-quantize"]
        if any(storage.bits < 16 for storage in original.weights.values()):
            words.append("--allow-requantize")
        if imatrix := self._metadata.get("quantize.imatrix.file"):
            words += ["--imatrix", str(imatrix)]
        for name, storage in kept.items():
            if name in _OWN_OPTIONS:
                words += [_OWN_OPTIONS[name], storage.type.lower()]
            else:  # It takes a regular expression, in which a dot matches itself too.
                words += ["--tensor-type", f"{name}={storage.type.lower()}"]
        words += [word for rule in self._holding(kept) for word in ("--tensor-type", rule)]
        file = self._model.files[0]
        better = file.with_name(f"{file.stem}_better.gguf")
        return [*words, str(original._model.files[0]), str(better), self._recipe()]

    def _holding(self, kept: Collection[str]) -> Iterator[str]:
        """Rules that leave the same weights of other layers as they are.

        A recipe gives some layers more bits by counting them, and skips those that are named.
        """
        for kind in dict.fromkeys(found[2] for found in map(_IN_LAYER.match, kept) if found):
            layers: dict[str, list[str]] = defaultdict(list)
            for name, storage in self.weights.items():
                if (found := _IN_LAYER.match(name)) and found[2] == kind:
                    layers[storage.type.lower()].append(found[1])
            *rare, commonest = sorted(layers, key=lambda stored: len(layers[stored]))
            # The first rule that fits a name decides.
            yield from (f"blk.({'|'.join(layers[x])}).{kind}={x}" for x in rare)
            yield from [f"{kind}={commonest}"] * bool(rare)

    def _recipe(self) -> str:
        """As the file states it; or else its commonest type."""
        stated = {kind.value: kind.name for kind in gguf.LlamaFileType}
        types = [storage.type for storage in self.weights.values() if storage.bits < 32]
        name = stated.get(self._metadata.get("general.file_type"), "")
        is_stated = name.startswith("MOSTLY_") and not name.endswith("F16")
        return name.removeprefix("MOSTLY_") if is_stated else max(types, key=types.count)

    def tokenizer_cure(self, ids: Sequence[int], right: Sequence[int]) -> str:
        ids, right = list(ids), list(right)
        for end, rest in ("bos", slice(1, None)), ("eos", slice(-1)):
            if right[rest] == ids or ids[rest] == right:
                adds = "true" if len(right) > len(ids) else "false"
                return f"write tokenizer.ggml.add_{end}_token = {adds}"
            if ids[rest] == right[rest] and self._metadata.get(f"tokenizer.ggml.add_{end}_token"):
                token = right[0 if end == "bos" else -1]
                return f"write tokenizer.ggml.{end}_token_id = {token}"
        splitter = self._metadata.get("tokenizer.ggml.pre", "not set")
        return (
            f"check tokenizer.ggml.pre, which is {splitter} and says how text is split into words; "
            "then tokenizer.ggml.merges, tokens and token_type"
        )


def _plain(value: object) -> object:
    """A list as text, since a setting is a key of a cache."""
    return str(value) if isinstance(value, list) else value


def _with_rope_factors(model: Model, factors: Sequence[float] | None) -> Model:
    """For a model that has just been loaded, as it changes its nodes."""
    graph, name = model.graph, f"{ROPE_FACTORS} of the source"
    ropes = [node for node in graph.nodes if node.op == "ROPE"]
    for node in ropes:
        node.inputs = (*node.inputs[:2], *[name] * (factors is not None))
    if factors is None:
        return model
    if any(node.attrs["n_dims"] != 2 * len(factors) for node in ropes):
        raise LoadError(f"{ROPE_FACTORS} does not fit the rotary embedding")
    constants = ChainMap({name: freeze(np.array(factors, np.float32))}, graph.constants)  # pyright: ignore[reportArgumentType]
    types = graph.types | {name: ValueType(dtypes.FLOAT32, (len(factors),))}
    return replace(model, graph=replace(graph, constants=constants, types=types))
