"""How much of a script a diagnosis saw, which is what its all-clear is worth."""

from dataclasses import dataclass

# How a run can end, besides at a limit, which goes by the name of its option.
END = "end"
FAILURE = "failure"
INTERRUPT = "interrupt"


@dataclass(frozen=True)
class Coverage:
    """What was seen, and what was left out.

    Attributes:
        calls: how many calls the first run watched, in all its processes.
        steps: how many optimizer steps it finished.
        processes: in how many processes it saw calls.
        watched_to: where it stopped: ``"end"``, ``"failure"``, ``"interrupt"``, or the limit
            ``"seconds"``, ``"steps"`` or ``"timeout"``.
        followed_to: likewise for the pass that follows the script unwatched, if there was one.
        followed_steps: how many optimizer steps that pass finished.
        followed_seconds: how long it took.
        left_out: the detectors that did not look, and whatever else went unseen.
        limits: the name and the value of each limit that was in force.
    """

    calls: int
    steps: int
    processes: int
    watched_to: str
    followed_to: str | None = None
    followed_steps: int = 0
    followed_seconds: float = 0.0
    left_out: tuple[str, ...] = ()
    limits: tuple[tuple[str, float], ...] = ()

    @property
    def complete(self) -> bool:
        """Whether every detector watched the whole script."""
        return self.watched_to == END and self.followed_to in (None, END) and not self.left_out

    @property
    def summary(self) -> str:
        """The rest of a line that begins "NOTHING FOUND"."""
        seen = f"in {_count(self.calls, 'call')}"
        if self.steps:
            seen += f" ({_count(self.steps, 'step')})"
        if self.processes > 1:
            seen += f" of {self.processes} processes"
        parts = [f"{seen}, {self._until(self.watched_to)}"]

        if self.followed_to:
            extent = f"{self.followed_seconds:,.0f} s"
            if self.followed_steps:
                extent += f" ({_count(self.followed_steps, 'step')})"
            parts.append(f"followed unwatched for {extent}, {self._until(self.followed_to)}")
        if self.left_out:
            parts.append(f"left out: {', '.join(self.left_out)}")
        return "; ".join(parts)

    def _until(self, ending: str) -> str:
        if ending in (END, FAILURE):
            return f"to the {ending}"
        if ending == INTERRUPT:
            return "until Ctrl-C"
        value = dict(self.limits).get(ending)
        return f"until `--{ending}{'' if value is None else f' {value:g}'}`"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
