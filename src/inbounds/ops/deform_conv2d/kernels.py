"""deform_conv2d on Triton: sample the input into columns, then multiply them by the weight.

Columns are several times the size of the input, so the batch is worked through in chunks of a few
images, and the backward pass samples them again instead of keeping them.
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from inbounds.kernels import layout
from inbounds.kernels.indexing import cdiv, starts_of
from inbounds.kernels.layout import as_positions, to_rows
from inbounds.ops.deform_conv2d.columns import Columns
from inbounds.ops.deform_conv2d.products import products_for
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.scatter.methods import with_tickets, write_sums
from inbounds.scatter.samples import StoredSamples

INDEX_BYTES = 32  # what sorting needs for each sample, at its peak
SMALLEST_WORKSPACE, LARGEST_WORKSPACE = 16 << 20, 512 << 20


def forward(
    out: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *window: Sequence[int],
) -> None:
    products = products_for(weight, input)
    chunks = _chunks(input, offset, weight, mask, window, copies=products.copies, sorts=False)
    for images, columns in chunks:
        columns.sample()
        target = as_positions(out[images])
        layout.copy(products.output(columns.values, bias).view(target.shape), target)


def backward(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *window: Sequence[int],
) -> None:
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = gradients
    if grad_bias is not None:
        dtype = accumulation_dtype(grad_out.dtype)
        grad_bias.copy_(grad_out.contiguous().sum((0, 2, 3), dtype=dtype))
    through_columns = any(g is not None for g in (grad_input, grad_offset, grad_mask))
    if grad_weight is None and not through_columns:
        return

    products, weight_total = products_for(weight, input), None
    sorts = grad_input is not None
    chunks = _chunks(input, offset, weight, mask, window, copies=products.copies, sorts=sorts)
    for images, columns in chunks:
        grad_rows = to_rows(as_positions(grad_out[images]))
        batch, grad_rows = grad_rows.shape[0], grad_rows.flatten(0, 1)
        if grad_weight is not None:
            columns.sample()
            share = products.weight_gradient(grad_rows, columns.values)
            weight_total = share if weight_total is None else weight_total.add_(share)
        if not through_columns:
            continue

        products.columns_gradient(grad_rows, out=columns.values)
        samples = None
        if grad_input is not None:
            shape, size = (batch, columns.groups, columns.count), tuple(input.shape[2:])
            samples = StoredSamples.empty(input, shape, size, weighted=True)
            samples = with_tickets(as_positions(grad_input[images]), samples)
        columns.backward(
            grad_offset=None if grad_offset is None else grad_offset[images],
            grad_mask=None if grad_mask is None else grad_mask[images],
            samples=samples,
        )
        if samples is not None and grad_input is not None:
            source = columns.values.view(batch, columns.count, -1)
            write_sums(as_positions(grad_input[images]), samples, source)

    if grad_weight is not None and weight_total is not None:
        grad_weight.view(weight_total.shape).copy_(weight_total)


def _chunks(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    window: Sequence[Sequence[int]],
    *,
    copies: int,
    sorts: bool,
) -> Iterator[tuple[slice, Columns]]:
    """Split the batch into equal chunks. Each costs host time, so they are as large as can be.

    A chunk may need twice the memory of all the columns, which torchvision holds at once.
    """
    batch, channels = input.shape[:2]
    taps, pixels = weight.shape[2] * weight.shape[3], offset.shape[2] * offset.shape[3]
    column_bytes = pixels * taps * channels * input.element_size()
    image_bytes = copies * column_bytes + sorts * INDEX_BYTES * offset[0].numel() // 2
    allowed = min(max(2 * batch * column_bytes, SMALLEST_WORKSPACE), LARGEST_WORKSPACE)
    step = cdiv(batch, cdiv(batch, max(allowed // image_bytes, 1)))

    workspace = input.new_empty((step * pixels, taps, channels))
    for first in starts_of(batch, step):
        images = slice(first, first + step)
        columns = Columns(
            workspace,
            input[images],
            offset[images],
            None if mask is None else mask[images],
            window=(weight.shape[2:], *window),
        )
        yield images, columns
