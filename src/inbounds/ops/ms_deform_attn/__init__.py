"""Multi-scale deformable attention, as Deformable DETR and the DCNv4 package have it."""

from inbounds.ops.ms_deform_attn.function import ms_deform_attn
from inbounds.ops.ms_deform_attn.module import FlashDeformAttn, MSDeformAttn

__all__ = ["FlashDeformAttn", "MSDeformAttn", "ms_deform_attn"]
