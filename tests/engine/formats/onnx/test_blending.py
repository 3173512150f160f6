"""Any choice of sites, in any conversion of any graph, must give a sound model."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization import QuantFormat, QuantType

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.execution.walk import walk
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx.restoring.blending import Blend
from graphdbg.engine.formats.onnx.restoring.saving import save_blend
from graphdbg.engine.formats.onnx.restoring.sites import Sites
from graphdbg.engine.pairing.sides import Side
from graphdbg.engine.pairing.structure import ByStructure
from support.conversions import anonymous, build, halved, normal, quantised, run

INPUTS = {"x": normal(20, 20)}
NODES = [
    "MatMul({a}, w{at})",
    "MatMul({a}, shared)",
    "Gemm<transB = 1>({a}, w{at}, bias)",
    "Add({a}, shift)",
    "Add({a}, {b})",
    "Mul({a}, {b})",
    "Max({a}, {b})",
    "Relu({a})",
    "Sigmoid({a})",
    "Softmax({a})",
    "Transpose({a})",
    "Identity({a})",
    "Cast<to = 1>({a})",
]
UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
CONVERSIONS = {
    "float16": lambda model, folder: halved(model, node_block_list=["T1", "T2"]),
    "qdq": lambda model, folder: quantised(model, folder, INPUTS),
    "dynamic": lambda model, folder: quantised(model, folder, None, weight_type=QuantType.QUInt8),
    "operators": lambda model, folder: quantised(
        model, folder, INPUTS, quant_format=QuantFormat.QOperator, **UNSIGNED
    ),
}


@st.composite
def models(draw):
    names, lines = ["x"], []
    weights = {"shared": normal(20, 20, scale=0.2), "bias": normal(20), "shift": normal(20, seed=1)}
    for at in range(draw(st.integers(2, 7))):
        form = draw(st.sampled_from(NODES))
        lines.append(f"t{at} = " + form.format(a=names[-1], b=draw(st.sampled_from(names)), at=at))
        names.append(f"t{at}")
        weights[f"w{at}"] = normal(20, 20, seed=at + 1, scale=0.2)
    text = "\n".join([*lines, f"y = MatMul({names[-1]}, shared)"])
    used = {name: value for name, value in weights.items() if name in text}
    return build(f"(float[20, 20] x) => (float[20, 20] y) {{ {text} }}", **used)


def watched(proto):
    side = Side(Dispatcher(load_model(proto)))
    walk(Machine(side.dispatcher, INPUTS), side)
    return side


def here(model):
    return Machine(Dispatcher(model), INPUTS).run()["y"]


@pytest.mark.parametrize("conversion", CONVERSIONS)
@settings(max_examples=15)
@given(original=models(), data=st.data())
def test_any_blend_is_sound(tmp_path, conversion, original, data):
    converted = anonymous(CONVERSIONS[conversion](original, tmp_path))
    sites, file = Sites(ByStructure(watched(converted), watched(original))), tmp_path / "blend.onnx"

    def written(choice):
        blend = Blend(sites, frozenset(choice))
        save_blend(blend, file)
        onnx.checker.check_model(file, full_check=True)
        assert np.array_equal(here(blend.runnable()[0]), here(load_model(file)))
        return run(file, INPUTS)

    assert np.array_equal(written([]), run(converted, INPUTS))
    assert np.allclose(written(sites.all), run(original, INPUTS), rtol=1e-5, atol=1e-6)
    some = written(site for site in sites.all if data.draw(st.booleans()))
    worst = np.linalg.norm(run(converted, INPUTS) - run(original, INPUTS))
    assert np.linalg.norm(some - run(original, INPUTS)) <= 3 * worst + 1e-5
