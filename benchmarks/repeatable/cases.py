"""A call for each operator, at a size that real networks use."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import ops

Function = Callable[[Tensor], Tensor]


class Case(NamedTuple):
    route: str
    name: str
    shape: tuple[int, ...]  # of the tensor that is differentiated
    make: Callable[[], Function]  # also makes the labels, indices or boxes
    is_tuned: bool = True  # and so has a target
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    times_the_flag: bool = True  # torchvision's deterministic roi_align compiles for a minute
    needs_float64: bool = False  # the original is too rough in float32 to check ours by

    def __str__(self) -> str:
        return f"{self.name}, {self.shape}"


def integers(high: int, *shape: int, low: int = 0) -> Tensor:
    return torch.randint(low, high, shape, device="cuda")


def plain(function: Callable[..., Tensor], *arguments: object, **options: object) -> Callable:
    return lambda: lambda x: function(x, *arguments, **options)


def resize(name: str, shape: tuple[int, ...], mode: str, **options: object) -> Case:
    return Case("resample", name, shape, plain(F.interpolate, mode=mode, **options))


def cross_entropy(classes: int, *shape: int) -> Function:
    return partial(F.cross_entropy, target=integers(classes, *shape))


def ctc(times: int, batch: int, classes: int, labels: int) -> Case:
    def make() -> Function:
        targets, lengths = integers(classes, batch, labels, low=1), [times] * batch
        return lambda x: F.ctc_loss(x.log_softmax(2), targets, lengths, [labels] * batch)

    return Case("loss", f"`ctc_loss`, {labels} labels", (times, batch, classes), make)


def neighbours(copies: bool) -> Function:
    index = integers(2048, 32, 1, 2048 * 20).expand(32, 128, -1)
    return partial(torch.gather, dim=2, index=index.contiguous() if copies else index)


def scatter_into(places: int, values: int) -> Function:
    index = integers(places, values)
    return lambda x: x.new_zeros(places).scatter_add_(0, index, x)


def roi(name: str, shape: tuple[int, ...], boxes: int, size: int, *options: object) -> Case:
    def make() -> Function:
        limits = torch.tensor([shape[3], shape[2]], device="cuda")
        extent = 8 + 24 * torch.rand(boxes, 2, device="cuda")
        corner = (limits - extent) * torch.rand(boxes, 2, device="cuda")
        rois = torch.cat([integers(shape[0], boxes, 1), corner, corner + extent], 1)
        return lambda x: getattr(ops, name)(x, rois, size, 1.0, *options)

    label = f"`{name}`, {boxes} boxes to {size}×{size}"
    return Case("roi", label, shape, make, times_the_flag=name != "roi_align")


def rare(route: str, name: str, shape: tuple[int, ...], make: Callable[[], Function]) -> Case:
    return Case(route, name, shape, make, is_tuned=False)


def unpool(x: Tensor) -> Tensor:
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)


def with_index(high: int, shape: tuple[int, ...], call: Callable[..., Tensor]) -> Callable:
    return lambda: partial(call, integers(high, *shape))


def compiled_cumsum() -> Function:
    return torch.compile(lambda x: x.cumsum(0))


FEATURES, VOLUME, LONG = (8, 256, 64, 64), (2, 32, 64, 64, 64), (1 << 22,)
BILINEAR_X2 = resize("bilinear × 2", FEATURES, "bilinear", scale_factor=2)
SMOOTH = {"size": 224, "antialias": True}

CASES = [
    resize("bilinear × 4", (8, 19, 128, 256), "bilinear", scale_factor=4),
    BILINEAR_X2,
    BILINEAR_X2._replace(name="bilinear × 2, channels last", channels_last=True),
    BILINEAR_X2._replace(name="bilinear × 2, bfloat16", dtype=torch.bfloat16),
    resize("bilinear to 64", (8, 512, 2, 2), "bilinear", size=64),
    resize("bilinear to 200×334", (4, 64, 333, 517), "bilinear", size=(200, 334)),
    resize("bilinear × 2, tiny", (1, 4, 16, 16), "bilinear", scale_factor=2),
    resize("trilinear × 2", (2, 32, 48, 48, 48), "trilinear", scale_factor=2),
    resize("bicubic to 64", (1, 768, 37, 37), "bicubic", size=64),
    resize("linear × 4", (16, 256, 1000), "linear", scale_factor=4),
    resize("antialiased bilinear to 224", (32, 3, 512, 512), "bilinear", **SMOOTH),
    resize("antialiased bicubic to 224", (32, 3, 512, 512), "bicubic", **SMOOTH),
    Case("pool", "adaptive mean to 7", (64, 512, 10, 10), plain(F.adaptive_avg_pool2d, 7)),
    Case("pool", "adaptive mean to 6", (8, 2048, 64, 64), plain(F.adaptive_avg_pool2d, 6)),
    Case("pool", "adaptive mean to 5, 3D", VOLUME, plain(F.adaptive_avg_pool3d, 5)),
    Case("pool", "adaptive max to 1", (64, 256, 56, 56), plain(F.adaptive_max_pool2d, 1)),
    Case("pool", "adaptive max to 27, 3D", VOLUME, plain(F.adaptive_max_pool3d, 27)),
    Case("pool", "`max_pool3d`, 2", VOLUME, plain(F.max_pool3d, 2)),
    Case("pool", "`max_pool3d`, 3 by 2", VOLUME, plain(F.max_pool3d, 3, 2, 1)),
    Case("pool", "`avg_pool3d`, 3 by 2", VOLUME, plain(F.avg_pool3d, 3, 2, 1)),
    Case("pad", "reflect, 1D", (64, 1, 160000), plain(F.pad, (512, 512), "reflect")),
    Case("pad", "reflect, 2D", (8, 256, 128, 128), plain(F.pad, (1,) * 4, "reflect")),
    Case("pad", "reflect, 3D", VOLUME, plain(F.pad, (1,) * 6, "reflect")),
    Case("pad", "replicate, 3D", VOLUME, plain(F.pad, (1,) * 6, "replicate")),
    Case("loss", "`cross_entropy`", (8, 19, 512, 1024), partial(cross_entropy, 19, 8, 512, 1024)),
    Case("loss", "`cross_entropy`", (2, 4, 96, 96, 96), partial(cross_entropy, 4, 2, 96, 96, 96)),
    ctc(750, 16, 32, 200),
    ctc(300, 32, 5000, 40),
    Case("index", "`gather`, 20 neighbours", (32, 128, 2048), partial(neighbours, copies=False)),
    Case("index", "`gather`, index not expanded", (32, 128, 2048), partial(neighbours, True)),
    Case(
        "index",
        "`gather`, one logit a row",
        (4096, 32000),
        with_index(32000, (4096, 1), lambda index, x: x.gather(1, index)),
    ),
    Case("index", "`scatter_add` into 64", LONG, partial(scatter_into, 64, *LONG)),
    Case("index", "`scatter_add` into a million", LONG, partial(scatter_into, 10**6, *LONG)),
    roi("roi_align", (2, 256, 200, 336), 1024, 7, 2),
    roi("roi_align", (2, 256, 100, 168), 256, 14, 0, True),
    roi("roi_pool", (2, 512, 50, 84), 512, 7),
    roi("ps_roi_align", (2, 490, 50, 84), 512, 7, 2),
    roi("ps_roi_pool", (2, 490, 50, 84), 512, 7),
    rare(
        "pool",
        "fractional max pooling",
        FEATURES,
        lambda: partial(
            F.fractional_max_pool2d,
            kernel_size=3,
            output_size=45,
            _random_samples=torch.rand(8, 256, 2, device="cuda"),
        ),
    ),
    rare("pool", "`max_unpool2d`", FEATURES, lambda: unpool),
    rare(
        "index",
        "`EmbeddingBag`, max",
        (10000, 128),
        with_index(10000, (4096, 20), partial(F.embedding_bag, mode="max")),
    ),
    rare("index", "`take`", (10000,), with_index(10000, LONG, lambda index, x: x.take(index))),
    rare(
        "index",
        "`scatter_reduce`, product",
        (1 << 18,),
        with_index(1 << 14, (1 << 18,), lambda i, x: x[: 1 << 14].scatter_reduce(0, i, x, "prod")),
    ),
    rare(
        "index",
        "`index_reduce`, mean",
        (1 << 16, 64),
        with_index(1024, (1 << 16,), lambda i, x: x[:1024].index_reduce(0, i, x, "mean")),
    ),
    rare("statistics", "`histc`", LONG, lambda: lambda x: x[:100] * x.detach().histc(100, -4, 4)),
    rare(
        "statistics",
        "weighted `bincount`",
        LONG,
        with_index(100, LONG, lambda index, x: x[:100] * index.bincount(x.detach())),
    ),
    rare("statistics", "`median`", (4096, 1024), lambda: lambda x: x.median(1).values),
    rare("scan", "`cumprod`", LONG, lambda: lambda x: (1 + x / 4096).cumprod(0))._replace(
        needs_float64=True
    ),
    rare("scan", "`logcumsumexp`", LONG, plain(torch.logcumsumexp, 0)),
    rare("scan", "compiled `cumsum`", LONG, compiled_cumsum),
    rare(
        "grid_sample",
        "`torch.grid_sampler`",
        FEATURES,
        lambda: partial(
            torch.grid_sampler,
            grid=torch.rand(8, 64, 64, 2, device="cuda") * 2 - 1,
            interpolation_mode=0,
            padding_mode=0,
            align_corners=True,
        ),
    ),
]
