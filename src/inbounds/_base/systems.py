"""What Linux, macOS and Windows do differently with processes."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

# The signals by which a terminal or a scheduler asks a program to end.
ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is such a thing as a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Run a program in place of this one. Windows cannot, so there this one waits for it."""
    if sys.platform != "win32":
        os.execve(argv[0], list(argv), env)
    signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the program too
    sys.exit(subprocess.call(argv, env=env))


def is_running(pid: int) -> bool:
    """A process that has ended is not, even if nobody has collected its status yet."""
    if sys.platform == "win32":
        return f'"{pid}"' in _output_of("tasklist", "/FI", f"PID eq {pid}", "/FO", "CSV")
    if sys.platform != "linux":
        return _output_of("ps", "-o", "stat=", "-p", str(pid)).strip()[:1] not in ("", "Z")
    try:
        return _status(pid)[0] not in b"ZX"
    except (OSError, IndexError):
        return False


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    """With its descendants. Some, like torchrun's workers, have left its group."""
    if sys.platform == "win32":
        if process.poll() is None:
            _output_of("taskkill", "/F", "/T", "/PID", str(process.pid))
    else:
        for pid in _descendants(process.pid) if process.returncode is None else ():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        lines = _output_of("ps", "-A", "-o", "pid=", "-o", "ppid=").splitlines()
        return {int(pid): int(parent) for pid, parent in map(str.split, lines)}
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(folder.name)] = int(_status(int(folder.name))[1])
    return parents


def _status(pid: int) -> list[bytes]:
    """Linux's fields for a process, from its state and its parent on."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
