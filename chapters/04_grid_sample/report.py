"""The report's two experiments, rebuilt from its shapes. Each takes the sampler to test."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

Sampler = Callable[..., Tensor]


@contextlib.contextmanager
def deterministic(warn_only: bool = False) -> Iterator[None]:
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def small_backward(
    sample: Sampler, shape: tuple[int, ...] = (4, 1, 16, 16), **options: object
) -> Tensor:
    """The first experiment: one backward pass. Returns the input's gradient."""
    torch.manual_seed(0)
    axes = len(shape) - 2
    image = torch.randn(shape, device="cuda", requires_grad=True)
    grid = torch.rand(shape[0], *[1] * (axes - 1), 81, axes, device="cuda") * 2 - 1
    sample(image, grid, **({"align_corners": True} | options)).sum().backward()
    return image.grad


def correlation_step(sample: Sampler, device: str) -> dict[str, Tensor]:
    """The second: a convolution, a correlation volume, and 81 look-ups in each of its maps."""
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 16, 3, padding=1).to(device)
    first, second = conv(torch.randn(16, 3, 16, 16, device=device)).flatten(2).chunk(2)
    volume = (first.mT @ second).view(2048, 1, 16, 16)
    grid = (torch.rand(2048, 1, 81, 2, device=device) * 2 - 1).requires_grad_()
    out = sample(volume, grid, align_corners=True)
    gradients = torch.autograd.grad(out.square().sum(), [grid, volume, conv.weight])
    names = ("output", "grid gradient", "input gradient", "weight gradient")
    return dict(zip(names, (out.detach(), *gradients), strict=True))


if __name__ == "__main__":
    with deterministic(warn_only=True):
        a, b = (correlation_step(functional.grid_sample, "cuda") for _ in range(2))
    for name in a:
        print(f"{name}: largest difference {(a[name] - b[name]).abs().max():.1e}")
