"""On a real Dask cluster, which these tests start on the loopback address."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import distributed
import psutil
import pytest

from support.command_line import GRAPHDBG, graphdbg
from support.data_sets import PLANTED, embedder, failures_of, two_hundred
from support.paths import ROOT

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
            reply = json.loads(sweep.communicate(timeout=120)[0])
            assert reply == local | {"files": [str(journal)]}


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


def test_the_documented_cluster_lets_in_only_those_with_the_key(tmp_path, monkeypatch):
    if not (shutil.which("openssl") or os.environ.get("GRAPHDBG_CI")):
        pytest.skip("it needs openssl")
    monkeypatch.chdir(tmp_path)
    setup, commands = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/reference/cluster.md").read_text(), re.S
    )
    subprocess.run(["sh", "-ec", setup], check=True, capture_output=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    commands = commands.replace("HOST:8786", "HOST").replace("HOST", f"127.0.0.1:{port}")
    scheduler, worker, _ = (line.split()[2:] for line in commands.splitlines())
    keyed = os.environ | {"DASK_CONFIG": "dask.yaml"}
    sweep = [GRAPHDBG, "sweep", "mlp", "--random=2", f"--scheduler=tls://127.0.0.1:{port}"]
    with (
        started(*DASK, *scheduler, env=keyed) as first,
        started(*DASK, *worker, "--host=127.0.0.1", "--nthreads=1", env=keyed),
    ):
        wait_until(
            lambda: port in [c.laddr.port for c in psutil.Process(first.pid).net_connections()]
        )
        assert "2 inputs passed" in subprocess.check_output(sweep, env=keyed, text=True)
        assert {c.laddr.ip for c in psutil.Process(first.pid).net_connections()} == {"127.0.0.1"}
        refused = subprocess.run(sweep, capture_output=True, text=True)
        assert (refused.returncode, "TLS settings" in refused.stderr) == (2, True)
        with pytest.raises(OSError, match=r"Timed out|closed"):
            distributed.Client(f"tcp://127.0.0.1:{port}", timeout=1)
