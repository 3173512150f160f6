"""Writes tiny GGUF files, each converted from a transformers model of random weights, its twin."""

import ctypes
import importlib.util
import os
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import pytest

needs_llama = pytest.mark.skipif(
    not importlib.util.find_spec("llama_cpp") and not os.environ.get("GRAPHDBG_CI"),
    reason="needs llama-cpp-python: pip install 'graphdbg[llama]'",
)

# What each adds to Llama: biases and another rotary pairing; experts and norms of the heads;
# norms that add 1, soft caps and a window; LayerNorm, learnt positions and fused projections.
ARCHITECTURES = ("llama", "qwen2", "qwen3moe", "gemma2", "gpt2")
PROMPT = "the old cat sat on the mat in 1648"

_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256), *range(256, 324)]
_MERGES = "h e|t he|Ġ the|a t|Ġ c|Ġc at|Ġ s|Ġs at|Ġ m|Ġm at|Ġ o|Ġo n|l d|Ġo ld|i n|Ġ in|1 6|4 8"
MERGES = _MERGES.split("|")
_SPECIAL = ["<s>", "</s>"]
TOKENS = [*_SPECIAL, *map(chr, _BYTES), *(merge.replace(" ", "") for merge in MERGES)]

_SIZES = {
    "vocab_size": len(TOKENS),
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
_ROTARY = {"intermediate_size": 96, "num_key_value_heads": 2, "rms_norm_eps": 1e-5}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_CAPS = {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 8.0, "sliding_window": 6}
_TWINS = {
    "llama": ("llama", _ROTARY),
    "qwen2": ("qwen2", _ROTARY | {"tie_word_embeddings": True}),
    "qwen3moe": ("qwen3_moe", _ROTARY | _EXPERTS | {"norm_topk_prob": True}),
    "gemma2": ("gemma2", _ROTARY | _CAPS | {"head_dim": 16, "query_pre_attn_scalar": 16}),
    "gpt2": ("gpt2", {"n_inner": 96}),
}
# The file's keys, after the architecture's name, with the twin's name for each.
_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}


def tokenizer():
    """The twin's tokenizer, as a `tokenizers.Tokenizer`: bytes, and a few merges."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    made = Tokenizer(models.BPE(vocabulary, [tuple(merge.split()) for merge in MERGES]))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(_SPECIAL)
    return made


def token_ids(text=PROMPT):
    return np.array([tokenizer().encode(text).ids])


def twin(architecture="llama", attention="eager", **config):
    """The transformers model. The same sizes always give the same weights."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    kind, own = _TWINS[architecture]
    settings = AutoConfig.for_model(kind, use_cache=False, **(_SIZES | own | config))
    model = AutoModelForCausalLM.from_config(settings, attn_implementation=attention).eval()
    random = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith("weight") and architecture != "gemma2"
        spread = 0.2 if weight.ndim == 1 else settings.hidden_size**-0.5
        torch.nn.init.normal_(weight, float(is_gain), spread, generator=random)
    return model


def write_source(path, architecture="llama", examples=None, **config):
    """Writes a .py whose `build` gives the twin, by default with PROMPT's tokens as its examples.

    Returns `FILE.py:build`.
    """
    lists = {name: x.tolist() for name, x in (examples or {"input_ids": token_ids()}).items()}
    Path(path).write_text(
        "import sys\n\nimport torch\n\n"
        f"sys.path.append({str(Path(__file__).parent.parent)!r})\n"
        "from support.gguf_files import twin\n\n\n"
        "def build():\n"
        f"    examples = {{name: torch.tensor(x).long() for name, x in {lists}.items()}}\n"
        f"    return twin({architecture!r}, **{config!r}), examples\n"
    )
    return f"{path}:build"


