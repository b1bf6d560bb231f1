"""What each of `diagnose`'s runs costs a healthy script, which trains two networks in turn.

ResNet-18 keeps the GPU busy. The stack of small layers keeps Python busy, and so suffers most.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

RESULTS = Path(__file__).with_name("detectors.json")
STEPS = 150  # of each network: too many for a watched run, so that the script is also followed
SECONDS = 5
NETWORKS = ("resnet_ms", "small_ms")


def train(log: Path) -> None:
    """Leaves the times of its steps in a file of its own, however it is stopped."""
    import torchvision

    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU()) for _ in range(16)]
    models = [torchvision.models.resnet18().cuda(), nn.Sequential(*blocks).cuda()]
    batches = [torch.randn(shape, device="cuda") for shape in [(64, 3, 224, 224), (64, 128)]]
    optimizers = [torch.optim.SGD(each.parameters(), lr=1e-3, momentum=0.9) for each in models]

    with (log / str(time.time_ns())).open("w", buffering=1) as file:
        for _ in range(STEPS):
            times = list(map(timed_step, models, batches, optimizers))
            print(*times, file=file)


def timed_step(model: nn.Module, batch: torch.Tensor, optimizer: torch.optim.Optimizer) -> float:
    started = time.perf_counter()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started)


def row(run: str, seconds: float, log: Path) -> dict[str, object]:
    steps = [list(map(float, line.split())) for line in log.read_text().splitlines()]
    if len(steps) < 2:
        sys.exit(f'"{run}" reached its limit before its second step. Is the machine busy?')
    medians = [round(statistics.median(times), 2) for times in zip(*steps[1:], strict=True)]
    summary = {"run": run, "seconds": round(seconds, 2), "steps": len(steps)}
    return summary | dict(zip(NETWORKS, medians, strict=True))


def main() -> None:
    from benchmarks.records import environment, store
    from inbounds.diagnose import diagnose, isolate

    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU, and none was found.")
    with tempfile.TemporaryDirectory() as folder:
        plain = isolate(__file__, folder)
        report = diagnose(__file__, folder, seconds=SECONDS, writable=[folder])
        print(report)
        runs = [("the script by itself", plain.seconds), *report.runs]
        logs = sorted(Path(folder).iterdir())
        rows = [row(*run, log) for run, log in zip(runs, logs, strict=True)]

    print(*rows, sep="\n")
    if plain.kind != "clean" or {check.status for check in report.checks} != {"clear"}:
        sys.exit(f"The script is healthy, so no check should have stopped. By itself: {plain}")
    store(RESULTS, {"environment": environment(), "seconds": SECONDS, "rows": rows})


if __name__ == "__main__":
    train(Path(sys.argv[1])) if sys.argv[1:] else main()
