"""Processes that run jobs, so that a job that crashes, hangs or breaks CUDA loses no other.

They are forked, which spares each the import of torch. So the parent must never touch CUDA, not
even to ask whether it is available.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

JOB_SECONDS = 90
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    fresh: bool = False  # it needs a process that has run no other job


@dataclass(frozen=True)
class Failure:
    message: str
    trace: str = ""
    missing_library: bool = False
    fatal: bool = False  # its process ended, or can no longer use the GPU


class MissingLibrary(Exception):
    """A job cannot run here, through no fault of ours."""


class Pool:
    """Up to `size` workers. With `imports`, one starts at once, and imports those that it can."""

    def __init__(self, size: int, imports: Sequence[str] = ()) -> None:
        self.size, self.imports = size, imports
        self.idle = [_Worker(imports)] if imports else []
        self.busy: dict[_Worker, Job] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        _stop([*self.idle, *self.busy])

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        """Start the jobs in order, and yield each as it ends, with its result or a `Failure`."""
        waiting = deque(jobs)
        while waiting or self.busy:
            while waiting and len(self.busy) < self.size:
                job = waiting.popleft()
                worker = self.idle.pop() if self.idle and not job.fresh else _Worker(self.imports)
                self.busy[worker] = job
                worker.begin(job)
            soonest = min(worker.deadline for worker in self.busy)
            wait([worker.pipe for worker in self.busy], max(0, soonest - time.monotonic()))
            for worker in [worker for worker in self.busy if worker.is_done()]:
                job, result = self.busy.pop(worker), worker.result()
                if isinstance(result, Failure) and result.fatal:
                    _stop([worker])
                else:
                    self.idle.append(worker)
                yield job, result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        [(_, result)] = self.run([Job(function, arguments)])
        return result


def has_gpu() -> bool:
    with Pool(1) as pool:
        return pool.call(_has_gpu) is True


def _has_gpu() -> bool:
    return torch.cuda.is_available()


class _Worker:
    def __init__(self, imports: Sequence[str]) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=self._serve, args=(far_end, imports), daemon=True)
        self.process.start()
        far_end.close()
        self.deadline = 0.0

    def begin(self, job: Job) -> None:
        self.deadline = time.monotonic() + JOB_SECONDS
        with contextlib.suppress(ConnectionError):  # `result` says that it has ended
            self.pipe.send(job)

    def is_done(self) -> bool:
        return self.pipe.poll() or time.monotonic() >= self.deadline

    def result(self) -> Any:
        if not self.pipe.poll():
            return Failure(f"it was stopped after {JOB_SECONDS} s", fatal=True)
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            return Failure(f"its process ended with status {self.process.exitcode}", fatal=True)

    def _serve(self, pipe: Connection, imports: Sequence[str]) -> None:
        self.pipe.close()
        for name in imports:
            with contextlib.suppress(Exception):  # the job that needs it will say why
                importlib.import_module(name)
        gc.freeze()  # or every collection would walk all of torch's objects
        with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
            while True:
                pipe.send(_attempt(pipe.recv()))


def _attempt(job: Job) -> Any:
    try:
        result = job.function(*job.arguments)
    except MissingLibrary as error:
        result = Failure(str(error), missing_library=True)
    except Exception as error:
        result = _failure(error)
    try:
        _free_memory()
    except Exception as error:  # after an illegal access, every CUDA call raises
        first = result if isinstance(result, Failure) else _failure(error)
        return Failure(first.message, first.trace, fatal=True)
    return result


def _failure(error: Exception) -> Failure:
    first_line = str(error).strip().partition("\n")[0]
    return Failure(f"{type(error).__name__}: {first_line}", traceback.format_exc())


def _free_memory() -> None:
    gc.collect()
    gc.freeze()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def _stop(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.pipe.close()
