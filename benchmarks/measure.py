"""Time and memory of one forward and backward pass."""

import json
import platform
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

REPEATS = 8


def training_step(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> Callable[[], list[Tensor]]:
    """A forward and a backward pass, giving the output and the gradient of every input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step() -> list[Tensor]:
        out = function(*leaves)
        out.backward(grad)
        results = [out.detach(), *(leaf.grad for leaf in leaves)]
        for leaf in leaves:
            leaf.grad = None
        return results

    return step


def kernel_times(step: Callable[[], object], repeats: int = 5) -> dict[str, float]:
    """Milliseconds on the GPU per step, by kernel, longest first. Fills and copies count too."""
    step()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
        for _ in range(repeats):
            step()
        torch.cuda.synchronize()
    times: Counter[str] = Counter()
    for event in trace.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"\(anonymous namespace\)::|^void ", "", event.name)
            times[re.split("[<(]", name)[0].split("::")[-1].strip()] += event.device_time
    if not times:
        raise RuntimeError("The profiler saw no GPU work. Is another profiler attached?")
    return {name: total / repeats / 1000 for name, total in times.most_common()}


def gpu_cost(step: Callable[[], object]) -> dict[str, Any]:
    kernels = kernel_times(step)
    return {
        "gpu_ms": round(sum(kernels.values()), 4),
        "kernels_ms": {name: round(ms, 4) for name, ms in kernels.items()},
    }


def eager_cost(step: Callable[[], object]) -> dict[str, Any]:
    """Call this before any profiling: the profiler leaves hooks that slow every later launch."""
    seconds = []
    for _ in range(6):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(REPEATS):
            step()
        torch.cuda.synchronize()
        seconds.append((time.perf_counter() - started) / REPEATS)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return {
        "eager_ms": round(1000 * statistics.median(seconds[1:]), 4),
        "peak_mib": round((torch.cuda.max_memory_allocated() - before) / 2**20, 2),
    }


def environment() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("torchvision", "triton", "DCNv4"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    if not torch.cuda.is_available():
        return {"GPU": "none", **versions}
    libraries = {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
    return {"GPU": torch.cuda.get_device_name(), **versions, **libraries}


def store(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"Wrote {path.parent.name}/{path.name}")
