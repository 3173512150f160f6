"""Runs cases on a Dask cluster. Each thread of a Dask worker keeps a child process, as here."""

import logging
import pickle
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.storage.manifests import installed_version
from .fingerprints import of_data
from .work import Case, Fault, Job, Outcome
from .workers import Children, Workers

_CONNECT_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 60
_RECOUNT_SECONDS = 1
_version = cache(installed_version)


class ClusterWorkers(Workers):
    def __init__(self, job: Job, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise GraphdbgError("--scheduler needs Dask: pip install 'graphdbg[dask]'") from None
        if not address.strip():  # Dask would start a cluster of its own.
            raise GraphdbgError("--scheduler needs an address, such as tls://HOST:8786")
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except Exception as error:  # Dask's errors have no common base.
            advice = "; DASK_CONFIG names the file with the TLS settings" * ("tls" in address)
            reason = f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}{advice}"
            raise GraphdbgError(f"cannot reach a Dask scheduler at {address}: {reason}") from None
        self._job, self._sweep_id = job, uuid.uuid4().hex
        self._threads, self._next_count, self._last_seen = 0, 0.0, monotonic()
        self._killed_worker = distributed.KilledWorker

    def count(self) -> int:
        """Workers come and go."""
        if (now := monotonic()) >= self._next_count:
            self._next_count = now + _RECOUNT_SECONDS
            try:
                self._threads = sum(self._client.nthreads().values())
            except Exception as error:  # Dask's errors have no common base.
                raise GraphdbgError(f"the scheduler has gone: {error}") from None
            if self._threads:
                self._last_seen = now
            elif now - self._last_seen > _SECONDS_WITHOUT_WORKERS:
                raise GraphdbgError(
                    f"the cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s"
                )
        return max(1, self._threads)

    def submit(self, case: Case) -> Any:
        case = replace(case, hashes=case.path and of_data(case.path))
        work = pickle.dumps((self._job, case))  # Another version might misread it.
        return self._client.submit(_examine, self._sweep_id, _version(), work, pure=False)

    def result(self, future: Any) -> Outcome | None:
        try:
            return future.result(_RECOUNT_SECONDS)
        except TimeoutError:
            self.count()
            return None
        except self._killed_worker:
            return Outcome((Fault("error", "each Dask worker that took this input has died"),))
        except GraphdbgError as error:
            raise GraphdbgError(f"on a Dask worker: {error}") from None
        except Exception as error:
            raise GraphdbgError(
                f"the cluster has failed: {type(error).__name__}: {error}; "
                "the scheduler and each worker need this version of graphdbg"
            ) from None

    def close(self) -> None:
        with suppress(Exception):
            self._client.run(_release, self._sweep_id, on_error="ignore")
        with suppress(Exception):
            self._client.close()


# The rest runs on the Dask workers.

_IDLE_SECONDS = 120  # A sweep that is killed cannot release its children.
_lock = threading.Lock()
_children: dict[str, Children] = {}
_expiries: dict[str, threading.Timer] = {}


def _examine(sweep_id: str, version: str, work: bytes) -> Outcome:
    if version != (installed := _version()):
        raise GraphdbgError(f"graphdbg is version {installed} there, and {version} here")
    job, case = pickle.loads(work)
    with _lock:
        children = _children.setdefault(sweep_id, Children(job))
        if sweep_id in _expiries:
            _expiries[sweep_id].cancel()
        expiry = threading.Timer(2 * job.timeout + _IDLE_SECONDS, _release, [sweep_id])
        _expiries[sweep_id], expiry.daemon = expiry, True
        expiry.start()
    return children.examine(case)


def _release(sweep_id: str) -> None:
    with _lock:
        if sweep_id in _children:
            _expiries.pop(sweep_id).cancel()
            _children.pop(sweep_id).close()
