"""What each of `diagnose`'s runs costs a healthy script: ResNet-18 on 64 images of 224x224."""

import sys
import tempfile
import time
from pathlib import Path

import torch

RESULTS = Path(__file__).with_name("detectors.json")
STEPS = 200


def train(log: Path) -> None:
    """Leaves the steps taken and their mean time in a file of its own, however it is stopped."""
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, file = torch.randn(64, 3, 224, 224, device="cuda"), log / str(time.time_ns())
    file.write_text("0 inf")
    started = time.perf_counter()
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        file.write_text(f"{step} {1000 * (time.perf_counter() - started) / step:.1f}")


def main() -> None:
    from benchmarks.records import environment, store
    from inbounds.diagnose import diagnose, isolate

    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU, and none was found.")
    with tempfile.TemporaryDirectory() as folder:
        plain, report = isolate(__file__, folder), diagnose(__file__, folder)
        logs = [file.read_text().split() for file in sorted(Path(folder).iterdir())]
    print(report)
    if plain.kind != "clean" or {check.status for check in report.checks} != {"clear"}:
        sys.exit(f"The script is healthy, so no check should have stopped. By itself: {plain}")
    if any(steps == "0" for steps, _ in logs):
        sys.exit("A run reached its limit before its first step had ended. Is the machine busy?")
    runs = [("the script by itself", round(plain.seconds, 2)), *report.runs]
    rows = [
        {"run": run, "seconds": seconds, "steps": int(steps), "step_ms": float(ms)}
        for (run, seconds), (steps, ms) in zip(runs, logs, strict=True)
    ]
    print(*rows, sep="\n")
    store(RESULTS, {"environment": environment(), "rows": rows})


if __name__ == "__main__":
    train(Path(sys.argv[1])) if sys.argv[1:] else main()
