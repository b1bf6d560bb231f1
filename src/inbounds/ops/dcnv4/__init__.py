"""DCNv4 and its forerunner DCNv3, which share their kernels, for every shape and device."""

from inbounds.ops.dcnv4.function import DCNv4Function, dcnv4
from inbounds.ops.dcnv4.module import DCNv4
from inbounds.ops.dcnv4.v3_function import dcnv3
from inbounds.ops.dcnv4.v3_module import DCNv3

__all__ = ["DCNv3", "DCNv4", "DCNv4Function", "dcnv3", "dcnv4"]
