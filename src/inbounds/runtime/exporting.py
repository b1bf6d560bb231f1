"""Whether a call is being recorded for use elsewhere. Each answer is for this thread alone."""

import torch

from inbounds._compat.compiler import is_called_from, is_thread_exporting


def is_exported() -> bool:
    """Whether this call is being recorded by torch.export, an ONNX exporter or a trace."""
    return is_thread_exporting() or torch.jit.is_tracing()


def for_onnx() -> bool:
    """Whether it is being recorded for ONNX, which has no counterpart of our registered ops."""
    return is_exported() and torch.onnx.is_in_onnx_export() and is_called_from("torch.onnx")
