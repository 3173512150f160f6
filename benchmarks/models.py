"""Fetches and exports the benchmark models: `python benchmarks/models.py [NAME...]`.

Each becomes `<name>.onnx` and `<name>.inputs.npz` in ~/.cache/graphdbg/models, or in the folder
that GRAPHDBG_MODELS names. Fetching needs huggingface_hub; exporting or converting also needs
the rest of requirements.txt. Using a model that is already there needs none of them.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CACHE = Path(os.environ.get("GRAPHDBG_MODELS", Path.home() / ".cache/graphdbg/models"))

Inputs = dict[str, np.ndarray]


def _download(repo: str, filename: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repo, filename), target)


def _export(model: Any, example: Inputs, target: Path, **options: Any) -> None:
    import torch

    tensors = {name: torch.from_numpy(array) for name, array in example.items()}
    torch.onnx.export(
        model.eval(), (), target, kwargs=tensors, output_names=["logits"], verbose=False, **options
    )


def _export_resnet50(target: Path) -> None:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(model, _image(), target)


def _export_vit(target: Path) -> None:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    _export(model, _image(), target)


def _export_sst2(target: Path) -> None:
    from transformers import AutoModelForSequenceClassification

    _export(AutoModelForSequenceClassification.from_pretrained(_SST2), _one_sentence(), target)


def _export_gpt2(target: Path) -> None:
    from torch.export import Dim
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        "openai-community/gpt2", attn_implementation="eager", use_cache=False
    )
    # The exporter would take a batch of 1 for a constant.
    example = _prompt(batch=2)
    axes = {0: Dim("batch"), 1: Dim("sequence", max=1024)}
    _export(model, example, target, dynamic_shapes=dict.fromkeys(example, axes))


def export_smol(target: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class WithFlatCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.decoder = AutoModelForCausalLM.from_pretrained(
                _SMOL, dtype=torch.float32, attn_implementation="eager"
            )

        def forward(self, ids: Any, mask: Any, positions: Any, pasts: list[Any]) -> list[Any]:
            cache = DynamicCache()
            for layer, pair in enumerate(zip(pasts[::2], pasts[1::2])):
                cache.update(*pair, layer)
            logits = self.decoder(ids, mask, positions, cache, use_cache=True).logits
            return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    model = WithFlatCache().eval()
    config = model.decoder.config
    parts = [f"{at}.{x}" for at in range(config.num_hidden_layers) for x in ("key", "value")]
    pasts = [torch.zeros(2, config.num_key_value_heads, 4, config.head_dim) for _ in parts]
    ids, mask = torch.ones(2, 6, dtype=torch.int64), torch.ones(2, 10, dtype=torch.int64)
    new = {0: "batch", 1: "tokens"}
    torch.onnx.export(
        model,
        (ids, mask, ids.cumsum(1) + 3, pasts),
        target,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{part}" for part in parts],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(
            new,
            {0: "batch", 1: "total"},
            new,
            [{0: "batch", 2: "past"} for _ in parts],
        ),
        verbose=False,
    )


def _convert_to_float16(name: str, target: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(path(name)), keep_io_types=True), target)


def _convert_to_four_bits(name: str, target: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(path(name)), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target), False)


def _quantise(name: str, target: Path, *, is_static: bool) -> None:
    """To int8 with onnxruntime's defaults. A static one is calibrated on the timed inputs."""
    import onnx
    from onnxruntime import quantization

    batches = iter([inputs(name)])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(batches, None)

    model = onnx.load(path(name))
    del model.graph.value_info[:]  # The quantiser transposes weights, but not their shapes here.
    onnx.save(model, target)
    if is_static:
        quantization.quantize_static(target, target, Reader())
    else:
        quantization.quantize_dynamic(target, target)


def _token_ids(batch: int, tokens: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, (batch, tokens))


def _sentences(batch: int = 4, tokens: int = 128) -> Inputs:
    ids = _token_ids(batch, tokens)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def _one_sentence(tokens: int = 16) -> Inputs:
    return {"input_ids": (ids := _token_ids(1, tokens)), "attention_mask": np.ones_like(ids)}


def _prompt(batch: int = 1, tokens: int = 128) -> Inputs:
    return {"input_ids": _token_ids(batch, tokens)}


def _next_token(cached: int = 32) -> Inputs:
    random, shape = np.random.default_rng(0), (1, 3, cached, 64)
    names = [f"past_key_values.{layer}.{x}" for layer in range(30) for x in ("key", "value")]
    return {
        "input_ids": _token_ids(1, 1),
        "attention_mask": np.ones((1, cached + 1), np.int64),
        "position_ids": np.array([[cached]]),
    } | {name: random.standard_normal(shape, np.float32) for name in names}


def _image() -> Inputs:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def _phonemes(tokens: int = 24) -> Inputs:
    return {
        "input": np.random.default_rng(0).integers(1, 100, (1, tokens)),
        "input_lengths": np.array([tokens]),
        # Noise, length and duration noise. Without noise the voice is deterministic.
        "scales": np.array([0, 1, 0], np.float32),
    }


class Recipe(NamedTuple):
    write: Callable[[Path], None]
    inputs: Callable[..., Inputs]


_MINILM = "Xenova/all-MiniLM-L6-v2"
_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

MODELS = {
    "minilm": Recipe(partial(_download, _MINILM, "onnx/model.onnx"), _sentences),
    "minilm-quantized": Recipe(
        partial(_download, _MINILM, "onnx/model_quantized.onnx"), _sentences
    ),
    "resnet50": Recipe(_export_resnet50, _image),
    "gpt2": Recipe(_export_gpt2, _prompt),
    "piper": Recipe(partial(_download, "rhasspy/piper-voices", _VOICE), _phonemes),
}
# The checks that go over every model leave these out.
_ONLY_TIMED = {
    "minilm-float16": Recipe(partial(_convert_to_float16, "minilm"), _sentences),
    "minilm-qdq": Recipe(partial(_quantise, "minilm", is_static=True), _sentences),
    "sst2": Recipe(_export_sst2, _one_sentence),
    "sst2-dynamic": Recipe(partial(_quantise, "sst2", is_static=False), _one_sentence),
    "vit": Recipe(_export_vit, _image),
    "vit-qdq": Recipe(partial(_quantise, "vit", is_static=True), _image),
    "smol": Recipe(export_smol, _next_token),
    "smol-float16": Recipe(partial(_convert_to_float16, "smol"), _next_token),
    "smol-4bit": Recipe(partial(_convert_to_four_bits, "smol"), _next_token),
}
_RECIPES = MODELS | _ONLY_TIMED


def inputs(name: str, **sizes: int) -> Inputs:
    """Seeded inputs. The text models take `batch` and `tokens`; piper takes `tokens`."""
    return _RECIPES[name].inputs(**sizes)


def path(name: str) -> Path:
    """The model's file, fetched or exported on first use."""
    target = CACHE / f"{name}.onnx"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            _RECIPES[name].write(Path(folder, target.name))
            np.savez(Path(folder, f"{name}.inputs.npz"), **inputs(name))
            # The model goes last, so that it is never there without its weights and inputs.
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == target.name):
                file.replace(CACHE / file.name)
    return target


def names_from_command_line(description: str | None) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(MODELS)}")
    return names or list(MODELS)


if __name__ == "__main__":
    for chosen in names_from_command_line(__doc__):
        print(path(chosen))
