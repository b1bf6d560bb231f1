"""16-bit overflow: a call on the CPU that works out a half-precision tensor's offsets in 16 bits.

`grid_sample` is known to, and usually survives it, so each of its calls on a large image is
checked. Any other call is suspected only if it dies, and is then made again in float32.
"""
