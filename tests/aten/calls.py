"""Small calls, as users write them, that between them reach each of PyTorch's routed operators."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional as F
from torchvision import ops

from tests.support import seeded


class Call(NamedTuple):
    target: str  # the row that it must reach, without "aten::"
    shape: tuple  # of the one tensor that is differentiated
    function: Callable
    halves: bool = True  # whether PyTorch has it in half precision on a GPU
    twice: bool = True  # and a second derivative
    capturable: bool = True


def integers(x, high, *shape, low=0):
    """The same on every call, and made without a copy from the host."""
    count = torch.Size(shape).numel()
    numbers = torch.arange(count, device=x.device)
    return (low + (numbers * numbers * 7 + numbers * 3) // 5 % (high - low)).view(shape)


def resize(target, shape, mode, **options):
    return Call(f"{target}_backward", shape, lambda x: F.interpolate(x, mode=mode, **options))


def pad(mode, shape, *padding):
    name = {"reflect": "reflection", "replicate": "replication"}[mode]
    target = f"{name}_pad{len(padding) // 2}d_backward"
    return Call(target, shape, lambda x: torch.ops.aten.pad(x, padding, mode))


def nll(weighted=False, **options):
    def function(x):
        labels = integers(x, 3, len(x), *x.shape[2:], low=-1)
        weight = 1 + integers(x, 4, 3).to(x.dtype) if weighted else None
        return F.cross_entropy(x, labels, weight, ignore_index=-1, **options)

    return function


def ctc(labels, input_lengths, target_lengths, **options):
    def function(x):
        targets = torch.tensor(labels, dtype=torch.int64, device=x.device)
        return F.ctc_loss(x.log_softmax(2), targets, input_lengths, target_lengths, **options)

    return Call("_ctc_loss_backward", (7, 3, 4), function, False, False, False)


BOXES = [
    [0, 1.25, 2.25, 15.25, 11.25],
    [1, -6.25, -5.25, 9.25, 30.25],  # over the edges
    [1, 4.25, 4.25, 4.75, 4.75],  # within a pixel
    [0, 12.25, 9.25, 3.25, 2.25],  # inside out
    [0, 90.25, 90.25, 99.25, 99.25],  # outside
]


def roi(name, channels, *options, boxes=BOXES):
    def function(x):
        return getattr(ops, name)(x, x.new_tensor(boxes), (2, 3), 0.5, *options)

    target = f"torchvision::_{name}_backward"
    return Call(target, (2, channels, 7, 11), function, False, False, False)


def unpool(axes):
    def function(x):
        pooled, indices = getattr(F, f"max_pool{axes}d")(x, 2, return_indices=True)
        return getattr(F, f"max_unpool{axes}d")(pooled, indices, 2)

    return Call(f"max_unpool{axes}d", (2, 2, *[4] * axes), function)


def fractional(axes):
    def function(x):
        pool = getattr(F, f"fractional_max_pool{axes}d")
        return pool(x, 2, output_size=3, _random_samples=x.new_full((2, 2, axes), 0.3))

    return Call(f"fractional_max_pool{axes}d_backward", (2, 2, *[5] * axes), function)


def gather(shape, dim, index_shape, expanded=None):
    def function(x):
        index = integers(x, shape[dim], *index_shape)
        return x.gather(dim, index.expand(expanded or index_shape))

    return Call("scatter_add_", shape, function)


def sampler(axes):
    def function(x):
        grid = integers(x, 23, 1, *[3] * axes, axes).to(x.dtype) / 8 - 1.3125
        return getattr(torch, f"grid_sampler_{axes}d")(x, grid, 0, 1, False)

    return Call(f"grid_sampler_{axes}d_backward", (1, 2, *[4] * axes), function, twice=False)


def reduce_into(method, index_shape, how, **options):
    def function(x):
        index = integers(x, 3, *index_shape)
        return getattr(x[:4].clone(), method)(0, index, x, how, **options)

    return function


def written_to(function):
    return lambda x: function(x.detach(), 0, out=x.new_empty(0)) + 0 * x


def bag(x):
    offsets = torch.arange(0, 12, 4, device=x.device)
    return F.embedding_bag(integers(x, 6, 12), x, offsets, mode="max", padding_idx=1)


def near_one(x):
    return 1 + x / 64


LINEAR, BILINEAR, CUBIC = "upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d"
SMOOTH = {"antialias": True}

CALLS = {
    "linear": resize(LINEAR, (2, 3, 7), "linear", size=19),
    "linear to one": resize(LINEAR, (1, 2, 7), "linear", size=1, align_corners=True),
    "linear from one": resize(LINEAR, (1, 2, 1), "linear", size=5, align_corners=True),
    "bilinear": resize(BILINEAR, (2, 3, 5, 9), "bilinear", size=(12, 4)),
    "bilinear by factors": resize(BILINEAR, (1, 2, 5, 9), "bilinear", scale_factor=(1.7, 0.6)),
    "bilinear, same size": resize(BILINEAR, (1, 2, 5, 4), "bilinear", size=(5, 4)),
    "trilinear": resize(
        "upsample_trilinear3d", (2, 2, 3, 4, 5), "trilinear", size=(7, 4, 3), align_corners=True
    ),
    "bicubic": resize(CUBIC, (2, 3, 5, 9), "bicubic", size=(12, 4)),
    "bicubic, corners": resize(CUBIC, (1, 2, 2, 6), "bicubic", size=(5, 7), align_corners=True),
    "smooth bilinear": resize(f"_{BILINEAR}_aa", (2, 2, 17, 5), "bilinear", size=(4, 8), **SMOOTH),
    "smooth bicubic": resize(f"_{CUBIC}_aa", (2, 2, 5, 17), "bicubic", size=(8, 4), **SMOOTH),
    "area": resize("_adaptive_avg_pool2d", (2, 3, 7, 3), "area", size=(3, 5)),
    "adaptive mean 1d": Call(
        "_adaptive_avg_pool2d_backward", (3, 10), lambda x: F.adaptive_avg_pool1d(x, 3)
    ),
    "adaptive mean 3d": Call(
        "_adaptive_avg_pool3d_backward", (2, 2, 5, 4, 3), lambda x: F.adaptive_avg_pool3d(x, 3)
    ),
    "adaptive max 2d": Call(
        "adaptive_max_pool2d_backward", (2, 3, 7, 5), lambda x: F.adaptive_max_pool2d(x, (3, 2))
    ),
    "adaptive max, few outputs": Call(
        "adaptive_max_pool2d_backward", (2, 3, 7, 5), lambda x: F.adaptive_max_pool2d(x, (3, 1))
    ),
    "adaptive max 3d": Call(
        "adaptive_max_pool3d_backward", (2, 5, 4, 5), lambda x: F.adaptive_max_pool3d(x, 3)
    ),
    "mean 3d": Call(
        "avg_pool3d_backward", (1, 2, 6, 5, 4), lambda x: F.avg_pool3d(x, 3, 2, 1, ceil_mode=True)
    ),
    "mean 3d of pixels": Call(
        "avg_pool3d_backward",
        (2, 2, 6, 5, 4),
        lambda x: F.avg_pool3d(x, (3, 2, 1), (2, 1, 3), (1, 1, 0), count_include_pad=False),
    ),
    "mean 3d, divisor": Call(
        "avg_pool3d_backward", (2, 4, 5, 4), lambda x: F.avg_pool3d(x, 2, divisor_override=3)
    ),
    "max 3d": Call(
        "max_pool3d_with_indices_backward",
        (2, 2, 7, 5, 6),
        lambda x: F.max_pool3d(x, (2, 3, 2), (1, 2, 2), 1, (2, 1, 1), ceil_mode=True),
    ),
    "max 3d, windows apart": Call(
        "max_pool3d_with_indices_backward",
        (2, 2, 7, 5, 8),
        lambda x: F.max_pool3d(x, 2, (2, 3, 3), (1, 0, 0), (1, 1, 2), ceil_mode=True),
    ),
    "fractional 2d": fractional(2),
    "fractional 3d": fractional(3),
    "unpool 2d": unpool(2),
    "unpool 3d": unpool(3),
    "reflect 1d": pad("reflect", (2, 3, 5), 4, 3),
    "reflect 2d, cropping": pad("reflect", (2, 2, 5, 6), -2, 3, 2, -1),
    "reflect 3d": pad("reflect", (2, 3, 3, 4), 1, 2, 2, 2, 0, 1),
    "replicate 1d": pad("replicate", (2, 1), 4, 3),
    "replicate 2d, cropping": pad("replicate", (2, 2, 5, 6), -2, 3, 2, -1),
    "replicate 3d": pad("replicate", (1, 2, 3, 3, 4), 1, 2, 2, 2, 0, 1),
    "cross-entropy": Call("nll_loss2d_forward", (2, 3, 40, 30), nll()),
    "cross-entropy, sum": Call("nll_loss2d_forward", (2, 3, 2, 3, 4), nll(True, reduction="sum")),
    "ctc": ctc([[1, 1, 2], [3, 2, 3], [2, -100, -100]], (7, 6, 2), (3, 3, 1)),
    "ctc, joined": ctc([1, 0, 1, 1, 2], (7, 3, 5), (4, 0, 1), blank=3, reduction="none"),
    "ctc, impossible": ctc([[1, 1], [3, 2], [2, 1]], (2, 7, 1), (2, 2, 2), zero_infinity=True),
    "gather, short lines": gather((3, 5, 4), 1, (3, 9, 4)),
    "gather, rows": gather((2, 17, 6), -1, (2, 1, 50), (2, 17, 50)),
    "gather, any index": gather((2, 6, 3), 1, (2, 50, 3)),
    "scatter_add": Call(
        "scatter_add", (70, 2), lambda x: x[:5].scatter_add(0, integers(x, 5, 70, 2), 2 * x)
    ),
    "product": Call("scatter_reduce.two", (9, 2), reduce_into("scatter_reduce", (9, 2), "prod")),
    "product in place": Call(
        "scatter_reduce_.two",
        (9, 2),
        reduce_into("scatter_reduce_", (9, 2), "prod", include_self=False),
    ),
    "index_reduce": Call("index_reduce", (9, 2), reduce_into("index_reduce", (9,), "mean")),
    "index_reduce in place": Call(
        "index_reduce_", (9, 2), reduce_into("index_reduce_", (9,), "amax", include_self=False)
    ),
    "take": Call("put_", (3, 4), lambda x: x.T.take(integers(x, 12, 30, low=-12))),
    "embedding bag": Call("_embedding_bag_dense_backward", (6, 3), bag, twice=False),
    "histc": Call("histc", (50,), lambda x: x[:7] * x.detach().histc(7, -1, 1), halves=False),
    "histc, own range": Call(
        "histc", (50,), lambda x: x[:7] * x.detach().histc(7), halves=False, capturable=False
    ),
    "bincount": Call(
        "bincount",
        (50,),
        lambda x: x[:9] * integers(x, 7, 50).bincount(x.detach(), 9),
        halves=False,
        capturable=False,
    ),
    "median": Call("median.dim_values", (3, 6), lambda x: x.median(1).values),
    "nanmedian": Call(
        "nanmedian.dim_values", (6, 3), lambda x: x.where(x < 1, torch.nan).nanmedian(0, True)[0]
    ),
    "cumprod": Call("cumprod", (1, 1300), lambda x: near_one(x).cumprod(1), False, True, False),
    "cumprod in place": Call(
        "cumprod_", (600,), lambda x: near_one(x).cumprod_(0), False, True, False
    ),
    "cumprod, out": Call(
        "cumprod.out", (600,), lambda x: written_to(torch.cumprod)(near_one(x)), False, False
    ),
    "logcumsumexp": Call("_logcumsumexp", (1300,), lambda x: x.logcumsumexp(0), False, False),
    "logcumsumexp, out": Call(
        "_logcumsumexp.out", (600,), written_to(torch.logcumsumexp), twice=False
    ),
    "roi_align": roi("roi_align", 17, 2, False),
    "roi_align, adaptive": roi("roi_align", 2, -1, True, boxes=BOXES * 7),
    "roi_pool": roi("roi_pool", 3),
    "ps_roi_align": roi("ps_roi_align", 6, 2),
    "ps_roi_pool": roi("ps_roi_pool", 6),
    "grid_sampler 2d": sampler(2),
    "grid_sampler 3d": sampler(3),
}


def input_for(call, device, dtype=torch.float32):
    """Exact in every dtype, and with no two neighbours alike, so that no maximum is tied."""
    ranks = seeded(*call.shape).flatten().argsort().view(call.shape)
    return ((ranks % 251 - min(ranks.numel(), 251) // 2) / 64).to(device, dtype)
