"""The bug report's two experiments, rebuilt from its shapes.

Usage: python experiments.py [--fixed]
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

Sampler = Callable[..., Tensor]  # F.grid_sample, or something to try in its place


@contextlib.contextmanager
def deterministic(warn_only: bool = False) -> Iterator[None]:
    """PyTorch's deterministic mode, for the length of a `with` statement."""
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*does not have a deterministic impl")
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def small_backward(
    sample: Sampler, shape: tuple[int, ...] = (4, 1, 16, 16), **options: object
) -> Tensor:
    """The first experiment: sample 81 points, and return the image's gradient."""
    torch.manual_seed(0)
    axes = len(shape) - 2
    image = torch.randn(shape, device="cuda", requires_grad=True)
    grid = torch.rand(shape[0], *[1] * (axes - 1), 81, axes, device="cuda") * 2 - 1
    sample(image, grid, **({"align_corners": True} | options)).sum().backward()
    return image.grad


def correlation_step(sample: Sampler, device: str) -> dict[str, Tensor]:
    """The second: a convolution, a correlation volume, and 81 look-ups in each map."""
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 16, 3, padding=1).to(device)
    first, second = conv(torch.randn(16, 3, 16, 16, device=device)).flatten(2).chunk(2)
    volume = (first.mT @ second).view(2048, 1, 16, 16)
    grid = (torch.rand(2048, 1, 81, 2, device=device) * 2 - 1).requires_grad_()
    out = sample(volume, grid, align_corners=True)
    gradients = torch.autograd.grad(out.square().sum(), [grid, volume, conv.weight])
    names = ("output", "grid's gradient", "input's gradient", "weight's gradient")
    return dict(zip(names, (out.detach(), *gradients), strict=True))


def main() -> None:
    if "--fixed" in sys.argv:
        import fix  # noqa: F401

        mode = contextlib.nullcontext()
    else:
        mode = deterministic(warn_only=True)

    with mode:
        first, *rest = [correlation_step(F.grid_sample, "cuda") for _ in range(10)]
    for name in first:
        same = all(torch.equal(run[name], first[name]) for run in rest)
        print(f"{name}: {'repeats' if same else 'drifts'}")


if __name__ == "__main__":
    main()
