"""The time, launches and memory of a step, which is one forward and one backward pass."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

WARM_UP = 4  # steps, of which the first traces a plan and compiles its kernels
STEPS_IN_A_ROUND = 8
FEWEST_ROUNDS, MOST_ROUNDS = 7, 31
ENOUGH_SECONDS = 0.3
PROFILED_STEPS = 3

Step = Callable[[], list[Tensor]]
# Gives each side, by name, this many steps to run. Their inputs are ready when it returns.
Supply = Callable[[int], dict[str, list[Step]]]


def training_step(
    function: Callable[..., Any], inputs: Sequence[Tensor], grad: Tensor | None
) -> Step:
    """A forward and a backward pass, giving the output and the gradient of every input.

    With no `grad`, it is one call of a function that gives several tensors.
    """
    if grad is None:
        return lambda: list(function(*inputs))
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step() -> list[Tensor]:
        out = function(*leaves)
        out.backward(grad)
        results = [out.detach(), *(leaf.grad for leaf in leaves)]
        for leaf in leaves:
            leaf.grad = None
        return results

    return step


def wall_ms(steps: Sequence[Step]) -> float:
    """Milliseconds a step, when these run back to back on a GPU that was idle."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for step in steps:
        step()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started) / len(steps)


def warm_up(supply: Supply) -> None:
    for steps in supply(WARM_UP).values():
        wall_ms(steps)


def race(supply: Supply) -> dict[str, list[float]]:
    """Each side's milliseconds a step, by round. The sides take turns, also at going first.

    Call this before any profiling: the profiler leaves hooks that slow every later launch.
    """
    times: dict[str, list[float]] = defaultdict(list)
    started = time.perf_counter()
    for number in range(MOST_ROUNDS):
        if number >= FEWEST_ROUNDS and time.perf_counter() - started > ENOUGH_SECONDS:
            break
        sides = list(supply(STEPS_IN_A_ROUND).items())
        first = number % len(sides)
        for name, steps in sides[first:] + sides[:first]:
            times[name].append(wall_ms(steps))
    return dict(times)


def peak_mib(step: Step) -> float:
    """The most that a step holds at once, beyond what was allocated before it."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return round((torch.cuda.max_memory_allocated() - before) / 2**20, 4)


def gpu_events(steps: Sequence[Step]) -> list[tuple[str, float]]:
    """The name and microseconds of every kernel, fill and copy."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
        for step in steps:
            step()
        torch.cuda.synchronize()
    on_gpu = (e for e in trace.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    return [(event.name, event.device_time) for event in on_gpu]


def gpu_cost(steps: Sequence[Step]) -> dict[str, Any]:
    """GPU time and launches for one step, in all and by kernel, longest first."""
    times: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    for full_name, microseconds in gpu_events(steps):
        name = re.sub(r"\(anonymous namespace\)::|^void ", "", full_name)
        name = re.split("[<(]", name)[0].split("::")[-1].strip()
        times[name] += microseconds / 1000 / len(steps)
        launches[name] += 1
    if not times:
        raise RuntimeError("The profiler saw no GPU work. Is another profiler attached?")
    return {
        "gpu_ms": round(times.total(), 4),
        "launches": round(launches.total() / len(steps)),
        "kernels_ms": {name: round(ms, 4) for name, ms in times.most_common()},
        "kernel_launches": {n: round(launches[n] / len(steps), 1) for n, _ in times.most_common()},
    }


@contextmanager
def compilations() -> Iterator[list[str]]:
    """The kernels that Triton had to compile, or to fetch from its cache on disk, meanwhile."""
    from triton import knobs

    names: list[str] = []
    before = knobs.compilation.listener
    knobs.compilation.listener = lambda *, src, **_: names.append(src.name)
    try:
        yield names
    finally:
        knobs.compilation.listener = before
