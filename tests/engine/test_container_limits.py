"""Memory and cores are counted within the limits of the process's control groups."""

import os

import pytest

from graphdbg.engine.host import limits, threads

GB = 1 << 30
V1 = "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One of 64 cores and 256 GB, with these groups and files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 256, "SC_PAGE_SIZE": GB}.get)
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "own")

    def write(memberships, files):
        for name, content in (files | ({"own": memberships} if memberships else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n".replace("\n\n", "\n"))

    return write


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (None, {}, (256, 64)),
        ("0::/", {"memory.max": 2 * GB, "cpu.max": "150000 100000"}, (2, 2)),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (256, 64)),
        (
            "0::/pod/job",
            {"pod/memory.max": GB, "pod/job/memory.max": 8 * GB, "pod/job/cpu.max": "500 1000"},
            (1, 1),
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 4 * GB,
                "cpu/cpu.cfs_quota_us": 300000,
                "cpu/cpu.cfs_period_us": 100000,
            },
            (4, 3),
        ),
        (
            V1,
            {
                "memory/docker/abc/memory.limit_in_bytes": 9223372036854771712,
                "cpu/docker/abc/cpu.cfs_quota_us": -1,
                "cpu/docker/abc/cpu.cfs_period_us": 100000,
            },
            (256, 64),
        ),
    ],
)
def test_the_tightest_limit_holds(machine, memberships, files, expected):
    machine(memberships, files)
    assert (limits.usable_memory() // GB, limits.usable_cores()) == expected


@pytest.mark.parametrize(("chosen", "expected"), [("", 2), ("64", 64)])
def test_threads_keep_to_the_quota_unless_the_user_chose(machine, monkeypatch, chosen, expected):
    machine("0::/", {"cpu.max": "200000 100000"})
    for name in threads._CHOOSERS:
        monkeypatch.setenv(name, chosen)
    monkeypatch.setattr(threads, "_chosen_count", None)
    monkeypatch.setattr(threads, "_loaded_blas", lambda: {"num_threads": 64})
    monkeypatch.setattr("threadpoolctl.threadpool_limits", lambda count: None)
    assert threads.thread_count() == expected
