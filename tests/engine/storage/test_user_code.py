"""The one loader of a user's Python file."""

import sys

import pytest

from graphdbg.engine.errors import GraphdbgError
from graphdbg.engine.storage.user_code import UserCode, own_files, trusting_only


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def project(folder, width):
    folder.mkdir(exist_ok=True)
    (folder / "net_layers.py").write_text(f"WIDTH = {width}\n")
    (folder / "net.py").write_text("import net_layers, tomlkit\nwidth = lambda: net_layers.WIDTH\n")
    return folder / "net.py"


def test_two_folders_each_get_their_own_modules(tmp_path):
    codes = [UserCode(project(tmp_path / name, width)) for name, width in (("a", 1), ("b", 2))]
    assert [code.function("width")() for code in codes] == [1, 2]


def test_a_file_that_is_run_again_sees_the_edits_of_its_imports(tmp_path):
    assert UserCode(project(tmp_path, 1)).function("width")() == 1
    assert UserCode(project(tmp_path, 100)).function("width")() == 100


def test_the_own_files_include_late_imports_and_no_library(tmp_path):
    file = project(tmp_path, 1)
    (tmp_path / "net_late.py").write_text("")
    file.write_text(file.read_text() + "def late():\n    import net_late, colorsys\n")
    code = UserCode(file)
    assert [path.name for path in own_files(file)] == ["net.py", "net_layers.py"]
    with code.running():
        code.function("late")()
    assert [path.name for path in own_files(file)] == ["net.py", "net_late.py", "net_layers.py"]


def test_it_runs_like_a_script_and_keeps_standard_output_clean(tmp_path, capsys):
    file = tmp_path / "script.py"
    file.write_text("import argparse\nargparse.ArgumentParser().parse_args()\nprint('hello')\n")
    UserCode(file)
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0\n", "script.py:2: ZeroDivisionError"),
        ("\n\ndef (\n", "script.py:3: SyntaxError"),
        ("raise SystemExit(3)\n", "script.py:1: SystemExit: 3"),
        ("def rnu(): ...\n", r"must define run\(x\)"),
    ],
)
def test_a_fault_in_it_is_located(tmp_path, source, message):
    (tmp_path / "script.py").write_text(source)
    with pytest.raises(GraphdbgError, match=message):
        UserCode(tmp_path / "script.py").function("run", "run(x)")


def test_a_file_that_is_not_trusted_does_not_run(tmp_path):
    with trusting_only([]), pytest.raises(GraphdbgError, match="--trust"):
        UserCode(project(tmp_path, 1))
