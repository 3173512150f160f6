"""The keys that a converter should write for a source, and those of a file that differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...ir.conversion import Setting, SourceFacts
from ...ir.graph import Node
from ...values import Array

Keys = dict[str, Any]  # Without the architecture's name in front.

ROPE_FACTORS = "rope_freqs.weight"  # A tensor, but it comes from the source's settings.
_LAYERS = "block_count"
_BASE, _WINDOW_BASE = "rope.freq_base", "rope.freq_base_swa"
_KIND, _FACTOR = "rope.scaling.type", "rope.scaling.factor"
_ORIGINAL_LENGTH, _ROTATED = "rope.scaling.original_context_length", "rope.dimension_count"
_HEADS, _SHARED_HEADS = "attention.head_count", "attention.head_count_kv"
_KEY_SIZE, _VALUE_SIZE = "attention.key_length", "attention.value_length"
_EPSILONS = "attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"

# Each key's type, and its names in a config of transformers. llama.cpp itself holds the other
# sizes against the weights' shapes.
_FROM_CONFIG: dict[str, tuple[type, str]] = {
    _LAYERS: (int, "num_hidden_layers n_layer"),
    "context_length": (int, "max_position_embeddings n_positions"),
    _HEADS: (int, "num_attention_heads n_head"),
    _SHARED_HEADS: (int, "num_key_value_heads"),
    _KEY_SIZE: (int, "head_dim"),
    _VALUE_SIZE: (int, "v_head_dim head_dim"),
    "attention.sliding_window": (int, "sliding_window"),
    "attention.clamp_kqv": (float, "clip_qkv"),
    "attention.scale": (float, "attention_multiplier"),
    "attn_logit_softcapping": (float, "attn_logit_softcapping"),
    "final_logit_softcapping": (float, "final_logit_softcapping"),
    "embedding_scale": (float, "embedding_multiplier"),
    "residual_scale": (float, "residual_multiplier"),
    "logit_scale": (float, "logit_scale logits_scaling"),
    "expert_used_count": (int, "num_experts_per_tok"),
    "expert_weights_scale": (float, "routed_scaling_factor"),
    "use_parallel_residual": (bool, "use_parallel_residual"),
}
_TOGETHER = (
    (_HEADS, _SHARED_HEADS, _KEY_SIZE, _VALUE_SIZE, _ROTATED),
    (_KIND, _FACTOR, _ORIGINAL_LENGTH),
)
_NEAR = 1e-4  # The file has float32.


def differing_settings(
    architecture: str, own: Keys, right: Keys, nodes: Mapping[str, Node], is_whole: bool
) -> list[tuple[Setting, ...]]:
    """If `right` is whole, as another file's keys are, then what it lacks is meant to be unset."""
    # A default may follow from a key that is about to change.
    defaults, groups = _defaults(own | right), defaultdict(list)
    for key in own | right if is_whole else right:
        value = right.get(key, defaults.get(key))
        if not _are_equal(own.get(key, defaults.get(key)), value):
            name = key if key == ROPE_FACTORS else f"{architecture}.{key}"
            setting = Setting(name, own.get(key), value, nodes.get(key), defaults.get(key))
            if key == _LAYERS and own.get(key, 0) < (value or 0):
                cure = f"convert every layer, each under its own number, and write {name} = {value}"
                lost = value - own.get(key, 0)
                harm = f"{lost} layers are missing" if lost > 1 else "a layer is missing"
                setting = setting._replace(harm=harm, cure=cure)
            groups[next((keys for keys in _TOGETHER if key in keys), key)].append(setting)
    return [tuple(group) for group in groups.values()]


