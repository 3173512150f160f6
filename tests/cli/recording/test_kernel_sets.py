"""A recording says which kernels and which version of graphdbg made it."""

import json

import pytest

from graphdbg.cli.recording import replay
from graphdbg.engine import kernel_set
from support.command_line import batch, graphdbg
from support.kernels import needs_compiled, numpy_kernels
from support.models import parse, save

FUSED = "g (float[64] x) => (float[64] y) { y = com.microsoft.FastGelu(x) }"


@pytest.fixture
def record(tmp_path):
    def record(**changes):
        """Records a session, then changes keys of its header. None removes one."""
        model, path = save(parse(FUSED, com_microsoft=1), tmp_path), tmp_path / "run.jsonl"
        assert batch(model, "disasm", "cont", "p y", options=["--record", path]).code == 0
        header, *entries = path.read_text().splitlines()
        kept = {k: v for k, v in (json.loads(header) | changes).items() if v is not None}
        path.write_text("\n".join([json.dumps(kept), *entries, ""]))
        return path

    return record


@needs_compiled
def test_a_recording_replays_on_the_kernels_that_it_states(record, monkeypatch):
    with numpy_kernels():
        path = record()
    seen, first_difference = [], replay._Replay.first_difference
    monkeypatch.setattr(
        replay._Replay,
        "first_difference",
        lambda self: seen.append(kernel_set.is_compiled) or first_difference(self),
    )
    assert graphdbg("replay", path).code == 0
    assert graphdbg("replay", record(kernels=["compiled", "vendor-ops"])).code == 0
    assert seen == [False, True]
    assert kernel_set.is_compiled


def test_numpy_stands_in_for_compiled_kernels_that_are_not_there(record, monkeypatch):
    with numpy_kernels():
        path = record(kernels=["compiled"])
        monkeypatch.setattr(kernel_set, "INSTRUCTIONS", None)
        done = graphdbg("replay", path)
    assert done.code == 0
    assert "made with the compiled kernels" in done.out + done.err


def test_a_result_that_differs_from_another_versions_says_so(record, monkeypatch):
    monkeypatch.setattr(replay, "installed_version", lambda: "9.0")
    path = record(graphdbg=None)
    assert "recorded it" not in graphdbg("replay", path).out
    path.write_text(path.read_text().replace('"shape": [64]', '"shape": [63]'))
    done = graphdbg("replay", path)
    assert done.code == 1
    assert "graphdbg 0.1.0 recorded it, and this is 9.0" in done.out
    assert graphdbg("replay", path, "--json").replies[-1]["recorded_by"] == "0.1.0"


def test_commands_are_recorded_by_their_full_names(record):
    entries = map(json.loads, record().read_text().splitlines()[1:])
    assert [entry["command"] for entry in entries] == ["disasm", "continue", "print y"]
