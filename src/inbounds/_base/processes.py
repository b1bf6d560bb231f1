"""Start a program in a child process, wait for it, and leave nothing of it running."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from inbounds._base.systems import kill_tree

LOG_LIMIT = 1 << 20  # bytes kept from each end of a log
SMALL_READ = 1 << 12  # bytes
POLL_SECONDS = 0.02
END = b"\0the end of an inbounds log\0"

CHILD = Path(__file__).with_name("child.py")


class Setup(NamedTuple):
    """A call that a process makes before the script: see `child.py` and `Workspace.run`."""

    function: str  # "module:function"
    argument: str


class Exit(NamedTuple):
    returncode: int  # negative for a signal
    timed_out: bool
    seconds: float
    log: str
    was_stopped: bool  # by us, so that `returncode` says nothing about the program


# Asked many times a second, with whether the first process has exited. True ends the run.
Watch = Callable[[bool], bool]


def under_child(command: Sequence[str], setup: Setup | None = None) -> list[str]:
    """The command line that has `child.py` run `script args` or `-m module args`."""
    return [sys.executable, "-u", str(CHILD), *(setup or Setup("", "")), *command]


def run(
    argv: Sequence[str],
    *,
    env: Mapping[str, object] | None = None,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    watch: Watch = lambda has_exited: has_exited,
) -> Exit:
    """Run a command with no standard input, until `watch` says that it is over or time is up.

    `env` is added to this process's environment. A value of None removes a variable.
    """
    merged = {**os.environ, "PYTHON_COLORS": "0", "PYTHONUNBUFFERED": "1", **(env or {})}
    variables = {name: str(value) for name, value in merged.items() if value is not None}

    started = time.monotonic()
    timed_out = False
    with _Log() as log:
        process = spawn(argv, variables, cwd, log.inlet)
        try:
            while not (timed_out or watch(process.poll() is not None)):
                time.sleep(POLL_SECONDS)
                is_late = timeout is not None and time.monotonic() - started > timeout
                timed_out = is_late and process.poll() is None
            was_stopped = process.poll() is None
        finally:
            kill_tree(process)
    seconds = time.monotonic() - started
    return Exit(process.returncode, timed_out, seconds, str(log), was_stopped)


def spawn(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | os.PathLike[str] | None,
    output: int,
) -> subprocess.Popen[bytes]:
    """Start the leader of a new session, which a terminal's Ctrl-C does not reach."""
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=cwd,
        env=env,
        start_new_session=True,
    )


class _Log:
    """A pipe, and the two ends of all that came through it. An endless log fills no disk."""

    def __init__(self) -> None:
        self._outlet, self.inlet = os.pipe()
        self._head, self._tail = bytearray(), bytearray()
        self._left_out = 0

    def __enter__(self) -> "_Log":
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        # A process that got away may hold the pipe open for good, so the reader is told to stop.
        os.write(self.inlet, END)
        self._reader.join()
        os.close(self._outlet)
        os.close(self.inlet)

    def _read(self) -> None:
        unsure = b""  # it may be the start of END
        while True:
            data, is_over, _ = (unsure + os.read(self._outlet, LOG_LIMIT)).partition(END)
            if is_over:
                return self._keep(data)
            self._keep(data[: -len(END)])
            unsure = data[-len(END) :]
            if len(data) < SMALL_READ:  # waking up for every line would slow the script
                time.sleep(0.002)

    def _keep(self, data: bytes) -> None:
        room = LOG_LIMIT - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._left_out += max(0, len(self._tail) - LOG_LIMIT)
        del self._tail[:-LOG_LIMIT]

    def __str__(self) -> str:
        gap = f"\n[{self._left_out} bytes left out]\n".encode() if self._left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")
