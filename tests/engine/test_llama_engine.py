"""llama.cpp as an engine: compare, bisect, repro, sweep and profile on GGUF files."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from support.command_line import graphdbg
from support.faulty_engines import StretchingLlama
from support.gguf_files import needs_llama, quantize, write_gguf

pytestmark = needs_llama
IDS = {"input_ids": [[1, 5, 9, 33, 7, 8, 90, 4, 17]]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    wide = write_gguf(folder / "f16.gguf", dtype="F16", hidden_size=256, intermediate_size=256)
    quantize(wide, folder / "q4_k.gguf")
    write_gguf(folder / "experts.gguf", "qwen3moe", dtype="Q8_0")
    write_gguf(folder / "gemma.gguf", "gemma2", dtype="BF16")
    return {file.stem: file for file in folder.iterdir()}


@pytest.fixture(scope="module")
def quantised(files):
    return Session(files["q4_k"], IDS)


@pytest.mark.parametrize("name", ["f16", "q4_k", "experts", "gemma"])
def test_a_healthy_model_raises_no_alarm(files, name):
    session = Session(files[name], IDS)
    compared = session.compare("llama.cpp")
    assert not compared.has_finding and compared.matched > 40 and not compared.not_checked
    found = session.bisect(engine_options={"flash_attn": "False", "repack": "off", "type_k": "F32"})
    assert (found.verdict, found.not_checked) == ("agrees", ())


@pytest.mark.parametrize(
    ("switch", "tensor", "first"),
    [("repack", "ffn_up-1", "ffn_up-1"), ("flash_attn", "kqv_out-0", "Vcur-0_reshape")],
)
def test_a_fault_beneath_the_rounding_is_placed_and_cured(quantised, switch, tensor, first):
    found = quantised.bisect(engine=StretchingLlama(switch, tensor))
    assert (found.verdict, found.settings) == ("optimizer", {switch: "off"})
    assert found.nodes[-1] == tensor and first in found.nodes
    assert quantised.compare(StretchingLlama(switch, tensor)).judgement.findings[0].node == tensor


def test_a_coarse_cache_is_named_and_the_cure_works_in_llama_cpp(files, tmp_path):
    import llama_cpp

    session = Session(files["f16"], IDS)
    found = session.bisect(engine_options={"type_k": "q4_0"}, out=tmp_path)
    assert (found.verdict, found.settings) == ("precision", {"type_k": "f16"})
    assert "kq-0" in found.nodes and found.workaround.endswith("f16.gguf --cache-type-k f16")
    script = tmp_path / "run.py"
    assert found.reproduced and "Mismatched" in run(script).stderr
    script.write_text(script.read_text().replace("q4_0", "f16"))
    assert "the fault is gone" in run(script).stdout

    def error(kind):
        options = {"type_k": kind, "flash_attn": True, "logits_all": True, "verbose": False}
        llama = llama_cpp.Llama(str(files["f16"]), n_threads=1, n_threads_batch=1, **options)
        llama.eval(IDS["input_ids"][0])
        return np.abs(llama.scores[:9] - session.outputs()["logits"][0]).max()

    session.continue_()
    assert 10 * error(llama_cpp.GGML_TYPE_F16) < error(llama_cpp.GGML_TYPE_Q4_0)


def run(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True)


def test_options_that_it_refuses_get_their_cure_and_blame_no_node(quantised):
    found = quantised.bisect(engine_options={"type_v": "q8_0", "flash_attn": "off"})
    assert (found.verdict, found.nodes, found.settings) == ("refused", (), {"type_v": "f16"})
    assert "requires flash_attn" in found.symptom


def test_a_refusal_is_no_all_clear_though_the_plainest_run_is_wrong_too(files):
    """Its heads are narrower than a block, which only flash attention checks."""
    found = Session(files["gemma"], IDS).bisect(engine_options={"type_k": "q8_0"})
    assert (found.verdict, found.settings) == ("refused", {"type_k": "f16"})


@pytest.mark.parametrize("name", ["f16", "experts"])
def test_a_generation_agrees_or_parts_only_by_rounding(files, name):
    compared = Session(files[name], {"input_ids": [[5]]}, generate=12).compare("llama.cpp")
    assert not compared.has_finding and max(compared.steps.errors) < 0.2
    assert len(compared.steps.errors) == 12


def test_a_fault_of_the_later_steps_is_found_inside_one(files):
    engine = StretchingLlama("repack", "ffn_out-0", tokens=[1])
    compared = Session(files["q4_k"], IDS, generate=3).compare(engine)
    assert (compared.faults[0].node, compared.steps.inspected > 0) == ("ffn_out-0", True)


def test_repro_forces_edited_inputs_into_the_real_run(files, tmp_path):
    session = Session(files["f16"], IDS)
    session.until("Qcur-1_3")
    session.set("$in0[0, 0, 0] = inf")
    written = session.repro(tmp_path)
    assert written.fault in ("nan", "inf") and written.reproduced
    assert "llama.cpp agrees" in session.repro(tmp_path, "kq-0", "attn_out-0").message
    session.set("`blk.1.ffn_up.weight`[0] = 1")
    with pytest.raises(GraphdbgError, match="cannot be given the edited blk"):
        session.repro(tmp_path, "ffn_up-1")


def test_repro_takes_a_later_step_with_its_cache(files, tmp_path):
    session = Session(files["f16"], IDS, generate=3)
    session.break_("kq-1", condition="$iter == 2")
    session.continue_()
    assert "llama.cpp agrees" in session.repro(tmp_path, "kq-1", "attn_out-1").message


def test_a_users_engine_gets_the_file_and_no_node_is_blamed(files, quantised, tmp_path):
    (engine := tmp_path / "engine.py").write_text(
        "import numpy as np, llama_cpp\n"
        "def run(path, inputs, scale='1'):\n"
        "    llama = llama_cpp.Llama(path, logits_all=True, verbose=False, n_threads_batch=1)\n"
        "    llama.eval(ids := inputs['input_ids'][0].tolist())\n"
        "    return {'logits': llama.scores[None, : len(ids)] * np.float32(scale)}\n"
    )
    assert not quantised.compare(engine).has_finding
    found = quantised.bisect(engine=engine, engine_options={"scale": "2"}, out=tmp_path / "bug")
    assert (found.verdict, found.nodes, found.reproduced) == ("kernel", (), True)
    assert "runs only the whole" in found.notes[0]


def test_sweep_and_profile_use_it(files, quantised, tmp_path):
    np.savez(tmp_path / "one.npz", **IDS)
    swept = graphdbg("sweep", files["q4_k"], tmp_path, "--against", "llama.cpp", "--jobs", 1)
    assert (swept.code, "1 input passed" in swept.out) == (0, True)
    counts = {row.name: row.count for row in quantised.profile(runtime=True, runs=2).rows}
    assert (counts["MUL_MAT"], counts["FLASH_ATTN_EXT"]) == (2 * 7 + 1, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_type_k": "f16"}, "did you mean type_k"),
        ({"type_v": "q3"}, "must be one of f16, f32"),
        ({"threads": "many"}, "a number of threads"),
    ],
)
def test_a_wrong_option_is_refused(quantised, options, message):
    with pytest.raises(GraphdbgError, match=message):
        quantised.bisect(engine_options=options)


def test_a_cache_that_is_narrower_in_one_layer_raises_no_alarm(tmp_path, monkeypatch):
    """Without flash attention, llama.cpp pads each layer's values to the widest."""

    def narrow(weights):
        weights.update({x: weights[x][:16] for x in ("blk.1.attn_k.weight", "blk.1.attn_v.weight")})

    class Deci(gguf.GGUFWriter):
        """Llama, but for the heads that each layer may have its own number of."""

        def add_key_value(self, key, value, *kinds):
            value = "deci" if key == "general.architecture" else value
            super().add_key_value(key.replace("llama.", "deci."), value, *kinds)

    monkeypatch.setattr(gguf, "GGUFWriter", Deci)
    settings = {"llama.attention.head_count_kv": [2, 1]}
    file = write_gguf(tmp_path / "m.gguf", edit=narrow, settings=settings)
    compared = Session(file, IDS, generate=3).compare("llama.cpp")
    assert not compared.has_finding
