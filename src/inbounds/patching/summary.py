"""`inbounds run --summary`: as a process ends, it says which routes took calls."""

import atexit
import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator

from inbounds._base.ranks import rank_from_environment
from inbounds._base.workers import Identity, around_each_worker
from inbounds.patching.switch import Patch


class Summary:
    """Only the command's first process speaks when it has nothing to list."""

    def __init__(self, first_process: int) -> None:
        self.first_process = first_process
        self.switch: Patch | None = None  # until torch is imported
        self._said: Counter[str] = Counter()
        atexit.register(self._say)
        around_each_worker(self._in_worker)

    def _calls(self) -> Counter[str]:
        return self.switch.calls if self.switch else Counter()

    @contextlib.contextmanager
    def _in_worker(self, identity: Identity) -> Iterator[None]:
        self._said = self._calls()  # a fork inherits its parent's
        try:
            yield
        finally:
            self._say(f" in child {'.'.join(map(str, identity))}")

    def _say(self, where: str = "") -> None:
        calls, self._said = self._calls() - self._said, self._calls()
        if (rank := rank_from_environment()) != "0" or "RANK" in os.environ:
            where += f" in rank {rank}"
        if calls:
            counts = ", ".join(f"{name} {count:,}" for name, count in calls.most_common())
            sys.stderr.write(f"inbounds: calls by route{where}: {counts}\n")
        elif os.getpid() == self.first_process:
            sys.stderr.write("inbounds: no route took a call in the first process\n")
        sys.stderr.flush()
