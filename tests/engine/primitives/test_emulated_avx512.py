"""Runs the kernels' tests on the AVX-512 source, for processors that lack those instructions."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from graphdbg.engine import compiled

HERE = Path(__file__).parent
_TESTS = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("graphdbg.engine.compiled._kernels", sys.argv[1])
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
assert module.choose(16) == "AVX-512 VNNI"
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


@pytest.mark.skipif(
    compiled.INSTRUCTIONS not in ("AVX2", "AVX-512") or not shutil.which("gcc"),
    reason="it needs GCC and AVX2, and with VNNI the other tests run the real instructions",
)
def test_the_integer_kernels_are_exact_on_sixteen_lanes(tmp_path):
    sources, module = HERE.parents[2] / "engine/compiled", tmp_path / "_kernels.so"
    flags = ["-shared", "-fPIC", "-O1", "-w", "-Wno-psabi", "-ffp-contract=off", "-pthread"]
    flags += ["-include", HERE.parents[1] / "support/emulated_avx512.h"]
    files = [sources / f"{name}.c" for name in ("avx2", "avx512", "module", "pool")]
    include = f"-I{sysconfig.get_path('include')}"
    subprocess.run(["gcc", *flags, include, *files, "-o", module], check=True)
    tests = HERE / "test_quantised_kernels.py"
    subprocess.run([sys.executable, "-c", _TESTS, module, tests], check=True)
