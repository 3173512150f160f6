import json

import pytest

from graphdbg.engine import kernel_set
from support.command_line import batch, graphdbg
from support.models import parse, save

FUSED = "g (float[64] x) => (float[64] y) { y = com.microsoft.FastGelu(x) }"


@pytest.fixture
def record(tmp_path):
    def record(**changes):
        """Records a session, then changes keys of its header. None removes one."""
        model, path = save(parse(FUSED, com_microsoft=1), tmp_path), tmp_path / "run.jsonl"
        assert batch(model, "disasm", "c", "p y", options=["--record", path]).code == 0
        header, *entries = path.read_text().splitlines()
        kept = {k: v for k, v in (json.loads(header) | changes).items() if v is not None}
        path.write_text("\n".join([json.dumps(kept), *entries, ""]))
        return path

    return record


def test_a_recording_replays_on_the_kernels_that_it_states(record):
    assert graphdbg("replay", record()).code == 0
    assert graphdbg("replay", record(kernels=[])).code == 1
    assert kernel_set.kernels_in_use() == kernel_set.AVAILABLE


def test_one_that_states_none_runs_vendor_ops_on_onnxruntime(record):
    kernel_set.use_kernels([])
    try:
        path = record(kernels=None)
    finally:
        kernel_set.use_kernels(kernel_set.KNOWN)
    done = graphdbg("replay", path, "--json")
    assert done.code == 0
    assert "opaque" in done.out


def test_numpy_stands_in_for_compiled_kernels_that_are_not_there(record, monkeypatch):
    path = record(kernels=sorted(kernel_set.KNOWN))
    before = kernel_set.kernels_in_use()
    with monkeypatch.context() as patch:
        patch.setattr(kernel_set, "AVAILABLE", frozenset({kernel_set.VENDOR_OPS}))
        done = graphdbg("replay", path)
    kernel_set.use_kernels(before)
    assert done.code == 0
    assert "made with the compiled kernels" in done.out + done.err


def test_kernels_of_a_later_release_are_refused_by_name(record):
    done = graphdbg("replay", record(kernels=["abacus"]))
    assert done.code == 2
    assert "lacks the kernels abacus" in done.err
