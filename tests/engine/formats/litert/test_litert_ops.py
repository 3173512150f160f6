"""Each op that graphdbg defines, against LiteRT's reference kernel for it."""

from importlib.metadata import version

import numpy as np
import pytest

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.litert.ops.registry import OPS
from support.litert_files import run_on_litert
from support.litert_op_cases import CASES, FORMS, Draw, write_case

SEEDS = 8
PAIRS = [(op, form) for op in CASES for form in ("float", *FORMS[op]) if form != "same"]
PAIRS.remove(("QUANTIZE", "float"))
# These need other ops around them.
TESTED_ELSEWHERE = {"DENSIFY", "VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE"}
# The reference kernel's window stops one channel short, and the others have only a builtin one.
NO_SOUND_REFERENCE = {"LOCAL_RESPONSE_NORMALIZATION", *(op for op in CASES if "STABLEHLO" in op)}
if version("ai-edge-litert").startswith("2.3."):  # Its reference kernels lack these, or are off.
    NO_SOUND_REFERENCE |= {"ELU", "CEIL", "ROUND", "SUM"}
    PAIRS.remove(("ELU", "int8"))


def test_every_builtin_op_has_cases():
    assert {op for op in OPS if op.isupper()} - TESTED_ELSEWHERE == set(CASES)


@pytest.mark.parametrize(("op", "form"), PAIRS)
def test_it_agrees_with_the_reference_kernel(tmp_path, op, form):
    path = tmp_path / "case.tflite"
    kernels = "builtin" if op in NO_SOUND_REFERENCE else "reference"
    for seed in range(SEEDS):
        case = CASES[op](Draw(seed))
        inputs = write_case(path, op, case, form)
        model, expected = load_model(path), run_on_litert(path, inputs, kernels)
        dispatcher, about = Dispatcher(model), f"seed {seed}, {case.options}"
        assert dispatcher.definition(model.nodes[0]).runs_on == "instructions", about
        first, *later = (Machine(dispatcher, inputs).run() for _ in range(3))
        for name, theirs in expected.items():
            ours = first[name]
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), about
            if model.graph.quantisation_of(name):
                assert np.abs(ours.astype(int) - theirs).max(initial=0) <= 1, about
            else:
                np.testing.assert_allclose(ours, theirs, 2e-5, 2e-5, err_msg=about)
            for run in later:  # By a recipe.
                np.testing.assert_array_equal(run[name], ours, about)
