"""What the tests call in a child process, which has to import it by name."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from graphdbg.engine.errors import OpError


def echo(value):
    return value


def chatter():
    print("from Python")
    os.write(1, b"from native code\n")
    return sys.stdin.read()


def refuse():
    raise OpError("no")


def abort():
    os.kill(os.getpid(), signal.SIGABRT)


def hang(pid_file):
    """Starts a process of its own first, and writes the ids of both."""
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    draft = Path(f"{pid_file}.draft")
    draft.write_text(f"{os.getpid()} {helper.pid}")
    draft.rename(pid_file)
    time.sleep(60)


def hang_in_native_code():
    ctypes.PyDLL(None).sleep(60)  # It keeps the interpreter's lock.


def count_kernel_sessions():
    from graphdbg.engine.formats.onnx.runners import kernel_process

    return len(kernel_process._sessions)
