"""Run a script in a fresh interpreter and say how it ended."""

import contextlib
import enum
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from inbounds._base import errors
from inbounds.diagnose.child import end_descendants
from inbounds.diagnose.guard import SIDES, Side

LOG_LIMIT = 1 << 20  # bytes kept from each end of a log


class Kind(enum.StrEnum):
    """How a run ended. Each member equals its text, so ``kind == "clean"`` works."""

    CLEAN = "clean"
    PYTHON_ERROR = "Python error"
    CUDA_FAULT = "CUDA fault"
    SIGNAL = "abort or signal"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True)
class Outcome:
    """The result of :func:`isolate`.

    Attributes:
        kind: how it ended. "unavailable" means that the experiment could not be run here: a module
            or the GPU is missing, or guard pages could not be had.
        reason: the line of the log, or the signal or limit, that decided ``kind``.
        returncode: the exit status, negative for a signal.
        seconds: the time from start to end.
        log: standard output and error, interleaved. Of a long log, the first and last MiB.
    """

    kind: Kind
    reason: str
    returncode: int
    seconds: float
    log: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}" if self.reason else str(self.kind)


# The driver's words for errors that poison a context, then the libraries' words for meeting one.
_FAULTS = (
    re.compile(
        "an illegal memory access was encountered|an illegal instruction was encountered"
        "|misaligned address|device-side assert triggered|unspecified launch failure"
        "|operation not supported on global/shared address space|hardware stack error"
        "|invalid program counter"
    ),
    re.compile(
        "CUDA_ERROR_(?:ILLEGAL_ADDRESS|LAUNCH_FAILED)|cudaErrorIllegalAddress"
        r"|CU(?:BLAS|DNN)_STATUS_EXECUTION_FAILED\w*"
    ),
)
_UNAVAILABLE = re.compile(
    r"^(?:ModuleNotFoundError|ImportError|[\w.]*GuardUnavailable):|^inbounds guard pages:"
    "|Torch not compiled with CUDA|No CUDA GPUs are available|Found no NVIDIA driver"
    "|NVIDIA driver on your system is too old|CUDA driver version is insufficient"
)
# The first unindented line after a traceback's frames is the exception.
_EXCEPTION = re.compile(r'^  File ".*\n(?:[ \t].*\n)*(\S.*)', re.MULTILINE)


def isolate(
    script: str | os.PathLike[str],
    *args: object,
    env: Mapping[str, object] | None = None,
    timeout: float | None = 300,
    guard: Side | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> Outcome:
    """Run a Python script in a process of its own, so that its crash cannot hurt this one.

    Whatever the script started in its process group is ended when it ends, when time runs out, and
    on Ctrl-C. It has no standard input.

    Args:
        script: the file to run, with this interpreter.
        *args: its arguments. Each is passed as ``str(argument)``; no shell is involved.
        env: variables to add to this process's environment. A value of None removes one.
        timeout: the time limit in seconds, or None for no limit.
        guard: run it under :func:`guard_pages`, with this side.
        cwd: its working directory.

    Raises:
        FileNotFoundError: if there is no such script.
    """
    path = Path(script).absolute()
    if not path.is_file():
        raise FileNotFoundError(f"`script` is {os.fspath(script)!r}, but there is no such file.")
    if timeout is not None and not timeout > 0:
        raise errors.ArgumentError(f"`timeout` is {timeout}. Pass a positive number of seconds.")
    if guard is not None:
        errors.one_of("guard", guard, SIDES)
    # -P keeps this folder off the child's path. The child then puts the script's folder there.
    command = [sys.executable, "-u", "-P", str(Path(__file__).with_name("child.py")), guard or ""]
    variables = {**os.environ, "PYTHON_COLORS": "0", **(env or {})}

    started = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*command, str(path), *map(str, args)],
            stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=cwd, start_new_session=True,
            env={name: str(value) for name, value in variables.items() if value is not None},
        )  # fmt: skip
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            finished = process.poll() is not None
        finally:
            _end(process)
        log = _read(output)
    if finished:
        kind, reason = classify(process.returncode, log)
    else:
        kind, reason = Kind.TIMEOUT, f"still running after {timeout:g} s"
    return Outcome(kind, reason, process.returncode, time.monotonic() - started, log)


def classify(returncode: int, log: str) -> tuple[Kind, str]:
    """The kind of ending, and the evidence for it."""
    if returncode == 0:
        return Kind.CLEAN, ""
    # Indented lines quote source code, which may well mention a fault that did not happen.
    lines = [line for line in log.splitlines() if line and not line[0].isspace()]
    # A fault comes first: it often ends in an abort or in an unrelated exception.
    for pattern in _FAULTS:
        if fault := pattern.search("\n".join(lines)):
            return Kind.CUDA_FAULT, fault.group()
    if returncode < 0:
        names = {member.value: member.name for member in signal.Signals}
        return Kind.SIGNAL, names.get(-returncode, f"signal {-returncode}")
    exceptions = _EXCEPTION.findall(log)
    for line in (*lines[-1:], *exceptions[-1:]):
        if _UNAVAILABLE.search(line):
            return Kind.UNAVAILABLE, line
    return Kind.PYTHON_ERROR, exceptions[-1] if exceptions else f"exit status {returncode}"


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        end_descendants(process.pid)
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _read(output: IO[bytes]) -> str:
    skipped = output.seek(0, os.SEEK_END) - 2 * LOG_LIMIT
    output.seek(0)
    data = output.read(LOG_LIMIT)
    if skipped > 0:
        data += f"\n[{skipped} bytes left out]\n".encode()
        output.seek(skipped, os.SEEK_CUR)
    return (data + output.read(LOG_LIMIT)).decode(errors="replace")
