"""Builds small ONNX models, fetches real ones, and runs onnxruntime for expected values."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

MINILM = "Xenova/all-MiniLM-L6-v2"


def parse(graph_text, opset=18, **other_opsets):
    """A model from the graph part of ONNX text. Write a domain's dots as underscores."""
    opsets = {"": opset} | {name.replace("_", "."): v for name, v in other_opsets.items()}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{graph_text}")


def save(model, folder, name="model.onnx"):
    path = Path(folder, name)
    onnx.save(model, path)
    return path


def run_onnxruntime(model, inputs):
    """The outputs by name, from unoptimised kernels. `model` is a proto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs)))


def relative_l2(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def hub_file(repo, filename):
    """Skips the test only if the hub cannot be reached and the file is not cached."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(repo, filename))
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


def minilm_path(filename="model.onnx"):
    return hub_file(MINILM, f"onnx/{filename}")


def minilm_inputs(batch=2, tokens=16):
    """Seeded token ids, with the last quarter of the last row padded."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    mask = np.ones_like(ids)
    mask[-1, tokens - tokens // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
