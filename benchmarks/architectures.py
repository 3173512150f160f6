"""Sound models of transformers' architectures, with tiny configs and seeded weights.

Each name is a function for `graphdbg diagnose benchmarks/architectures.py:NAME`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

Built = tuple[torch.nn.Module, dict[str, torch.Tensor]]

_TINY = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
_DECODER = _TINY | {"num_key_value_heads": 2, "head_dim": 8}
_SEQ2SEQ = _TINY | {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_start_token_id": 2}
_SEQ2SEQ |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
_PATCHES = _TINY | {"image_size": 32, "patch_size": 8}


def _text(*, pads_left: bool = False) -> dict[str, torch.Tensor]:
    mask = (torch.arange(9) < torch.tensor([[5], [9], [7]])).long()
    mask = mask.flip(1) if pads_left else mask
    return {"input_ids": torch.randint(4, 99, (3, 9)).where(mask == 1, 1), "attention_mask": mask}


def _prompts() -> dict[str, torch.Tensor]:
    inputs = _text(pads_left=True)
    return inputs | {"position_ids": (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)}


def _pairs() -> dict[str, torch.Tensor]:
    return _text() | {"decoder_input_ids": torch.randint(4, 99, (3, 6))}


def _pictures() -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _speech() -> dict[str, torch.Tensor]:
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": torch.randint(99, (2, 5))}


def _sounds() -> dict[str, torch.Tensor]:
    mask = (torch.arange(400) < torch.tensor([[400], [270]])).long()
    return {"input_values": torch.randn(2, 400) * mask, "attention_mask": mask}


def _build(kind: str, head: str, inputs: Callable[[], Any], settings: dict[str, Any]) -> Built:
    config = transformers.AutoConfig.for_model(kind, **settings)
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval(), inputs()


_LABELS, _LM, _S2S = "ForSequenceClassification", "ForCausalLM", "ForSeq2SeqLM"
_SEES = "ForImageClassification"
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_CONVOLUTIONS = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
_CONVOLUTIONS |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
_RECIPES = {
    "bert": ("", _text, _TINY),
    "roberta": (_LABELS, _text, _TINY),
    "distilbert": ("ForMaskedLM", _text, _TINY | {"hidden_dim": 48}),
    "albert": ("", _text, _TINY | {"embedding_size": 16}),
    "electra": ("ForTokenClassification", _text, _TINY | {"embedding_size": 16}),
    "deberta-v2": (_LABELS, _text, _TINY | {"relative_attention": True, "pooler_hidden_size": 32}),
    "mpnet": ("", _text, _TINY),
    "modernbert": ("", _text, _TINY | {"cls_token_id": 2, "sep_token_id": 3}),
    "gpt2": (_LM, _prompts, _TINY),
    "llama": (_LM, _prompts, _DECODER),
    "mistral": (_LM, _text, _DECODER | {"sliding_window": 4}),
    "qwen3": (_LABELS, _text, _DECODER),
    "gemma2": (_LM, _prompts, _DECODER),
    "gpt_neox": (_LM, partial(_text, pads_left=True), _TINY),
    "opt": (_LM, partial(_text, pads_left=True), _TINY | {"ffn_dim": 48}),
    "bloom": (_LM, partial(_text, pads_left=True), _TINY),
    "mixtral": (_LM, _prompts, _DECODER | {"num_local_experts": 4}),
    "mamba": (_LM, partial(_text, pads_left=True), _TINY | {"state_size": 4}),
    "t5": (_S2S, _pairs, _TINY | {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 2}),
    "bart": (_S2S, _pairs, _SEQ2SEQ),
    "whisper": ("", _speech, _SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 10}),
    "wav2vec2": ("ForCTC", _sounds, _TINY | _CONVOLUTIONS | {"feat_extract_norm": "layer"}),
    "vit": (_SEES, _pictures, _PATCHES),
    "swin": (
        *(_SEES, _pictures),
        {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 2},
    ),
    "convnext": (_SEES, _pictures, _STAGES | {"num_stages": 2}),
    "resnet": (_SEES, _pictures, _STAGES | {"embedding_size": 8}),
    "mobilenet_v2": (_SEES, _pictures, {"depth_multiplier": 0.25}),
    "clip": ("", lambda: _text() | _pictures(), {"text_config": _TINY, "vision_config": _PATCHES}),
}
ARCHITECTURES = {
    kind.replace("-", "_"): partial(_build, kind, *recipe) for kind, recipe in _RECIPES.items()
}
CAUSAL = {kind for kind, (head, *_) in _RECIPES.items() if head in (_LM, _S2S)} | {"whisper"}
globals().update(ARCHITECTURES)
