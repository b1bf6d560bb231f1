"""What is particular to dcnv3. The contract has the rest, and dcnv4's tests its windows."""

from functools import partial

import pytest
import torch
from torch.nn import functional

import inbounds
from tests.support import assert_close, evaluate, seeded


@pytest.mark.parametrize(("norm", "key"), [("LN", "dw_conv.1.1.bias"), ("BN", "dw_conv.1.0.bias")])
def test_the_layer_has_internimages_keys(norm, key):
    layer = inbounds.DCNv3(
        8, group=2, norm_layer=norm, center_feature_scale=True, remove_center=True
    )
    shapes = {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}
    assert shapes[key] == (8,) and shapes["center_feature_scale_proj_weight"] == (2, 8)
    assert (shapes["offset.weight"], shapes["mask.weight"]) == ((32, 8), (16, 8))


@pytest.mark.parametrize("gated", [False, True])
def test_a_new_layer_averages_its_window(gated):
    layer, x = inbounds.DCNv3(8, group=2, center_feature_scale=gated), torch.randn(2, 5, 4, 8)
    value = layer.input_proj(x)
    mean = functional.avg_pool2d(value.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1)
    torch.testing.assert_close(layer(x), layer.output_proj((mean + value) / 2 if gated else mean))


@pytest.mark.parametrize("options", [{"stride": 2}, {"kernel_size": 5}, {"dw_kernel_size": 4}])
def test_a_layer_that_would_change_the_maps_size_is_refused(options):
    with pytest.raises(inbounds.ArgumentError, match="must keep the map's size"):
        inbounds.DCNv3(**options)


def test_a_mask_for_other_groups_is_named():
    x, offset, mask = (torch.ones(1, 3, 3, length) for length in (4, 36, 9))
    with pytest.raises(inbounds.ArgumentError, match=r"`mask` has shape .* each of 2 groups"):
        inbounds.dcnv3(x, offset, mask, groups=2)


@pytest.mark.parametrize("channels", [12, 20])
def test_many_groups_on_a_small_map(target, channels):
    """As in InternImage's last stage, where a program of the scatter takes more channels."""
    inputs = [seeded(1, 2, 3, 16 * width) for width in (channels, 18, 9)]
    dcnv3 = partial(inbounds.dcnv3, groups=16, padding=1)
    on_device = [tensor.to(target.device, torch.float32) for tensor in inputs]
    results = evaluate(partial(dcnv3, backend=target.backend), on_device)
    assert_close(results, evaluate(partial(dcnv3, backend="reference"), inputs))
