"""The kernels of `test_operator.py`'s operator: a * b, a + b, and the sign of a as an integer."""

import triton.language as tl

from inbounds.runtime.launch import kernel, launch


def multiply(out, a, b):
    launch(multiply_kernel, a.numel(), out_ptr=out, a_ptr=a.contiguous(), b_ptr=b.contiguous())
    return out


def forward(product, total, sign, a, b):
    multiply(product, a, b)
    total.copy_(a).add_(b)
    launch(sign_kernel, a.numel(), out_ptr=sign, a_ptr=a.contiguous())


def backward(gradients, grad_product, grad_total, a, b):
    for gradient, other in zip(gradients, (b, a), strict=False):
        if gradient is not None:
            multiply(gradient, grad_product, other).add_(grad_total)


@kernel
def multiply_kernel(out_ptr, a_ptr, b_ptr):
    index = tl.program_id(0)
    tl.store(out_ptr + index, tl.load(a_ptr + index) * tl.load(b_ptr + index))


@kernel
def sign_kernel(out_ptr, a_ptr):
    index = tl.program_id(0)
    tl.store(out_ptr + index, tl.where(tl.load(a_ptr + index) < 0, -1, 1))
