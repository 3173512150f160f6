import shutil
import subprocess
import sys
import zipfile

import pytest

from graphdbg.sample_graphs import samples
from support.paths import ROOT

PACKAGES = ("cli", "debugger", "engine", "sample_graphs")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that an old build folder cannot hide a missing file."""
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_has_every_file_under_one_name(wheel):
    expected = {
        f"graphdbg/{path.relative_to(ROOT).as_posix()}"
        for name in PACKAGES
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_every_sample_runs_from_the_wheel(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    code = f"""
import graphdbg.cli.main as command
assert command.__file__.startswith({str(tmp_path)!r})
for name in {list(samples())}:
    assert command.run([name, "--batch", "-ex", "continue"]) == 0
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished") == len(samples())


def test_the_exported_names_are_deliberate():
    import graphdbg.debugger
    import graphdbg.engine

    assert graphdbg.debugger.__all__ == ["GraphdbgError", "Session", "Stop"]
    assert graphdbg.engine.__all__ == ["GraphdbgError", "custom_op"]
