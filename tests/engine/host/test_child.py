import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from graphdbg.engine.errors import OpError
from graphdbg.engine.host.child import Child, Crashed, TimedOut
from support import child_calls


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


def test_arrays_of_every_layout_and_dtype_come_back_equal(child):
    matrix = np.arange(1 << 18, dtype=np.float32).reshape(512, 512)
    odd = [np.ones(3, ml_dtypes.bfloat16), np.array(["é"], object), np.array(2), np.ones((0, 2))]
    for array in [matrix, matrix.T, matrix[::3, 1:], np.broadcast_to(matrix[0], (2, 512)), *odd]:
        np.testing.assert_array_equal(child.call(child_calls.echo, array), array, strict=True)


def test_an_error_is_raised_here_and_the_child_stays(child):
    pid = child.call(os.getpid)
    with pytest.raises(OpError, match="no"):
        child.call(child_calls.refuse)
    with pytest.raises(RuntimeError, match="invalid literal"):
        child.call(int, "x")
    assert child.call(os.getpid) == pid != os.getpid()


def test_what_a_call_prints_goes_to_the_log_alone(child, capfd):
    assert child.call(child_calls.chatter) == ""
    assert sorted(child.log().splitlines()) == ["from Python", "from native code"]
    assert capfd.readouterr() == ("", "")
    child.call(os.getpid)
    assert child.log() == ""


def test_threads_get_their_own_answers(child):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: child.call(abs, -n), range(50))) == list(range(50))


def test_a_crash_names_its_signal_and_the_next_call_works(child):
    with pytest.raises(Crashed, match="crashed with SIGABRT"):
        child.call(child_calls.abort)
    with pytest.raises(Crashed, match="exit code 3"):
        child.call(sys.exit, 3)
    assert child.call(abs, -1) == 1


def test_the_time_limit_holds_in_native_code(child):
    with pytest.raises(TimedOut, match=r"no answer in 0\.5 s"):
        child.call(child_calls.hang_in_native_code, seconds=0.5)
    assert child.call(abs, -1, seconds=60) == 1


def test_a_child_that_was_killed_between_calls_is_not_the_next_calls_crash(child):
    os.kill(pid := child.call(os.getpid), signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert child.call(abs, -1) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_with_no_main_guard_leaves_no_process_behind(tmp_path, ending):
    script, pid_file = tmp_path / "script.py", tmp_path / "pids"
    script.write_text(f"""
import signal, sys
sys.path.append({str(Path(child_calls.__file__).parents[1])!r})
signal.signal(signal.SIGINT, signal.default_int_handler)
from graphdbg.engine.host.child import Child
from support.child_calls import hang
child = Child()
try:
    child.call(hang, sys.argv[1])
except KeyboardInterrupt:
    print(child.call(abs, -7))
""")
    with subprocess.Popen([sys.executable, script, pid_file], stdout=subprocess.PIPE) as parent:
        eventually(pid_file.exists)
        parent.send_signal(ending)
        assert parent.communicate()[0] == (b"7\n" if ending == signal.SIGINT else b"")
    eventually(lambda: not any(map(is_running, pid_file.read_text().split())))
