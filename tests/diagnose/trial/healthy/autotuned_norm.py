"""A correctly masked, autotuned Triton RMS norm on odd sizes and on a view that ends its base."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 512})], key=["width"])
@triton.jit
def rms_norm_kernel(x_ptr, gain_ptr, out_ptr, stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros((BLOCK,), tl.float32)
    for block in range(tl.cdiv(width, BLOCK)):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * stride + columns, mask=columns < width, other=0.0)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / width + 1e-6)
    for block in range(tl.cdiv(width, BLOCK)):
        columns = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * stride + columns, mask=columns < width, other=0.0)
        gain = tl.load(gain_ptr + columns, mask=columns < width, other=0.0)
        tl.store(out_ptr + row * width + columns, x * scale * gain, mask=columns < width)


def rms_norm(x, gain):
    out = x.new_empty(x.shape)
    rms_norm_kernel[(len(x),)](x, gain, out, x.stride(0), x.shape[1])
    return out


torch.manual_seed(0)
gain = torch.rand(333, device="cuda")
for rows in (1, 37, 129):
    projected = torch.randn(rows, 337, device="cuda")
    values = projected[:, 4:]
    expected = torch.nn.functional.rms_norm(values, (333,), gain, eps=1e-6)
    torch.testing.assert_close(rms_norm(values, gain), expected, rtol=1e-4, atol=1e-4)
print("ok")