def _defaults(keys: Keys) -> Keys:
    """What llama.cpp takes for a key that is not set."""
    heads, width = keys.get(_HEADS), keys.get("embedding_length", 0)
    size = width // heads if isinstance(heads, int) and heads else None
    return {
        _BASE: 10000.0,
        _KIND: "linear",
        _FACTOR: 1.0,
        _ORIGINAL_LENGTH: keys.get("context_length"),
        _SHARED_HEADS: heads,
        _KEY_SIZE: size,
        _VALUE_SIZE: size,
        _ROTATED: keys.get(_KEY_SIZE, size),
    }


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) or isinstance(second, tuple):
        first, second = (1.0 if side is None else side for side in (first, second))
        sizes = {np.size(first), np.size(second)} - {1}
        return len(sizes) < 2 and np.allclose(first, second, 0.01, 0)
    if isinstance(first, float) and isinstance(second, float):
        return bool(np.isclose(first, second, _NEAR, 0))
    return first == second


def settings_of(source: SourceFacts, own: Keys) -> tuple[Keys, dict[str, Node]]:
    """With the source's node for some. `own` are the file's, which say what applies to it."""
    config, keys, nodes = source.config, {}, {}
    for key, (kind, names) in _FROM_CONFIG.items():
        given = [config[name] for name in names.split() if config.get(name) is not None]
        if given and isinstance(given[0], int | float) and not isinstance(own.get(key), str):
            keys[key] = kind(given[0])
    counts = Counter(number for number, _ in source.epsilons)
    for key in _EPSILONS:
        if counts and key in own and not any(_are_equal(own[key], x) for x in counts):
            keys[key] = float(f"{counts.most_common(1)[0][0]:.6g}")
            nodes[key] = next(node for x, node in source.epsilons if _are_equal(x, keys[key]))
    rotary = dict(_rotary(source, own))
    if source.frequencies:
        nodes |= dict.fromkeys(rotary, source.frequencies[0][1])
    return keys | rotary, nodes


def special_tokens(config: Mapping[str, Any], metadata: Keys) -> Iterator[tuple[str, Any]]:
    """By the file's whole keys. A config may allow several ids, of which the file has one."""
    for name in "bos_token_id", "eos_token_id":
        key, ids = f"tokenizer.ggml.{name}", np.ravel(config.get(name, [])).tolist()
        if ids and ids[0] is not None and metadata.get(key) not in ids:
            yield key, ids[0]


def _rotary(source: SourceFacts, own: Keys) -> Iterator[tuple[str, Any]]:
    """From the config; and where that says nothing, from the table that the source really uses."""
    stated = source.config.get("rope_parameters") or {}
    if windowed := stated.get("sliding_attention"):
        yield _WINDOW_BASE, float(windowed["rope_theta"])
    stated = stated.get("full_attention", stated)
    table = source.frequencies[0][0] if len(source.frequencies) == 1 else None
    if table is not None:
        yield _ROTATED, 2 * len(table)
    if "rope_theta" in stated:
        base, kind = float(stated["rope_theta"]), stated.get("rope_type", "default")
        factor = float(stated.get("factor") or 1) if kind in ("linear", "yarn") else 1.0
    elif table is not None:
        base, factor = _fitted(table, own)
        kind = "linear" if factor != 1 else "default"
    else:
        return
    yield _BASE, base
    if kind == "yarn":
        yield _KIND, kind
        if length := stated.get("original_max_position_embeddings"):
            yield _ORIGINAL_LENGTH, int(length)
    elif own.get(_KIND) == "yarn" or factor != 1:
        yield _KIND, "linear" if factor != 1 else "none"
    if factor != 1 or own.get(_KIND) != "none":
        yield _FACTOR, factor
    if table is not None and (kind == "llama3" or not stated or ROPE_FACTORS in own):
        plain = base ** -(np.arange(len(table)) / len(table)) / factor
        yield ROPE_FACTORS, tuple((plain / table).tolist())


def _fitted(table: Array, own: Keys) -> tuple[float, float]:
    """The base and the factor, by the highest frequencies, which other scalings leave alone."""
    base = float(f"{(table[0] / table[1]) ** len(table):.4g}")
    is_own = np.isclose(base, own.get(_BASE, 0), 1e-3, 0)
    return own[_BASE] if is_own else base, float(f"{1 / table[0]:.4g}")
