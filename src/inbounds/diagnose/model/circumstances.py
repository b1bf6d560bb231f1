"""What a report says besides its finding: how much was seen, on what, and what was handed on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Coverage:
    """How much of the script was seen.

    Attributes:
        calls: how many calls were watched.
        steps: how many optimizer steps ended in that time.
        stopped_by: what stopped the watching early, such as a limit. None if nothing did.
        processes: how many processes were watched.
        followed_seconds: how long the script was also run unwatched, to see whether it fails.
        followed_to_end: whether that run came to the script's end without a failure.
        followed_steps: how many optimizer steps ended in that run.
        followed_until: what stopped that run, such as a limit or Ctrl-C, if anything did.
        left_out: a few words for each part of the script that could not be watched.
    """

    calls: int
    steps: int = 0
    stopped_by: str | None = None
    processes: int = 1
    followed_seconds: float | None = None
    followed_to_end: bool = False
    followed_steps: int = 0
    followed_until: str | None = None
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    """What the script ran on.

    Attributes:
        versions: the name and version of Python, PyTorch, CUDA and the libraries that matter.
        gpus: the name of each GPU that the script could see. Empty if it used none.
    """

    versions: tuple[tuple[str, str], ...]
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Repro:
    """What came of ``--repro``.

    Attributes:
        script: the script that was written, or None if there is none.
        confirmed: whether it was run, and failed in the same way.
        detail: how it fails, or why there is none.
    """

    script: str | None
    confirmed: bool
    detail: str
