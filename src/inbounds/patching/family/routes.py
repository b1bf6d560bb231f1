"""The rows of the table of routes for the deformable operators of other libraries."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from inbounds.patching.rows import FunctionRoute, ModuleRoute, Route

HERE = "inbounds.patching.family"

_ATTENTION = ("ms_deform_attn_forward", "ms_deform_attn_backward")
_DCNV3 = ("dcnv3_forward", "dcnv3_backward")
_DCNV4 = ("dcnv4_forward", "dcnv4_backward")
_FLASH = ("flash_deform_attn_forward", "flash_deform_attn_backward")
_CONVOLUTIONS = (
    "deform_conv_forward",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "modulated_deform_conv_forward",
    "modulated_deform_conv_backward",
)


def _ours(file: str, functions: Sequence[str]) -> dict[str, str]:
    return {function: f"{HERE}.{file}:{function}" for function in functions}


def _installed(name: str, module: str, file: str, functions: Sequence[str]) -> Iterator[Route]:
    """Rows for an extension that is there. They are optional, since forks leave some out."""
    for function, ours in _ours(file, functions).items():
        yield FunctionRoute(
            name,
            f"{module}:{function}",
            ours=ours,
            when="inbounds.patching.conditions:on_cuda",
            optional=True,
        )


def _extension(
    name: str, module: str, file: str, functions: Sequence[str], version: str | None = None
) -> Iterator[Route]:
    """Those rows, and a stand-in for when it is not there."""
    yield from _installed(name, module, file, functions)
    members = _ours(file, functions)
    counted = tuple(members.values())
    yield ModuleRoute(name, module, modules={module: members}, counted=counted, version=version)


def _transformers(target: str, ours: str, *models: str) -> Iterator[Route]:
    """A function with other parameters than ours is left alone, since the row is optional."""
    for model in models:
        yield FunctionRoute(
            "ms_deform_attn",
            f"transformers.models.{model}.modeling_{model}:{target}",
            ours=f"{HERE}.transformers:{ours}",
            when="inbounds.patching.conditions:is_bilinear_on_cuda"
            if ours == "attention_v2"
            else "inbounds.patching.conditions:on_cuda",
            optional=True,
        )


def _is_unbuilt_dcnv4(folder: Path) -> bool:
    return (folder.parent / "src" / "dcnv4.h").exists() and not any(folder.glob("ext*"))


_LAYER = {"DCNv4": "inbounds.ops.dcnv4:DCNv4"}
_FUNCTION = {"DCNv4Function": "inbounds.ops.dcnv4:DCNv4Function"}
_GATE = {"CenterFeatureScaleModule": "inbounds.ops.dcnv4.gate:CenterFeatureScaleModule"}
_FLASH_LAYER = {"FlashDeformAttn": "inbounds.ops.ms_deform_attn:FlashDeformAttn"}
_FLASH_FUNCTION = _ours("dcnv4", ["FlashDeformAttnFunction"])

FAMILY: tuple[Route, ...] = (
    FunctionRoute(
        "dcnv4",
        "DCNv4.functions.dcnv4_func:DCNv4Function.apply",
        ours="inbounds.ops.dcnv4:DCNv4Function.apply",
        label="DCNv4.DCNv4Function.apply",
    ),
    FunctionRoute(
        "ms_deform_attn",
        "DCNv4.functions.flash_deform_attn_func:FlashDeformAttnFunction.apply",
        ours=f"{HERE}.dcnv4:FlashDeformAttnFunction.apply",
        label="DCNv4.FlashDeformAttnFunction.apply",
        optional=True,
    ),
    *_installed("dcnv4", "DCNv4.ext", "dcnv4", _DCNV4),
    *_installed("ms_deform_attn", "DCNv4.ext", "dcnv4", _FLASH),
    ModuleRoute(
        "dcnv4",
        "DCNv4",
        modules={
            "DCNv4": _LAYER | _FUNCTION | _FLASH_LAYER | _FLASH_FUNCTION,
            "DCNv4.ext": _ours("dcnv4", _DCNV4 + _FLASH),
            "DCNv4.modules": _LAYER | _FLASH_LAYER,
            "DCNv4.modules.dcnv4": _LAYER | _FUNCTION | _GATE,
            "DCNv4.modules.flash_deform_attn": _FLASH_LAYER | _FLASH_FUNCTION,
            "DCNv4.functions": _FUNCTION | _FLASH_FUNCTION,
            "DCNv4.functions.dcnv4_func": _FUNCTION,
            "DCNv4.functions.flash_deform_attn_func": _FLASH_FUNCTION,
        },
        counted=(
            "inbounds.ops.dcnv4:dcnv4",
            "inbounds.ops.ms_deform_attn:ms_deform_attn",
            *_ours("dcnv4", _DCNV4).values(),
        ),
        is_unbuilt=_is_unbuilt_dcnv4,
        version="1.0.0.post2",
    ),
    *_extension("dcnv3", "DCNv3", "dcnv3", _DCNV3, version="1.1"),
    *_extension("ms_deform_attn", "MultiScaleDeformableAttention", "attention", _ATTENTION),
    *_extension("ms_deform_attn", "groundingdino._C", "attention", _ATTENTION),
    *_installed("ms_deform_attn", "mmcv._ext", "mmcv", _ATTENTION),
    *_installed("deform_conv2d", "mmcv._ext", "mmcv", _CONVOLUTIONS),
    *_transformers(
        "MultiScaleDeformableAttention.forward",
        "layer_forward",
        "deformable_detr",
        "grounding_dino",
        "lw_detr",
        "mm_grounding_dino",
        "omdet_turbo",
        "pp_doclayout_v2",
        "pp_doclayout_v3",
        "rf_detr",
        "rt_detr",
    ),
    *_transformers("multi_scale_deformable_attention", "attention", "mask2former", "oneformer"),
    *_transformers(
        "multi_scale_deformable_attention_v2", "attention_v2", "d_fine", "deimv2", "rt_detr_v2"
    ),
)
