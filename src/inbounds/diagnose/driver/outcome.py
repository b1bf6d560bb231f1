"""How a run ended, judged from its exit status and its log."""

import re
import signal
from dataclasses import dataclass, field

from inbounds._base.backports import StrEnum
from inbounds._base.processes import Exit


class Kind(StrEnum):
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
# How launchers and loaders say that a process of theirs was killed. SIGTERM is their own doing.
_SIGNAL_IN_WORKER = re.compile(
    r"(?:Signal \d+ \(|terminated with signal |died with <Signals\.)(?!SIGTERM)(SIG\w+)"
    r"|is killed by signal: (?!Terminated)([\w ]+)"
)
_ENDED_BY_LAUNCHER = re.compile(r"(?:Terminating|Sending) process (\d+) (?:via|closing) signal")


def judge(ended: Exit, timeout: float | None) -> Outcome:
    returncode = ended.returncode
    if ended.timed_out:
        kind, reason = Kind.TIMEOUT, f"still running after {timeout:g} s"
    else:
        returncode = 0 if ended.was_stopped else returncode
        kind, reason = classify(returncode, ended.log)
    return Outcome(kind, reason, returncode, ended.seconds, ended.log)


def is_unavailable(line: str) -> bool:
    return _UNAVAILABLE.search(line) is not None


def signal_in_worker(log: str) -> str | None:
    found = _SIGNAL_IN_WORKER.search(log)
    return (found[1] or found[2]) if found else None


def ended_by_launcher(log: str) -> set[int]:
    """The ids of the processes that were ended only because another had failed."""
    return set(map(int, _ENDED_BY_LAUNCHER.findall(log)))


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
        if is_unavailable(line):
            return Kind.UNAVAILABLE, line
    return Kind.PYTHON_ERROR, exceptions[-1] if exceptions else f"exit status {returncode}"
