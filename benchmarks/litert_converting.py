"""The steps of `litert_minilm.py` that need litert-torch and ai-edge-quantizer, and its source.

python litert_converting.py convert FOLDER
python litert_converting.py quantise FOLDER RECIPE OUT.tflite [RULES.json]
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128
SENTENCES = {
    "example": "The central bank raised interest rates by half a point to fight inflation.",
    "unseen": "Photosynthesis converts light into chemical energy, which plants then store.",
}
CALIBRATION = ["How do I reset my password?", "She plays the violin.", "Stocks fell on Monday."]
RECIPES = {"dynamic": "dynamic_wi8_afp32", "static": "static_wi8_ai8"}


def tokenised(text: str) -> dict[str, np.ndarray]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    batch = tokenizer([text], padding="max_length", max_length=TOKENS, return_tensors="np")
    names = "input_ids", "attention_mask"
    return {f"args_{at}": batch[name].astype(np.int32) for at, name in enumerate(names)}


def build() -> tuple[Any, tuple[Any, ...]]:
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = AutoModel.from_pretrained(MINILM)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.bert(input_ids, attention_mask).last_hidden_state

    example = tokenised(SENTENCES["example"]).values()
    return Encoder().eval(), tuple(torch.from_numpy(array).long() for array in example)


def convert(folder: Path) -> None:
    import litert_torch  # pyright: ignore[reportMissingImports]

    for name, text in SENTENCES.items():
        np.savez(folder / f"{name}.npz", **tokenised(text))  # pyright: ignore[reportArgumentType]
    litert_torch.convert(*build()).export(str(folder / "float.tflite"))


def quantise(folder: Path, name: str, target: str, rules: str | None = None) -> None:
    from ai_edge_quantizer import quantizer, recipe  # pyright: ignore[reportMissingImports]

    more = json.loads(Path(rules).read_text(encoding="utf-8")) if rules else []
    tool = quantizer.Quantizer(str(folder / "float.tflite"))
    tool.load_quantization_recipe([*getattr(recipe, RECIPES[name])(), *more])
    samples = {"serving_default": list(map(tokenised, [SENTENCES["example"], *CALIBRATION]))}
    ranges = tool.calibrate(samples) if tool.need_calibration else None
    tool.quantize(ranges).export_model(target, overwrite=True)


if __name__ == "__main__":
    step, folder, *rest = sys.argv[1:]
    {"convert": convert, "quantise": quantise}[step](Path(folder), *rest)
