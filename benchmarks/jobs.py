"""What is done to a case, each in a worker process: compile, check and time, or profile it."""

import itertools
import os
import random
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from benchmarks import measure
from benchmarks.cases import Case
from benchmarks.measure import Step, Supply, training_step
from benchmarks.setups import Function, Setup, Size, randn
from benchmarks.workers import MissingLibrary

OURS = "inbounds"
TOLERANCE = {torch.float32: 2e-3, torch.float16: 2e-2}
# A coordinate within rounding of a pixel boundary may fall in either cell, and its gradient jumps.
BOUNDARY_SHARE = 1e-3
SIZES_WATCHED = 100  # for compilations


class WrongResult(AssertionError):
    """Such a case is not timed."""


class Problem:
    """A case's tensors on the GPU, at one size."""

    def __init__(self, case: Case, size: Size | None = None) -> None:
        self.case = case
        self.setup: Setup = case.build(size) if size else case.build()
        self.inputs = [tensor.to(case.dtype) for tensor in self.setup.inputs]
        shape = self.setup.output_shape
        self.grad = randn(*shape).to(case.dtype) if shape else None
        self.ours = training_step(self.setup.ours, self.inputs, self.grad)

    @cached_property
    def peers(self) -> dict[str, Function]:
        try:
            return self.setup.peers()
        except ImportError as error:
            raise MissingLibrary(f"its peer is missing ({error})") from error

    def sides(self) -> dict[str, Step]:
        inputs = self.setup.peer_inputs or self.inputs
        steps = {name: training_step(f, inputs, self.grad) for name, f in self.peers.items()}
        return steps | {OURS: self.ours}

    def check(self) -> None:
        """The first call must agree with the truth, and the next two must repeat its bits."""
        truth = self.setup.truth or next(iter(self.peers.values()))
        first, inputs = self.ours(), [tensor.float() for tensor in self.inputs]
        if self.grad is not None:
            exact = training_step(truth, inputs, self.grad.float())
            verify(first, exact(), TOLERANCE[self.case.dtype])
        elif not all(map(torch.equal, first, truth(*inputs))):
            raise WrongResult("the output differs from the truth")
        for call in ("second", "third"):
            if not all(map(torch.equal, first, self.ours())):
                raise WrongResult(f"our {call} call differs from our first")


def verify(ours: Sequence[Tensor], peer: Sequence[Tensor], tolerance: float) -> None:
    for index, (got, want) in enumerate(zip(ours, peer, strict=True)):
        # A gradient may be nearly all zeros, and they say nothing of the size of its rounding.
        typical = (want.square().sum() / want.count_nonzero().clamp(min=1)).sqrt()
        close = (got - want).abs() <= tolerance * (want.abs() + typical)
        wrong = int((~close).count_nonzero())
        if wrong > (BOUNDARY_SHARE * want.numel() if index > 1 else 0):
            what = f"gradient {index}" if index else "the output"
            raise WrongResult(
                f"{what} differs from the float32 truth in {wrong} of {want.numel()} elements"
            )


def sizes_of(case: Case) -> list[Size]:
    """Each size once, in a fixed random order that starts with two even ones and an odd one."""
    if not case.sizes:
        return []
    sizes = list(itertools.product(*case.sizes))
    random.Random(0).shuffle(sizes)
    even = (size for size in sizes if size[0] % 2 == size[1] % 2 == 0)
    odd = (size for size in sizes if size[0] % 2 == size[1] % 2 == 1)
    return list(dict.fromkeys([next(even), next(even), next(odd), *sizes]))


def repeating(sides: dict[str, Step]) -> Supply:
    return lambda count: {name: [step] * count for name, step in sides.items()}


def changing(case: Case, sizes: Iterable[Size]) -> Supply:
    """Every step has the next of these sizes, and the sides get the same ones."""
    unused = iter(sizes)

    def supply(count: int) -> dict[str, list[Step]]:
        built = [Problem(case, next(unused)).sides() for _ in range(count)]
        return {name: [sides[name] for sides in built] for name in built[0]}

    return supply


def first_call_seconds(case: Case, empty_cache: str) -> float:
    """For a fresh process, which has not imported Triton yet."""
    os.environ["TRITON_CACHE_DIR"] = empty_cache
    torch.manual_seed(0)
    step = Problem(case).ours
    torch.cuda.synchronize()
    started = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def compile_kernels(case: Case) -> list[str] | None:
    """Fill Triton's cache on disk. If sizes change, return what compiled after the first two.

    That takes a fresh process, since a kernel that another case had compiled would go uncounted.
    """
    torch.manual_seed(0)
    if not case.sizes:
        problem = Problem(case)
        steps = problem.sides().values() if case.against_itself else [problem.ours]
        measure.wall_ms([*steps] * measure.WARM_UP)
        return None

    sizes = sizes_of(case)
    with measure.compilations() as at_first:
        measure.wall_ms([Problem(case, size).ours for size in sizes[:2]])
    if not at_first:
        raise RuntimeError("Triton reported no compilation at all, so none could be counted.")
    with measure.compilations() as later:
        for size in sizes[2 : 2 + SIZES_WATCHED]:
            Problem(case, size).ours()
    return later


def check_and_time(case: Case) -> dict[str, dict[str, Any]]:
    """Each side's milliseconds by round, and its peak memory."""
    torch.manual_seed(0)
    if sizes := sizes_of(case):
        for size in sizes[1:3]:
            Problem(case, size).check()
        supply = changing(case, sizes[3:])
    else:
        problem = Problem(case)
        supply = repeating(problem.sides())
        problem.check()
    measure.warm_up(supply)
    peaks = {name: measure.peak_mib(step) for name, (step,) in supply(1).items()}
    rounds = measure.race(supply)
    return {name: {"rounds_ms": rounds[name], "peak_mib": peaks[name]} for name in rounds}


def profile(case: Case, peer: str) -> dict[str, dict[str, Any]]:
    """GPU time and launches, for "ours" and this "peer"."""
    torch.manual_seed(0)
    # The timing took its sizes from the other end.
    sizes = sizes_of(case)[::-1]
    supply = changing(case, sizes) if sizes else repeating(Problem(case).sides())
    measure.warm_up(supply)
    steps = supply(measure.PROFILED_STEPS)
    return {"ours": measure.gpu_cost(steps[OURS]), "peer": measure.gpu_cost(steps[peer])}
