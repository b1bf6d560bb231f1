"""Leave nothing of a run. Also a program, which does that when its parent has ended in any way.

It imports nothing of the package, so that it starts in a few milliseconds.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

VARIABLE = "INBOUNDS_WORKSPACE"  # every process of a run has it, with the folder as its value
OWNER = "INBOUNDS_OWNER"  # the same for a process that is to be ended, but has no overlay
PATIENCE = 10.0  # seconds to wait for killed processes, which may be giving a GPU back


def end_processes(workspace: Path) -> None:
    """Kill them, those that have left their parent and their session too, and wait."""
    if sys.platform != "linux":  # nothing else shows a process's variables
        return
    deadline = time.monotonic() + PATIENCE
    sessions: set[int] = set()
    while (pids := _processes_of(workspace, sessions)) and time.monotonic() < deadline:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _processes_of(workspace: Path, sessions: set[int]) -> list[int]:
    """A process can overwrite its variables, so whatever shares a session with one counts too."""
    marks = {os.fsencode(f"{name}={workspace}") for name in (VARIABLE, OWNER)}
    living = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, _, _, session = (process / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state not in b"ZX":
                living[int(process.name)] = int(session)
                if marks.intersection((process / "environ").read_bytes().split(b"\0")):
                    sessions.add(int(session))
    return [pid for pid, session in living.items() if session in sessions]


def remove_shared_memory(workspace: Path) -> None:
    """What the run made there, and did not live to remove."""
    with contextlib.suppress(FileNotFoundError):
        for name in set((workspace / "run/shared").read_bytes().split(b"\0")) - {b""}:
            Path("/dev/shm", os.fsdecode(name)).unlink(missing_ok=True)


def remove(folder: Path) -> None:
    """With its read-only folders. No link is followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder)


if __name__ == "__main__":
    os.read(0, 1)  # a byte from the parent, or the end of the pipe if it has died
    end_processes(Path(sys.argv[1]))
    remove_shared_memory(Path(sys.argv[1]))
    remove(Path(sys.argv[1]))
