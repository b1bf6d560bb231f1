"""Start a script in a child process, wait for it, and leave nothing of it running."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

LOG_LIMIT = 1 << 20  # bytes kept from each end of a log

# -P keeps this folder off the child's path. The child then puts the script's folder there.
INTERPRETER = (sys.executable, "-u", "-P")
CHILD = Path(__file__).with_name("child.py")


class Setup(NamedTuple):
    """A call that the child makes before the script: see `child.py`."""

    function: str  # "module:function"
    argument: str


class Exit(NamedTuple):
    returncode: int  # negative for a signal
    timed_out: bool
    seconds: float
    log: str


def run(
    command: Sequence[str],
    *,
    setup: Setup | None = None,
    env: Mapping[str, object] | None = None,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> Exit:
    """Run `script args` or `-m module args` with this interpreter, and no standard input.

    `env` is added to this process's environment. A value of None removes a variable.
    """
    arguments = [*(setup or Setup("", "")), *command]
    merged = {**os.environ, "PYTHON_COLORS": "0", **(env or {})}
    variables = {name: str(value) for name, value in merged.items() if value is not None}

    started = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = spawn(arguments, variables, cwd, output)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            timed_out = process.poll() is None
        finally:
            _kill(process)
        log = _read_both_ends(output)
    return Exit(process.returncode, timed_out, time.monotonic() - started, log)


def spawn(
    arguments: Sequence[str],
    env: Mapping[str, str],
    cwd: str | os.PathLike[str] | None,
    output: IO[bytes],
) -> subprocess.Popen[bytes]:
    """Start `child.py` as the leader of a new process group."""
    return subprocess.Popen(
        [*INTERPRETER, str(CHILD), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=cwd,
        env=env,
        start_new_session=True,
    )


def kill_descendants(root: int) -> None:
    """Also those in sessions of their own, like torchrun's workers, which a group kill misses."""
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(status.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(status.parent.name))

    descendants = children.pop(root, [])
    for pid in descendants:
        descendants += children.pop(pid, [])
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        kill_descendants(process.pid)
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _read_both_ends(output: IO[bytes]) -> str:
    skipped = output.seek(0, os.SEEK_END) - 2 * LOG_LIMIT
    output.seek(0)
    data = output.read(LOG_LIMIT)
    if skipped > 0:
        data += f"\n[{skipped} bytes left out]\n".encode()
        output.seek(skipped, os.SEEK_CUR)
    return (data + output.read(LOG_LIMIT)).decode(errors="replace")