def write_gguf(path, architecture="llama", *, dtype="F32", settings=None, edit=None, **config):
    """Converts `twin(architecture, **config)`, and returns the path.

    `dtype` is that of the matrices: F32, F16, BF16, Q8_0, Q4_0 and so on. For the K types, see
    `quantize`. To plant a fault, `settings` replaces keys, as in {"llama.rope.freq_base": 500.0},
    where None drops one; and `edit(weights)` changes the dict of arrays by the file's names.
    """
    model = twin(architecture, **config)
    weights = _converted_weights(architecture, model)
    if edit:
        edit(weights)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (_settings(architecture, model.config) | (settings or {})).items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind
            )
    for name, weight in weights.items():
        is_matrix = weight.ndim > 1 and not name.endswith(("_inp.weight", "position_embd.weight"))
        stored = gguf.GGMLQuantizationType[dtype if is_matrix else "F32"]
        data = gguf.quants.quantize(np.ascontiguousarray(weight, np.float32), stored)
        writer.add_tensor(name, data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def permuted(weight, heads):
    """The rows of q or k, from the two halves of each head to the neighbouring pairs of Llama."""
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def unpermuted(weight, heads):
    return weight.reshape(heads, -1, 2, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def each(change, *parts):
    """An `edit` of the weights that have one of these parts in their names. None drops them."""

    def edit(weights):
        for name in [name for name in weights if any(part in name for part in parts)]:
            weight = weights.pop(name)
            weights.update({name: change(weight)} if change else {})

    return edit


def swapping(first, second):
    """An `edit` that exchanges the weights whose names differ in this part."""

    def edit(weights):
        for name in [name for name in weights if first in name]:
            other = name.replace(first, second)
            weights[name], weights[other] = weights[other], weights[name]

    return edit


def quantize(source, path, kind="Q4_K_M", options=()):
    """Does what `llama-quantize OPTIONS SOURCE PATH KIND` does. K types need widths of 256."""
    import llama_cpp

    params, patterns = llama_cpp.llama_model_quantize_default_params(), []
    params.ftype, params.nthread = gguf.LlamaFileType[f"MOSTLY_{kind}"], 1
    for flag, value in zip(options[::2], options[1::2], strict=True):
        pattern, _, name = value.rpartition("=")
        stored = gguf.GGMLQuantizationType[name.upper()]
        if flag == "--tensor-type":
            patterns.append((pattern.encode(), stored))
        else:
            getattr(params, field := flag.removeprefix("--").replace("-", "_"))
            setattr(params, field, stored)
    params.tt_overrides = (llama_cpp.llama_model_tensor_override * (len(patterns) + 1))(*patterns)
    status = llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(params))
    assert status == 0
    return path


def llama_logits(path):
    """Those that llama.cpp itself gives for PROMPT."""
    import llama_cpp

    ids, threads = token_ids()[0].tolist(), {"n_threads": 1, "n_threads_batch": 1}
    with closing(llama_cpp.Llama(str(path), logits_all=True, verbose=False, **threads)) as model:
        model.eval(ids)
        return model.scores[: len(ids)].copy()


def _settings(architecture, config):
    own = {key: getattr(config, name, None) for key, name in _KEYS.items()}
    if architecture == "gpt2":
        own["feed_forward_length"] = config.n_inner
    else:
        rotary = config.rope_parameters
        own["rope.freq_base"] = float(rotary["rope_theta"])
        if rotary["rope_type"] in ("linear", "yarn"):
            own["rope.scaling.type"] = rotary["rope_type"]
            own["rope.scaling.factor"] = float(rotary["factor"])
            own["rope.scaling.original_context_length"] = rotary.get(
                "original_max_position_embeddings"
            )
    kinds = [gguf.TokenType.CONTROL if t in _SPECIAL else gguf.TokenType.NORMAL for t in TOKENS]
    return {f"{architecture}.{key}": value for key, value in own.items()} | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": MERGES,
        "tokenizer.ggml.bos_token_id": config.bos_token_id,
        "tokenizer.ggml.eos_token_id": config.eos_token_id,
    }


def _converted_weights(architecture, model):
    config = model.config
    (kind,) = (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    weights = {}
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if ".experts." in name:
            block = f"blk.{name.split('.')[2]}"
            parts = name.split(".")[-1].removesuffix("_proj").split("_")
            for part, rows in zip(parts, np.split(weight, len(parts), axis=1), strict=True):
                weights[f"{block}.ffn_{part}_exps.weight"] = rows
            continue
        if architecture == "llama" and ".q_proj." in name:
            weight = permuted(weight, config.num_attention_heads)
        elif architecture == "llama" and ".k_proj." in name:
            weight = permuted(weight, config.num_key_value_heads)
        elif architecture == "gemma2" and "norm" in name:
            weight = weight + 1
        elif architecture == "gpt2" and ".c_" in name:
            weight = weight.T
        weights[names.get_name(name, (".weight", ".bias"))] = weight
    return weights
