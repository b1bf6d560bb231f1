"""`torchvision.ops.deform_conv2d`, checked, repeatable and with second derivatives."""

from inbounds.ops.deform_conv2d.function import deform_conv2d
from inbounds.ops.deform_conv2d.module import DeformConv2d

__all__ = ["DeformConv2d", "deform_conv2d"]
