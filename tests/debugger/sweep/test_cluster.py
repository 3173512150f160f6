"""On a real Dask cluster, which these tests start on the loopback address."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import distributed
import psutil

from support.command_line import GRAPHDBG, graphdbg
from support.data_sets import PLANTED, embedder, failures_of, two_hundred

DASK = sys.executable, "-m", "dask"
LOCAL = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def cluster(folder):
    """Yields the address and the processes of two workers."""
    file = folder / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(
            started(*DASK, "scheduler", *LOCAL, "--port=0", f"--scheduler-file={file}")
        )
        worker = [*DASK, "worker", *LOCAL, f"--scheduler-file={file}", "--nthreads=1", "--no-nanny"]
        workers = [
            stack.enter_context(started(*worker, f"--local-directory={folder}")) for _ in range(2)
        ]
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, workers


def test_a_cluster_gives_the_same_results_even_if_a_worker_is_killed(tmp_path, monkeypatch):
    with cluster(tmp_path) as (address, workers):
        monkeypatch.chdir(tmp_path)  # The workers were started elsewhere.
        embedder(".")
        arguments = ["sweep", "model.onnx", str(two_hundred(Path("data"))), "--json"]
        (local,) = graphdbg(*arguments).replies
        assert failures_of(local) == PLANTED
        assert graphdbg(*arguments, "--scheduler", address).replies == [local]
        assert not any(psutil.Process(worker.pid).children() for worker in workers)

        journal = Path("out/sweep.jsonl")
        command = [GRAPHDBG, *arguments, "--scheduler", address, "--out", "out"]
        with started(*command, stdout=subprocess.PIPE) as sweep:
            wait_until(lambda: journal.exists() and journal.read_text().count("\n") > 20)
            sweep.send_signal(signal.SIGSTOP)
            workers[0].kill()
            assert journal.read_text().count("\n") < 200
            sweep.send_signal(signal.SIGCONT)
            assert json.loads(sweep.communicate(timeout=120)[0]) == local


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("graphdbg.debugger.sweep.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        done = graphdbg("sweep", embedder(tmp_path), "--random", 1, "--scheduler", address)
    assert (done.code, "cannot reach a Dask scheduler" in done.err) == (2, True)


def test_without_dask_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "graphdbg[dask]" in graphdbg("sweep", "mlp", "--random", 1, "--scheduler", "").err
