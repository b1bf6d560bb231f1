"""The DCNv4 package's operator and layer, for every shape and device."""

from inbounds.ops.dcnv4.function import DCNv4Function, dcnv4
from inbounds.ops.dcnv4.module import DCNv4

__all__ = ["DCNv4", "DCNv4Function", "dcnv4"]
