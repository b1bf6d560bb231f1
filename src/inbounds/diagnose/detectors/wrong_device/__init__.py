"""Wrong device: a tensor in host memory that a CUDA kernel was given.

A host tensor among CUDA ones proves nothing, since many calls read sizes or scalars on the host. So
it is blamed only if the call fails with it there and passes with it moved.
"""
