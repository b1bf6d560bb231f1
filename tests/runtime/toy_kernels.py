"""The kernels of `test_operator.py`'s operator: a * b, a + b, and the sign of a as an integer."""

import triton.language as tl

from inbounds.runtime.launch import kernel, launch


def forward(product, total, sign, a, b):
    launch(multiply_kernel, a.numel(), out_ptr=product, a_ptr=a.contiguous(), b_ptr=b.contiguous())
    total.copy_(a + b)
    sign.copy_(a.sign())


def backward(gradients, grad_product, grad_total, a, b):
    for gradient, other in zip(gradients, (b, a), strict=False):
        if gradient is not None:
            gradient.copy_(grad_product * other + grad_total)


@kernel
def multiply_kernel(out_ptr, a_ptr, b_ptr):
    index = tl.program_id(0)
    tl.store(out_ptr + index, tl.load(a_ptr + index) * tl.load(b_ptr + index))
