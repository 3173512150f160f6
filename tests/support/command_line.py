"""Runs the graphdbg command, in this process or as its own."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from graphdbg.cli.main import run

GRAPHDBG = str(Path(sys.executable).with_name("graphdbg"))


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def replies(self):
        return [json.loads(line, parse_constant=_refuse) for line in self.out.splitlines()]


def graphdbg(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = run([str(argument) for argument in arguments])
    return Done(code, out.getvalue(), err.getvalue())


def batch(model, *commands, options=(), as_json=True):
    """`graphdbg MODEL --batch -ex ...`, in this process."""
    steps = [part for command in commands for part in ("-ex", command)]
    return graphdbg(model, "--batch", *["--json"] * as_json, *options, *steps)


def spawn(*arguments, stdin="", **options):
    command = [GRAPHDBG, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stderr)
