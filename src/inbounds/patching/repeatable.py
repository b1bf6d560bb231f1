"""The rows of the table of routes that apply only while PyTorch's deterministic flag is on."""

from typing import Any

from inbounds.patching.rows import AtenRoute, FunctionRoute, Route


def _row(name: str, operator: str, ours: str, when: str = "", **options: Any) -> AtenRoute:
    """`ours` is "module:function" in `inbounds.aten`, and `when` a function beside it."""
    library = operator.partition("::")[0] if "::" in operator else "torch"
    module = ours.partition(":")[0]
    return AtenRoute(
        name,
        operator if "::" in operator else f"aten::{operator}",
        ours=f"inbounds.aten.{ours}",
        when=f"inbounds.aten.{module}:{when}" if when else None,
        library=library,
        only_deterministic=True,
        **options,
    )


def _kernel(name: str, operator: str, ours: str, when: str = "") -> AtenRoute:
    return _row(name, operator, ours, when, without_triton="cpu")


def _function(name: str, target: str, ours: str, when: str) -> FunctionRoute:
    """These are optional, because they are private, and each release has only some of them."""
    module = ours.partition(":")[0]
    return FunctionRoute(
        name,
        target,
        ours=f"inbounds.{ours}",
        when=f"inbounds.{module}:{when}",
        only_deterministic=True,
        optional=True,
    )


_DECOMPOSED = "torch._decomp.decompositions"
_BOXES = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")

REPEATABLE: tuple[Route, ...] = (
    *(
        _kernel("resample", f"{operator}_backward", f"resample:{kind}_backward")
        for operator, kind in {
            "upsample_linear1d": "linear",
            "upsample_bilinear2d": "linear",
            "upsample_trilinear3d": "linear",
            "upsample_bicubic2d": "cubic",
            "_upsample_bilinear2d_aa": "smooth_linear",
            "_upsample_bicubic2d_aa": "smooth_cubic",
        }.items()
    ),
    _function(
        "resample", f"{_DECOMPOSED}:_upsample_linear_vec", "aten.detours:resize", "can_resize"
    ),
    #
    _kernel("pool", "_adaptive_avg_pool2d_backward", "pool:adaptive_avg_pool2d_backward"),
    _kernel("pool", "_adaptive_avg_pool3d_backward", "pool:adaptive_avg_pool3d_backward"),
    _kernel("pool", "adaptive_max_pool2d_backward", "pool:adaptive_max_pool2d_backward"),
    _kernel("pool", "adaptive_max_pool3d_backward", "pool:adaptive_max_pool3d_backward"),
    _kernel("pool", "avg_pool3d_backward", "pool:avg_pool3d_backward"),
    _kernel("pool", "max_pool3d_with_indices_backward", "pool:max_pool3d_backward"),
    _function(
        "pool",
        f"{_DECOMPOSED}:max_pool3d_with_indices",
        "aten.detours:max_pool3d_with_indices",
        "is_plain",
    ),
    _row("pool", "fractional_max_pool2d_backward", "index:fractional_max_pool_backward"),
    _row("pool", "fractional_max_pool3d_backward", "index:fractional_max_pool_backward"),
    *(
        _row("pool", f"max_unpool{axes}d", "index:max_unpool", dispatch_key=key)
        for axes in (2, 3)
        for key in ("CUDA", "CPU")
    ),
    #
    *(
        _kernel("pad", f"{mode}_pad{axes}d_backward", f"pad:{mode}_backward")
        for mode in ("reflection", "replication")
        for axes in (1, 2, 3)
    ),
    _function("pad", f"{_DECOMPOSED}:_replication_pad", "aten.detours:replication_pad", "is_plain"),
    #
    _kernel("loss", "nll_loss2d_forward", "loss:nll_loss2d_forward", "is_reduced"),
    _row("loss", "_ctc_loss", "bounds:check_labels", only_checks=True),
    _kernel("loss", "_ctc_loss_backward", "ctc:ctc_loss_backward"),
    #
    *(
        _row("index", name, f"scatter_add:{name}", "is_ours", without_triton="original")
        for name in ("scatter_add", "scatter_add_")
    ),
    _row("index", "scatter_reduce.two", "index:scatter_product", "is_product"),
    _row("index", "scatter_reduce_.two", "index:scatter_product_", "is_product"),
    _row("index", "index_reduce", "index:index_reduce"),
    _row("index", "index_reduce_", "index:index_reduce_"),
    _row("index", "put_", "index:put_"),
    _row("index", "put_", "index:put_", dispatch_key="CPU"),
    _row(
        "index", "_embedding_bag_dense_backward", "index:embedding_bag_max_backward", "is_max_mode"
    ),
    #
    _row("statistics", "histc", "statistics:histc", "has_floats"),
    _row("statistics", "bincount", "statistics:weighted_bincount", "has_weights"),
    _row("statistics", "median.dim_values", "statistics:median"),
    _row("statistics", "nanmedian.dim_values", "statistics:nanmedian"),
    #
    _row("scan", "cumprod", "scan:cumprod", "is_one_long_line"),
    _row("scan", "cumprod_", "scan:cumprod_", "is_one_long_line"),
    _row("scan", "cumprod.out", "scan:cumprod_out", "is_one_long_line"),
    _row("scan", "_logcumsumexp", "scan:logcumsumexp", "is_one_long_line"),
    _row("scan", "_logcumsumexp.out", "scan:logcumsumexp_out", "is_one_long_line"),
    _function("scan", "torch._inductor.ir:Scan.create", "_compat.scans:leave_to_aten", "is_long"),
    _function("scan", "torch._inductor.ir:Scan.num_splits", "_compat.scans:unsplit", "could_split"),
    #
    *(
        _row("roi", f"torchvision::{name}", "bounds:check_boxes", only_checks=True)
        for name in _BOXES
    ),
    *(_kernel("roi", f"torchvision::_{name}_backward", f"roi:{name}_backward") for name in _BOXES),
    _function("roi", "torchvision.ops.roi_align:roi_align", "aten.detours:roi_align", "can_align"),
    #
    *(
        AtenRoute(
            "grid_sample",
            f"aten::{operator}",
            ours=f"inbounds.patching.grid_sampler:{ours}",
            only_deterministic=True,
            optional=True,  # cuDNN's is not in every build
        )
        for operator, ours in {
            "grid_sampler_2d_backward": "backward",
            "grid_sampler_3d_backward": "backward",
            "cudnn_grid_sampler_backward": "cudnn_backward",
        }.items()
    ),
    #
    _function(
        "alerts",
        "torch._prims_common:alert_not_deterministic",
        "patching.alerts:say_nothing",
        "is_cured",
    ),
)
