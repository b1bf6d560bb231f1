"""32-bit overflow: a tensor so large that a kernel's offsets into it wrap around.

A wrapped offset is negative, and leads to a known place far before the tensor. Under guard pages
nothing is there, so the call faults. The control puts spare memory at just that place. A call that
refuses such a tensor is tried in pieces instead. A Triton kernel is also compiled with Triton's
own check, and with its indices widened.
"""
