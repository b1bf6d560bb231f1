"""`aligned` copies just the tensors whose rows a wide load could not take."""

import pytest
import torch

from inbounds import ArgumentError
from inbounds.remedies import aligned

ASTRAY = {
    "a late start": lambda x: x[2:66].view(4, 16),
    "rows with an odd gap": lambda x: x[:68].view(4, 17)[:, :16],
    "rows of an odd length": lambda x: x[:15].view(3, 5),
    "transposed": lambda x: x[:256].view(16, 16).T,
    "every other element": lambda x: x[:64:2],
    "one number": lambda x: x[1],
    "expanded from a late start": lambda x: x[1:17].expand(3, 16),
}
IN_PLACE = {
    "whole": lambda x: x.view(-1, 16),
    "a part on a boundary": lambda x: x.view(-1, 48)[:, 16:32],
    "expanded": lambda x: x[:16].expand(3, 16),
    "empty": lambda x: x[1:1],
    "one number": lambda x: x[0],
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
@pytest.mark.parametrize("cut", ASTRAY.values(), ids=ASTRAY)
def test_each_row_of_the_copy_is_packed_and_on_a_boundary(cut, dtype):
    view = cut(torch.randint(100, [480]).to(dtype))
    copy = aligned(view)
    assert copy is not view and copy.dtype == dtype and torch.equal(copy, view)
    for row in torch.atleast_2d(copy):
        assert row.data_ptr() % 16 == 0 and row.is_contiguous()
    assert aligned(copy) is copy


@pytest.mark.parametrize("cut", IN_PLACE.values(), ids=IN_PLACE)
def test_a_tensor_that_is_in_order_is_not_copied(cut):
    view = cut(torch.zeros(480))
    assert aligned(view) is view


@pytest.mark.parametrize("cut", ASTRAY.values(), ids=ASTRAY)
def test_gradients_flow_through_the_copy(cut):
    x = torch.randn(480, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: aligned(cut(x)), x, fast_mode=True)


@pytest.mark.parametrize("bad", [None, torch.eye(2).to_sparse()], ids=["None", "sparse"])
def test_what_has_no_rows_is_refused(bad):
    with pytest.raises(ArgumentError, match="`tensor` is"):
        aligned(bad)
