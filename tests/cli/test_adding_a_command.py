"""One description gives a command its usage, parsing, completion and subcommand."""

import re
from dataclasses import dataclass

import pytest

from graphdbg.cli.config import Config
from graphdbg.cli.language.table import COMMANDS, command, find_command
from graphdbg.cli.language.usage import Parameter, Usage
from graphdbg.cli.output.streams import TextOutput
from graphdbg.cli.prompt.completion import complete
from graphdbg.cli.render.lines import line
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell
from graphdbg.cli.subcommands import SUBCOMMANDS, also_subcommand, list_subcommands
from graphdbg.debugger import GraphdbgError
from support.command_line import batch, graphdbg


@dataclass(frozen=True)
class Mended:
    given: dict
    has_finding: bool


@pytest.fixture(autouse=True)
def restore_the_tables():
    before = [(table, dict(table)) for table in (COMMANDS, SUBCOMMANDS)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)


@pytest.fixture
def mend():
    usage = Usage(
        Parameter("[ORIGINAL]", like="MODEL"),
        Parameter("-o FILE", "Where it goes.", name="out"),
        Parameter("[--error E]", like="R"),
        "[--metric l2|cosine]",
        "[--mask EXPR]",
        "[--keep NAME]...",
        "[--provider NAME]",
        "[--fail-on-it]",
    )

    @also_subcommand("mend a model", "Mend MODEL.")
    @command("mend", "Diagnose", lambda result, view: [line("mended")], usage)
    def mend(shell, original=None, **options):
        """Mend the model."""
        return Mended({"original": original, **options}, "fail_on_it" in options)


def test_the_prompt_and_the_subcommand_read_the_same(mend):
    typed = 'mend "a b" -o x --error=0.5 --metric L2 --mask x > 0 --keep a --keep b --provider P'
    flags = ["-o", "x", "--error", "0.5", "--metric", "L2", "--mask", "x > 0", "--provider", "P"]
    done = graphdbg("mend", "mlp", "a b", *flags, "--keep", "a", "--keep", "b", "--json")
    expected = {"original": '"a b"', "out": "x", "error": 0.5, "metric": "l2", "mask": "x > 0"}
    expected |= {"keep": ["a", "b"], "provider": "P"}
    assert batch("mlp", typed).replies[0]["given"] == done.replies[0]["given"] == expected


def test_the_exit_codes(mend):
    assert graphdbg("mend", "mlp", "-o", "x").code == 0
    assert graphdbg("mend", "mlp", "-o", "x", "--fail-on-it").code == 1
    assert graphdbg("mend", "mlp").code == 2
    assert graphdbg("mend", "mlp", "-o", "x", "--error", "-1").code == 2


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("mend", "give -o FILE"),
        ("mend -o", "-o needs a value"),
        ("mend -o x --metrik l2", "there is no option --metrik; did you mean --metric"),
        ("mend -o x --error big", "expected a number"),
    ],
)
def test_bad_arguments_are_named(mend, typed, message):
    assert message in batch("mlp", typed).replies[0]["error"]


def test_help_and_completion_know_it(mend):
    assert "mend [ORIGINAL] -o FILE [--error E]" in batch("mlp", "help mend", as_json=False).out
    assert re.search(r"-o FILE +Where it goes", graphdbg("mend", "--help").out)
    assert re.search(r"graphdbg mend MODEL \[ORIGINAL\] +mend a model", list_subcommands())
    shell = Shell(Launch(), TextOutput(Config()))
    offered = {"mend atten": "attention", "mend --met": "--metric", "mend --metric c": "cosine"}
    for typed, name in offered.items():
        assert [match.name for match in complete(shell, typed)] == [name]


def test_a_prefix_means_the_one_command_that_it_fits_or_that_the_others_extend():
    for name in ("generate", "scan-all", "contrast", "info grid"):
        command(name, "Graph", lambda result, view: [])(lambda shell: None)
    meanings = {"ge": "generate", "sca": "scan", "scan-": "scan-all", "info gri": "info grid"}
    assert {typed: find_command(typed)[0].name for typed in meanings} == meanings
    with pytest.raises(GraphdbgError, match=r"ambiguous: it may be .*continue, contrast"):
        find_command("con")


def test_a_saved_alias_outlives_a_new_command_of_its_name(mend, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "graphdbg").mkdir()
    (tmp_path / "graphdbg" / "config.toml").write_text('[alias]\nmend = "print 7"\n')
    assert batch("mlp", "mend").replies[0]["value"]["data"] == 7
