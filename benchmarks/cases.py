"""The table of cases, with their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.attention import attention, packed_attention
from benchmarks.grids import crowded_grid, mesh, ray_bounds, ray_samples, sparse_grid
from benchmarks.setups import (
    Setup,
    dcnv3,
    dcnv4,
    deform,
    grid_sample,
    one_spot,
    points,
    resized,
    warp,
    windows,
)

SMALLEST_PEAK_MIB = 1  # below this, the allocator's rounding decides that ratio
FIRST_CALL_TARGET_S = 8


@dataclass(frozen=True)
class Case:
    operator: str
    name: str
    shapes: str
    build: Callable[..., Setup]  # takes a (height, width) if there are `sizes`, else nothing
    target: float | None  # the peer's wall time over ours, at least
    dtype: torch.dtype = torch.float32
    memory_target: float = 2  # our peak over the peer's, at most
    sizes: tuple[range, range] | None = None  # each call has a new height and width from these
    against_itself: bool = False  # the peer is our own operator, on easier inputs
    first_call: bool = False  # it stands for its operator when a first call is timed
    scales: bool = False  # `benchmarks.scaling` runs it at ten times the size
    build_ten_times: Callable[[], Setup] | None = None  # if it has no batch to repeat

    def __str__(self) -> str:
        return f"{self.operator}, {self.name}"


RGB = (16, 3, 512, 512)
HALF = torch.float16
MILLION_POINTS = "1M points, 32768 of 40000 blocks of 8³"
ENCODER, DECODER = (f"2 images, {queries} queries each" for queries in (20197, 300))
SPHERE = "a sphere of radius 120 cells"

# A target marked "floor" is a speed-up once measured on an H100, cut to two digits. Such a case
# has only to get no slower.
CASES = (
    Case(
        "grid_sample",
        "RAFT look-up",
        "(17112, 1, 46, 62), a 9×9 window each",
        partial(grid_sample, (17112, 1, 46, 62), windows),
        target=0.85,
        scales=True,
    ),
    Case(
        "grid_sample",
        "RGB warp",
        "(16, 3, 512, 512), smooth flow",
        partial(warp, RGB),
        target=0.9,
        scales=True,
    ),
    Case(
        "grid_sample",
        "feature warp",
        "(8, 128, 128, 128), smooth flow",
        partial(warp, (8, 128, 128, 128)),
        target=1.25,
        first_call=True,
        scales=True,
    ),
    Case(
        "grid_sample",
        "RT-DETR",
        "(128, 32, 80, 80), 300×4 points",
        partial(points, (128, 32, 80, 80), (300, 4)),
        target=1.25,
        scales=True,
    ),
    Case(
        "grid_sample",
        "volume",
        "(2, 1, 160, 192, 224), near identity",
        partial(warp, (2, 1, 160, 192, 224), pixels=1),
        target=0.9,
        scales=True,
    ),
    Case(
        "grid_sample",
        "all samples on one pixel",
        "(16, 3, 512, 512)",
        partial(grid_sample, RGB, one_spot),
        target=17,  # floor
        scales=True,
    ),
    Case(
        "grid_sample",
        "bicubic warp",
        "(16, 3, 512, 512), smooth flow",
        partial(warp, RGB, "bicubic"),
        target=1.2,
    ),
    Case(
        "grid_sample",
        "RAFT's coarsest level",
        "(17112, 1, 5, 7), a 9×9 window each",
        partial(grid_sample, (17112, 1, 5, 7), windows),
        target=0.8,
    ),
    Case(
        "grid_sample",
        "RGB, random grid",
        "(16, 3, 512, 512)",
        partial(points, RGB, (512, 512)),
        target=1.0,
    ),
    Case(
        "grid_sample",
        "texture",
        "(1, 32, 32, 32), 512×512 points",
        partial(points, (1, 32, 32, 32), (512, 512)),
        target=1.25,
    ),
    Case(
        "grid_sample",
        "few points in a volume",
        "(1, 1, 512, 512, 512), 4096 points",
        partial(points, (1, 1, 512, 512, 512), (1, 1, 4096)),
        target=0.8,
    ),
    Case(
        "grid_sample",
        "points in masks",
        "(200, 1, 256, 256), 12544 points each",
        partial(points, (200, 1, 256, 256), (12544, 1)),
        target=0.9,
    ),
    Case(
        "grid_sample",
        "new sizes, RGB",
        "(2, 3, 480 to 800, 640 to 1333), smooth flow",
        partial(resized, warp, 2, 3),
        target=0.8,
        sizes=(range(480, 801), range(640, 1334)),
    ),
    Case(
        "grid_sample",
        "new sizes, features",
        "(16, 32, 60 to 100, 80 to 167), 300×4 points",
        partial(resized, partial(points, count=(300, 4)), 16, 32),
        target=0.8,
        sizes=(range(60, 101), range(80, 168)),
    ),
    Case(
        "grid_sample",
        "bicubic, 8 channels",
        "(16, 8, 256, 256), smooth flow",
        partial(warp, (16, 8, 256, 256), "bicubic"),
        target=None,  # it is here for its memory
    ),
    Case(
        "grid_sample",
        "5 channels, float16",
        "(16, 5, 256, 256), smooth flow",
        partial(warp, (16, 5, 256, 256)),
        target=None,  # it is here for its memory
        dtype=HALF,
    ),
    Case(
        "grid_sample",
        "tiny",
        "(2, 3, 8, 8), 8×8 points",
        partial(points, (2, 3, 8, 8), (8, 8)),
        target=0.8,
    ),
    Case(
        "deform_conv2d",
        "backbone",
        "(8, 256, 64, 64)",
        partial(deform, (8, 256, 64, 64)),
        target=2.5,
        first_call=True,
        scales=True,
    ),
    Case(
        "deform_conv2d",
        "backbone, float16",
        "(8, 256, 64, 64)",
        partial(deform, (8, 256, 64, 64)),
        target=6,
        dtype=HALF,
        scales=True,
    ),
    Case(
        "deform_conv2d",
        "video",
        "(4, 64, 180, 320), 8 offset groups",
        partial(deform, (4, 64, 180, 320), offset_groups=8),
        target=2.5,
        scales=True,
    ),
    Case(
        "deform_conv2d",
        "8 offset groups, float16",
        "(8, 64, 64, 64)",
        partial(deform, (8, 64, 64, 64), offset_groups=8),
        target=2.5,
        dtype=HALF,
    ),
    Case(
        "deform_conv2d",
        "16 offset groups, float16",
        "(8, 128, 64, 64)",
        partial(deform, (8, 128, 64, 64), offset_groups=16),
        target=2.5,
        dtype=HALF,
    ),
    Case(
        "deform_conv2d",
        "depthwise",
        "(8, 256, 56, 56), 256 groups",
        partial(deform, (8, 256, 56, 56), groups=256),
        target=10,  # floor
        scales=True,
    ),
    Case(
        "deform_conv2d",
        "512 channels, 1 group",
        "(8, 512, 28, 28)",
        partial(deform, (8, 512, 28, 28)),
        target=1.5,  # floor
    ),
    Case(
        "deform_conv2d",
        "512 channels, 32 groups",
        "(8, 512, 28, 28)",
        partial(deform, (8, 512, 28, 28), groups=32),
        target=2.5,
    ),
    Case(
        "deform_conv2d",
        "512 channels, 512 groups",
        "(8, 512, 28, 28)",
        partial(deform, (8, 512, 28, 28), groups=512),
        target=19,  # floor
    ),
    Case(
        "deform_conv2d",
        "new sizes",
        "(2, 256, 30 to 50, 40 to 84)",
        partial(resized, deform, 2, 256),
        target=1.5,
        sizes=(range(30, 51), range(40, 85)),
    ),
    Case("deform_conv2d", "tiny", "(2, 8, 8, 8)", partial(deform, (2, 8, 8, 8)), target=1.5),
    Case(
        "dcnv4",
        "first stage",
        "(64, 56, 56, 128), 4 groups",
        partial(dcnv4, (64, 56, 56, 128), 4),
        target=2,
        first_call=True,
        scales=True,
    ),
    Case(
        "dcnv4",
        "first stage, float16",
        "(64, 56, 56, 128), 4 groups",
        partial(dcnv4, (64, 56, 56, 128), 4),
        target=2.5,
        dtype=HALF,
        scales=True,
    ),
    Case(
        "dcnv4",
        "third stage, float16",
        "(64, 14, 14, 512), 16 groups",
        partial(dcnv4, (64, 14, 14, 512), 16),
        target=2.5,
        dtype=HALF,
        scales=True,
    ),
    Case(
        "dcnv4",
        "narrow groups, float16",
        "(8, 128, 128, 64), 4 groups",
        partial(dcnv4, (8, 128, 128, 64), 4),
        target=8.3,  # floor
        dtype=HALF,
        scales=True,
    ),
    Case("dcnv4", "tiny", "(2, 8, 8, 32), 2 groups", partial(dcnv4, (2, 8, 8, 32), 2), target=0.9),
    *(
        Case(
            "dcnv3",
            f"stage {stage}" + ", float16" * (dtype == HALF),
            f"(64, {side}, {side}, {channels}), {channels // 16} groups",
            partial(dcnv3, (64, side, side, channels), channels // 16),
            target=1.5,
            dtype=dtype,
            first_call=(stage, dtype) == (1, torch.float32),
            scales=(stage, dtype) == (1, torch.float32),
        )
        for dtype in (torch.float32, HALF)
        for stage, side, channels in ((1, 56, 64), (2, 28, 128), (3, 14, 256), (4, 7, 512))
    ),
    Case(
        "ms_deform_attn",
        "encoder",
        ENCODER,
        partial(attention, None, "grid_sample"),
        target=4,
        memory_target=0.25,
        first_call=True,
        scales=True,
    ),
    Case(
        "ms_deform_attn",
        "decoder",
        DECODER,
        partial(attention, 300, "grid_sample"),
        target=4,
        memory_target=0.25,
        scales=True,
    ),
    Case("ms_deform_attn", "encoder, fused", ENCODER, partial(attention, None, "fused"), target=1),
    Case("ms_deform_attn", "decoder, fused", DECODER, partial(attention, 300, "fused"), target=1),
    Case("ms_deform_attn", "encoder, packed", ENCODER, partial(packed_attention, None), target=1),
    Case(
        "sparse grid",
        "5 features",
        MILLION_POINTS,
        partial(sparse_grid, 5),
        target=3,
        first_call=True,
        scales=True,
    ),
    Case(
        "sparse grid",
        "16 features",
        MILLION_POINTS,
        partial(sparse_grid, 16),
        target=3.9,  # floor
        scales=True,
    ),
    Case(
        "sparse grid",
        "all points in 8 cells",
        "1M points, 5 features",
        partial(crowded_grid, 5),
        target=1 / 3,
        against_itself=True,
    ),
    Case(
        "sparse grid",
        "tiny",
        "100 points, 8 blocks, 4 features",
        partial(sparse_grid, 4, side=2, capacity=8, count=100),
        target=1.4,  # floor
    ),
    Case(
        "rays and meshes",
        "ray bounds",
        f"4096 rays in {SPHERE}",
        partial(ray_bounds, 4096),
        target=1,
    ),
    Case(
        "rays and meshes",
        "ray bounds, an image",
        f"640×480 rays in {SPHERE}",
        partial(ray_bounds, 640 * 480),
        target=1,
        scales=True,
    ),
    Case(
        "rays and meshes",
        "ray samples",
        f"4096 rays in {SPHERE}, 256 steps",
        partial(ray_samples, 4096),
        target=1,
    ),
    Case(
        "rays and meshes",
        "ray samples, an image",
        f"640×480 rays in {SPHERE}, 256 steps",
        partial(ray_samples, 640 * 480),
        target=1,
        scales=True,
    ),
    Case(
        "rays and meshes",
        "marching cubes",
        SPHERE,
        partial(mesh, 1.2),
        target=1,
        first_call=True,
        scales=True,
        build_ten_times=partial(mesh, 1.2, 10),
    ),
    Case(
        "rays and meshes",
        "marching cubes, small",
        "a sphere of radius 20 cells",
        partial(mesh, 0.2),
        target=1,
    ),
)
