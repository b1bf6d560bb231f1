"""The table of cases. Inputs are seeded, and built on the GPU only when a case runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import inbounds

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Setup:
    inputs: tuple[Tensor, ...]
    ours: Function
    peers: Callable[[], dict[str, Function]]  # raises ImportError if the library is absent
    truth: Function | None = None  # what ours is checked against, if not the first peer
    batched: tuple[int, ...] = (0, 1)  # the inputs that grow with the batch


@dataclass(frozen=True)
class Case:
    operator: str
    name: str
    shapes: str
    target: float | None  # the peer's GPU time over ours
    build: Callable[[], Setup]
    dtype: torch.dtype = torch.float32


def _randn(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def _identity(batch: int, *size: int) -> Tensor:
    axes = [torch.linspace(-1, 1, length, device="cuda") for length in size]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    return grid.expand(batch, *grid.shape)


def _smooth(batch: int, *size: int, pixels: float) -> Tensor:
    """The identity plus a flow with this standard deviation at knots 32 pixels apart."""
    knots = _randn(batch, len(size), *(length // 32 + 1 for length in size)) * pixels
    mode = "bilinear" if len(size) == 2 else "trilinear"
    flow = functional.interpolate(knots, size, mode=mode, align_corners=True).movedim(1, -1)
    per_pixel = 2 / (torch.tensor(size[::-1], device="cuda") - 1)
    return (_identity(batch, *size) + flow * per_pixel).contiguous()


def _uniform(*shape: int) -> Tensor:
    return torch.rand((*shape, 2), device="cuda") * 2 - 1


def _windows(batch: int, height: int, width: int) -> Tensor:
    reach = torch.tensor([8 / (width - 1), 8 / (height - 1)], device="cuda")
    return _uniform(batch, 1, 1) + _identity(1, 9, 9) * reach


def _grid_sample(
    shape: tuple[int, ...], grid: Callable[[], Tensor], mode: str = "bilinear"
) -> Setup:
    def native(input: Tensor, grid: Tensor) -> Tensor:
        sampler = torch.grid_sampler_2d if input.dim() == 4 else torch.grid_sampler_3d
        return sampler(input, grid, ("bilinear", "nearest", "bicubic").index(mode), 0, True)

    peers: dict[str, Function] = {"native": native}
    if len(shape) == 4 and mode == "bilinear":
        peers["cuDNN"] = torch.cudnn_grid_sampler
    ours = partial(inbounds.grid_sample, mode=mode, align_corners=True)
    return Setup((_randn(*shape), grid()), ours, lambda: peers)


def _deform(shape: tuple[int, int, int, int], groups: int = 1, offset_groups: int = 1) -> Setup:
    batch, channels, height, width = shape
    taps = (batch, 9 * offset_groups, height, width)
    inputs = (
        _randn(*shape),
        _randn(batch, 18 * offset_groups, height, width) * 2,
        _randn(channels, channels // groups, 3, 3) / (9 * channels / groups) ** 0.5,
        _randn(channels),
        _randn(*taps).sigmoid(),
    )

    def call(function: Function) -> Function:
        return lambda *tensors: function(*tensors[:4], padding=1, mask=tensors[4])

    def peers() -> dict[str, Function]:
        from torchvision.ops import deform_conv2d

        return {"torchvision": call(deform_conv2d)}

    return Setup(inputs, call(inbounds.deform_conv2d), peers, batched=(0, 1, 4))


def _dcnv4(shape: tuple[int, int, int, int], groups: int) -> Setup:
    entries = torch.cat([_randn(*shape[:3], groups, 18) * 2, _randn(*shape[:3], groups, 9)], -1)
    offset_mask = functional.pad(entries.flatten(3), (0, -27 * groups % 8))
    options = (3, 3, 1, 1, 1, 1, 1, 1, groups, shape[3] // groups, 1.0, 256, 0)

    def peers() -> dict[str, Function]:
        from DCNv4 import DCNv4Function

        return {"DCNv4": lambda *tensors: DCNv4Function.apply(*tensors, *options)}

    # The library itself is wrong on some of these shapes, as its chapter shows.
    ours = partial(inbounds.dcnv4, groups=groups)
    return Setup((_randn(*shape), offset_mask), ours, peers, partial(ours, backend="reference"))


def _sparse_grid(
    features: int, side: int = 32, capacity: int = 40_000, points: int = 10**6
) -> Setup:
    arguments = (3, capacity, features, 8, 0.01, torch.device("cuda"))
    ours = inbounds.UnBoundedSparseDenseGrid(*arguments)
    centres = torch.cartesian_prod(*[torch.arange(side, device="cuda") + 0.5] * 3) * 0.08
    ours.spatial_init_(centres, dilation=0)

    def call(grid: torch.nn.Module) -> Function:
        def query(embeddings: Tensor, x: Tensor) -> Tensor:
            state = {"embeddings": embeddings}
            return torch.func.functional_call(grid, state, (x, "linear"))[0]

        return query

    def peers() -> dict[str, Function]:
        import ash

        theirs = ash.UnBoundedSparseDenseGrid(*arguments)
        theirs.load_state_dict(ours.state_dict())
        return {"torch-ash": call(theirs)}

    x = torch.rand(points, 3, device="cuda") * side * 0.08
    return Setup((_randn(capacity, 512, features), x), call(ours), peers, batched=(1,))


RGB = (16, 3, 512, 512)
VOLUME = (160, 192, 224)
HALF = torch.float16

CASES = (
    Case(
        "grid_sample",
        "RAFT look-up",
        "(17112, 1, 46, 62), a 9×9 window each",
        1.0,
        partial(_grid_sample, (17112, 1, 46, 62), partial(_windows, 17112, 46, 62)),
    ),
    Case(
        "grid_sample",
        "RGB warp",
        "(16, 3, 512, 512), smooth flow",
        0.8,
        partial(_grid_sample, RGB, partial(_smooth, 16, 512, 512, pixels=4)),
    ),
    Case(
        "grid_sample",
        "feature warp",
        "(8, 128, 128, 128), smooth flow",
        1.25,
        partial(_grid_sample, (8, 128, 128, 128), partial(_smooth, 8, 128, 128, pixels=4)),
    ),
    Case(
        "grid_sample",
        "RT-DETR",
        "(128, 32, 80, 80), 300×4 points",
        1.25,
        partial(_grid_sample, (128, 32, 80, 80), partial(_uniform, 128, 300, 4)),
    ),
    Case(
        "grid_sample",
        "volume",
        "(2, 1, 160, 192, 224), near identity",
        0.8,
        partial(_grid_sample, (2, 1, *VOLUME), partial(_smooth, 2, *VOLUME, pixels=1)),
    ),
    Case(
        "grid_sample",
        "all samples on one pixel",
        "(16, 3, 512, 512)",
        1.0,
        partial(_grid_sample, RGB, lambda: torch.full((16, 512, 512, 2), 0.1, device="cuda")),
    ),
    Case(
        "grid_sample",
        "bicubic warp",
        "(16, 3, 512, 512), smooth flow",
        None,
        partial(_grid_sample, RGB, partial(_smooth, 16, 512, 512, pixels=4), "bicubic"),
    ),
    Case(
        "grid_sample",
        "RAFT's coarsest level",
        "(17112, 1, 5, 7), a 9×9 window each",
        None,
        partial(_grid_sample, (17112, 1, 5, 7), partial(_windows, 17112, 5, 7)),
    ),
    Case(
        "grid_sample",
        "RGB, random grid",
        "(16, 3, 512, 512)",
        None,
        partial(_grid_sample, RGB, partial(_uniform, 16, 512, 512)),
    ),
    Case(
        "grid_sample",
        "texture",
        "(1, 32, 32, 32), 512×512 points",
        None,
        partial(_grid_sample, (1, 32, 32, 32), partial(_uniform, 1, 512, 512)),
    ),
    Case(
        "grid_sample",
        "tiny",
        "(2, 3, 8, 8), 8×8 points",
        None,
        partial(_grid_sample, (2, 3, 8, 8), partial(_uniform, 2, 8, 8)),
    ),
    Case("deform_conv2d", "backbone", "(8, 256, 64, 64)", 2.0, partial(_deform, (8, 256, 64, 64))),
    Case(
        "deform_conv2d",
        "backbone, float16",
        "(8, 256, 64, 64)",
        4.0,
        partial(_deform, (8, 256, 64, 64)),
        HALF,
    ),
    Case(
        "deform_conv2d",
        "video",
        "(4, 64, 180, 320), 8 offset groups",
        2.0,
        partial(_deform, (4, 64, 180, 320), offset_groups=8),
    ),
    Case(
        "deform_conv2d",
        "depthwise",
        "(8, 256, 56, 56), 256 groups",
        8.0,
        partial(_deform, (8, 256, 56, 56), groups=256),
    ),
    Case(
        "deform_conv2d",
        "512 channels, 1 group",
        "(8, 512, 28, 28)",
        None,
        partial(_deform, (8, 512, 28, 28)),
    ),
    Case(
        "deform_conv2d",
        "512 channels, 32 groups",
        "(8, 512, 28, 28)",
        None,
        partial(_deform, (8, 512, 28, 28), groups=32),
    ),
    Case(
        "deform_conv2d",
        "512 channels, 512 groups",
        "(8, 512, 28, 28)",
        None,
        partial(_deform, (8, 512, 28, 28), groups=512),
    ),
    Case("deform_conv2d", "tiny", "(2, 8, 8, 8)", None, partial(_deform, (2, 8, 8, 8))),
    Case(
        "dcnv4",
        "first stage",
        "(64, 56, 56, 128), 4 groups",
        1.7,
        partial(_dcnv4, (64, 56, 56, 128), 4),
    ),
    Case(
        "dcnv4",
        "first stage, float16",
        "(64, 56, 56, 128), 4 groups",
        2.0,
        partial(_dcnv4, (64, 56, 56, 128), 4),
        HALF,
    ),
    Case(
        "dcnv4",
        "third stage, float16",
        "(64, 14, 14, 512), 16 groups",
        1.5,
        partial(_dcnv4, (64, 14, 14, 512), 16),
        HALF,
    ),
    Case(
        "dcnv4",
        "narrow groups, float16",
        "(8, 128, 128, 64), 4 groups",
        1.25,
        partial(_dcnv4, (8, 128, 128, 64), 4),
        HALF,
    ),
    Case("dcnv4", "tiny", "(2, 8, 8, 32), 2 groups", None, partial(_dcnv4, (2, 8, 8, 32), 2)),
    Case(
        "sparse grid",
        "5 features",
        "1M points, 32768 of 40000 blocks of 8³",
        2.0,
        partial(_sparse_grid, 5),
    ),
    Case(
        "sparse grid",
        "16 features",
        "1M points, 32768 of 40000 blocks of 8³",
        2.0,
        partial(_sparse_grid, 16),
    ),
    Case(
        "sparse grid",
        "tiny",
        "100 points, 8 blocks, 4 features",
        None,
        partial(_sparse_grid, 4, side=2, capacity=8, points=100),
    ),
)
