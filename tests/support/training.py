"""Runs a training script under the watcher, in a fork of one process that has imported torch."""

import multiprocessing
import os
import runpy
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphdbg.debugger import Session
from graphdbg.debugger.capture.running import Watching, outcome

START = """
import torch
from torch import nn
from torch.nn import functional as F
torch.manual_seed(0)
"""
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, "torch._dynamo", "graphdbg.debugger.capture.watch.pytorch.replaying"]
)


def write_script(*parts):
    Path("train.py").write_text("\n".join(map(textwrap.dedent, (START, *parts))))


def _run(folder, settings):
    import torch

    from graphdbg.debugger.capture.watch.notes import Notes
    from graphdbg.debugger.capture.watch.pytorch.hooks import watch

    os.chdir(folder)
    torch.set_num_threads(1)
    notes = settings and Notes(settings | {"pid": os.getppid()})
    if notes:
        watch(torch, notes)
    error = None
    try:
        with suppress(SystemExit):
            model = runpy.run_path(str(folder / "train.py"), run_name="__main__")["model"]
            np.savez("weights.npz", **{k: x.double() for k, x in model.state_dict().items()})
    except Exception as raised:
        error = raised
    if notes:
        notes.ending.tell(error)
    elif error:
        raise error


def _in_fork(settings):
    Path("weights.npz").unlink(missing_ok=True)
    process = _FORKS.Process(target=_run, args=(Path.cwd(), settings))
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


def trained_weights():
    """Those of the script's `model`, if its last run came to the end."""
    return dict(np.load("weights.npz")) if Path("weights.npz").exists() else None


def train_alone(*parts):
    write_script(*parts)
    _in_fork(None)
    return trained_weights()


def watch_training(*parts, when=None, stops_on=("nan", "inf"), copies=True, keeps_all=False):
    write_script(*parts)
    scratch = Path(f"scratch-{len([*Path().glob('scratch-*')])}").absolute()
    scratch.mkdir()
    watching = Watching(keeps_all, 1 << 30, stops_on, when, copies)
    _in_fork(watching.settings(scratch))
    return outcome(scratch, Path("capture"), watching, 0)


def opened(watched):
    capture = watched.captures[0]
    return Session(capture.model, [capture.inputs] if len(np.load(capture.inputs)) else [])


def diagnosed(watched):
    return opened(watched).diagnose(capture=watched.captures[0]).judgement
