import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from graphdbg.engine import compiled
from graphdbg.sample_graphs import samples
from support.paths import ROOT

PACKAGES = ("cli", "debugger", "engine", "sample_graphs")
FOR_TESTS = ("benchmarks", "docs", "tests")
BUILT = shutil.ignore_patterns("__pycache__", "*.so")


def files_in(root, folders):
    paths = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix() for path in paths if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """Built from a copy, so that an old build folder cannot hide a missing file."""
    source = tmp_path_factory.mktemp("source")
    for name in (*PACKAGES, *FOR_TESTS):
        shutil.copytree(ROOT / name, source / name, ignore=BUILT)
    for name in (
        "pyproject.toml",
        "MANIFEST.in",
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "Makefile",
    ):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--no-isolation"]  # The wheel is made from the sdist.
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    return source / "dist"


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


def test_the_tests_run_from_the_sdist(dist, tmp_path):
    subprocess.run(["tar", "-xf", next(dist.glob("*.tar.gz"))], cwd=tmp_path, check=True)
    (source,) = tmp_path.iterdir()
    assert files_in(source, FOR_TESTS) == files_in(ROOT, FOR_TESTS)
    # These need the helpers, the fixtures, the docs and the files at the top.
    chosen = ["tests/test_released_surface.py", "tests/test_docs.py", "-k", "surface or link"]
    command = [sys.executable, "-m", "pytest", "-q", *chosen]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_wheel_has_every_file_under_one_name(wheel):
    files = (name for name in files_in(ROOT, PACKAGES) if not name.endswith((".c", ".h", ".so")))
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    built = {name for name in names if name.endswith(".so")}
    assert names - built == {f"graphdbg/{name}" for name in files}
    assert built or not compiled.native


def test_without_a_compiler_it_installs_and_numpy_computes(dist, tmp_path):
    subprocess.run(["tar", "-xf", next(dist.glob("*.tar.gz"))], cwd=tmp_path, check=True)
    (source,) = tmp_path.iterdir()
    build = [sys.executable, "-m", "build", "--no-isolation", "--wheel"]
    no_compiler = os.environ | {"CC": str(tmp_path / "missing")}
    subprocess.run(build, cwd=source, env=no_compiler, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), tmp_path, "zip")
    code = """
import graphdbg.cli.main as command
command.run(["mlp", "--batch", "-ex", "continue", "-ex", "info"])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "finished" in done.stdout, done.stderr
    assert ["kernels", "NumPy"] in [line.split() for line in done.stdout.splitlines()]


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
