"""Full disks, endless files and mistyped settings lose nothing in silence."""

import os
import resource
import subprocess
import tomllib

import pytest

from graphdbg.cli.config import Config
from graphdbg.cli.language.words import numbered_lines
from support.command_line import GRAPHDBG, batch, graphdbg, spawn

ALIASES = '[alias]\n# Mine.\nseven = "print 7"\n'


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "graphdbg").mkdir()
    return tmp_path / "graphdbg" / "config.toml"


@pytest.mark.parametrize(
    "typo", ["precison = 3\n", "precision = 99\n", "keys = [1]\n", "[aliass]\na = 'step'\n"]
)
def test_a_bad_entry_costs_only_itself_and_is_saved_as_it_was(config_file, typo):
    config_file.write_text(f"pager = false\n{typo}{ALIASES}step = 'next'\n")
    done = batch("mlp", "seven", "alias eight = print 8", "config color off", "config save")
    assert (done.code, done.err.count("warning: ")) == (0, 2)
    saved = config_file.read_text()
    assert all(part in saved for part in (typo, ALIASES, "step = 'next'", "pager = false"))
    assert tomllib.loads(saved)["color"] is False
    assert batch("mlp", "eight").replies[0]["value"]["data"] == 8


@pytest.mark.parametrize(
    "fault", [b"precision = \n", b"version = 2\n", b"# \xff\n", b"alias = 1\n"]
)
def test_a_file_that_cannot_be_read_is_not_saved_over(config_file, fault):
    config_file.write_bytes(content := fault + ALIASES.encode())
    [reply] = batch("mlp", "config save").replies
    assert "nothing is saved" in reply["error"]
    assert config_file.read_bytes() == content


def test_saving_keeps_what_another_session_saved_and_a_link(config_file, tmp_path):
    config_file.symlink_to(tmp_path / "dotfile")
    config_file.write_text(f"\ufeffColour = true\n{ALIASES}Old = 'step'\n".replace("\n", "\r\n"))
    earlier = Config()
    assert earlier.read(config_file) == []
    changes = ["alias old =", "alias eight = print 8", "config color off", "config save"]
    assert batch("mlp", *changes, options=["-nx"]).code == 0
    earlier.set_alias("nine", "print 9")
    earlier.save(config_file)
    now = Config()
    assert now.read(config_file) == []
    assert ([*now.aliases], now.color) == (["seven", "eight", "nine"], False)
    assert config_file.is_symlink()


@pytest.mark.parametrize(
    "arguments",
    ["mlp --batch --json -ex step", "mlp --batch -ex step", "scan mlp --json", "samples", "--help"],
)
def test_output_to_a_full_disk_exits_2_with_one_line(arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([GRAPHDBG, *arguments.split()], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.endswith(b"error: cannot write the output: No space left on device\n")
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", ["mlp --batch -ex c -ex help -ex list", "compare mlp mlp"])
def test_a_recording_that_breaks_off_exits_2(tmp_path, arguments):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    options = {"preexec_fn": small_disk, "cwd": tmp_path, "env": environment}
    done = spawn(*arguments.split(), "--record", "run.jsonl", **options)
    assert done.code == 2
    assert "run.jsonl has stopped: File too large" in done.err
    assert "cut short" in graphdbg("replay", tmp_path / "run.jsonl").out


@pytest.mark.parametrize("arguments", ["mlp --batch -x /dev/zero", "replay /dev/zero"])
def test_an_endless_file_is_refused(arguments):
    done = graphdbg(*arguments.split())
    assert done.code == 2
    assert "at most 256 MB" in done.err


def test_a_script_may_be_a_pipe():
    assert spawn("mlp", "--batch", "-x", "/dev/stdin", stdin="p 6 * 7").out.count("42") == 1


def test_an_endless_config_file_is_only_a_warning(config_file):
    config_file.symlink_to("/dev/zero")
    done = batch("mlp", "step")
    assert done.code == 0
    assert "at most 1 MB" in done.err


def test_an_endless_line_of_input_is_refused():
    with open("/dev/zero") as zeros:
        done = subprocess.run([GRAPHDBG, "mlp"], stdin=zeros, capture_output=True, text=True)
    assert done.returncode == 2
    assert "standard input: a line may have at most 10,000,000 characters" in done.stderr


def test_lines_keep_their_numbers_across_blank_ones():
    assert [*numbered_lines("\n a b\n \n\nc\nd")] == [(2, "a b"), (5, "c"), (6, "d")]
