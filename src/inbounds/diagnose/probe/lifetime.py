"""A process's name, which is the same in every run, and its beginning and end, however it was made.

A launcher's worker is named by its rank, a child of `multiprocessing` by its place among its
siblings, and any other by its script. The first process has the empty name.
"""

import atexit
import contextlib
import enum
import functools
import itertools
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from inbounds._base.ranks import rank_among_several
from inbounds._base.systems import at_fork
from inbounds._base.workers import Identity, around_each_process
from inbounds.diagnose.model.events import LoaderWorkerStarted, Traceback
from inbounds.diagnose.model.journal import STATE, Journal, State

PARENT = "INBOUNDS_STRAND"  # the variable in which a process leaves its name for its children


class Role(enum.Enum):
    WORKER = enum.auto()  # runs the user's program, and is watched
    HELPER = enum.auto()  # loads data, or imports the script again for `multiprocessing`
    BARE_FORK = enum.auto()  # made by `os.fork`, and so far not by `multiprocessing`


class Lifetime:
    """Set `on_role` to hear of a fork or a new role, and `on_end` to hear of the end."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.on_role: Callable[[], None] = lambda: None
        self.on_end: Callable[[BaseException | None], None] = self._report_error
        self._has_ended = False

        self.role = Role.HELPER if "from multiprocessing." in sys.orig_argv[-1] else Role.WORKER
        if "--multiprocessing-fork" in sys.orig_argv:
            self.role = Role.HELPER
        self.strand = os.environ.get(PARENT, "")
        if self.role == Role.WORKER:
            os.environ[PARENT] = self.strand = self._claim(_name_by_command())
        self._base = self.strand

        journal.name_process(self.strand)
        journal.set_rank(rank_among_several())
        journal.record_crashes()
        atexit.register(lambda: self._end(_unhandled_error()))
        at_fork(after_in_child=self._on_fork)
        around_each_process(self._in_child)

    def _claim(self, name: str) -> str:
        """A script that is started twice is numbered."""
        for number in itertools.count(1):
            numbered = name if number == 1 else f"{name} #{number}".strip()
            try:
                (self.journal.folder / f"name-{zlib.crc32(os.fsencode(numbered))}").mkdir()
            except FileExistsError:
                continue
            break
        return numbered

    def _on_fork(self) -> None:
        self.journal.open()
        self.journal.record_crashes()
        self._take(Role.BARE_FORK, joined(self.strand, "fork"))

    def _take(self, role: Role, strand: str) -> None:
        self.role, self.strand = role, strand
        self.journal.name_process(strand)
        self.on_role()

    @contextlib.contextmanager
    def _in_child(self, process: Any, identity: Identity) -> Iterator[None]:
        """Only `run` lets the child's error through."""
        process.run = functools.partial(self._run_child, process, identity, process.run)
        yield

    def _run_child(self, process: Any, identity: Identity, run: Callable[[], None]) -> None:
        module = getattr(getattr(process, "_target", None), "__module__", None) or ""
        role = Role.HELPER if module.startswith("torch.utils.data") else Role.WORKER
        self._take(role, joined(self._base, f"process {'.'.join(map(str, identity))}"))
        if role == Role.HELPER:
            self.journal.emit(LoaderWorkerStarted())

        error: BaseException | None = None
        try:
            run()
        except SystemExit as exit:  # `torch.multiprocessing` leaves in this way after an error
            error = (exit.__context__ or exit) if exit.code else None
            raise
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if not self._has_ended and self.role == Role.WORKER:
            self._has_ended = True
            self.on_end(error)
            self.journal.counters[STATE] = State.FAILED if error else State.ENDED

    def _report_error(self, error: BaseException | None) -> None:
        """For a process that never got as far as importing torch."""
        if error:
            self.journal.emit(Traceback((), first_line(error), rank_among_several()))


def joined(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent and name else parent or name


def first_line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"


def _name_by_command() -> str:
    parent, rank = os.environ.get(PARENT), rank_among_several()
    if rank is not None and f"rank {rank}" not in (parent or "").split("/"):
        return joined(parent or "", f"rank {rank}")
    if parent is None:
        return ""
    scripts = [os.path.basename(word) for word in sys.orig_argv if word.endswith(".py")]
    return joined(parent, scripts[0] if scripts else "python")


def _unhandled_error() -> BaseException | None:
    """Test runners and debuggers leave errors in the same place, which they have caught."""
    error: BaseException | None = getattr(sys, "last_value", None)
    frames = error.__traceback__ if error else None
    return error if frames is None or frames.tb_frame.f_back is None else None
