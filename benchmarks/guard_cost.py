"""What guard pages cost: a ResNet-18 training step on 32 images of 224x224, with and without."""

import sys
import time

import torch
import torchvision

from inbounds.diagnose import isolate


def milliseconds_per_step() -> float:
    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, seconds = torch.randn(32, 3, 224, 224, device="cuda"), []
    for _ in range(15):
        started = time.perf_counter()
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return 1000 * sorted(seconds)[len(seconds) // 2]


if __name__ == "__main__":
    if sys.argv[1:] == ["child"]:
        print(f"{milliseconds_per_step():.1f} ms a step")
    else:
        for guard in (None, "after"):
            print(f"guard={guard}: {isolate(__file__, 'child', guard=guard).log.strip()}")
