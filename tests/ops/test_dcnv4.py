import json
from functools import partial

import pytest
import torch

import inbounds
from tests.contract.problems.dcnv4 import dcnv4_truth
from tests.support import DEVICES, INTERPRETER, assert_close, evaluate, golden, seeded


@pytest.mark.parametrize("case", ["plain", "scaled", "no_center", "strided"])
def test_the_operator_matches_the_real_library(target, case):
    data = golden("dcnv4", f"{case}/")
    function = partial(inbounds.dcnv4, **json.loads(data["arguments"]), backend=target.backend)
    inputs = [data[name].to(target.device) for name in ("value", "offset_mask")]
    expected = [data[name] for name in ("output", "grad_value", "grad_offset_mask")]
    assert_close(evaluate(function, inputs, data["grad_output"]), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["module", "module_full"])
def test_the_module_loads_and_matches_the_real_library(device, case):
    data = golden("dcnv4", f"{case}/")
    layer = inbounds.DCNv4(**json.loads(data["arguments"]))
    layer.load_state_dict(golden("dcnv4", f"{case}/state/"), strict=True)
    with torch.backends.cudnn.flags(enabled=False):  # its convolutions default to TF32
        out = layer.to(device)(data["input"].to(device), shape=(5, 6))
    assert_close([out.detach()], [data["output"]])


# (batch, height, width, groups, channels of a group), options
UPSTREAM_GETS_WRONG = {
    "one image": ((1, 14, 14, 4, 16), {}),
    "blocks straddle images": ((8, 14, 14, 4, 16), {}),
    "backward blocks straddle images": ((2, 7, 7, 4, 16), {}),
    "last stage": ((64, 7, 7, 32, 16), {}),
    "20 x 20": ((16, 20, 20, 4, 16), {}),
    "the report": ((2, 64, 64, 16, 12), {}),
    "80 groups": ((2, 7, 7, 80, 16), {}),
    "batch 504": ((504, 4, 4, 2, 16), {}),
    "stride 2": ((2, 14, 14, 4, 16), {"stride": 2}),
    "a large map at stride 2": ((1, 248, 456, 4, 32), {"stride": 2}),
    "kernel 1": ((2, 3, 4, 1, 16), {"kernel_size": 1, "padding": 0}),
    "kernel 5": ((1, 3, 4, 1, 12), {"kernel_size": 5, "padding": 2}),
    "kernel 7": ((1, 3, 2, 1, 16), {"kernel_size": 7, "padding": 3}),
    "wide groups": ((1, 2, 2, 2, 70), {}),
    "rectangular": (
        (1, 6, 5, 2, 3),
        {"kernel_size": (2, 3), "dilation": (3, 1), "stride": (1, 2), "remove_center": True},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UPSTREAM_GETS_WRONG)
def test_shapes_that_trouble_upstream_match_float64(target, name):
    (batch, *size, groups, width), options = UPSTREAM_GETS_WRONG[name]
    if target == INTERPRETER and batch * size[0] * size[1] * groups > 100:
        pytest.skip("too slow in the interpreter")
    if target.device == "cpu" and batch * size[0] * size[1] * groups * width > 2**18:
        groups, width = min(groups, 2), 2  # the reference treats every channel alike
    kernel, stride, padding, dilation = (
        torch.tensor(options.get(key, default)).expand(2)
        for key, default in (("kernel_size", 3), ("stride", 1), ("padding", 1), ("dilation", 1))
    )
    out = ((torch.tensor(size) + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1).tolist()
    rows = seeded(batch, *out, groups * int(kernel.prod()) * 3, seed=2)
    inputs = [seeded(batch, *size, groups * width).to(target.device), rows.to(target.device)]
    inputs = [tensor.float().double() for tensor in inputs]
    ours = partial(inbounds.dcnv4, groups=groups, **options, backend=target.backend)
    truth = partial(dcnv4_truth, groups=groups, **options)
    assert_close(evaluate(ours, [tensor.float() for tensor in inputs]), evaluate(truth, inputs))


def trained(**options):
    layer = inbounds.DCNv4(**options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return layer


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_module_downsamples_a_large_map(device):
    layer = trained(channels=128, stride=2, dw_kernel_size=3, center_feature_scale=True).to(device)
    with torch.no_grad():
        out = layer(torch.randn(1, 248 * 456, 128, device=device), shape=(248, 456))
    assert layer.output_shape((248, 456)) == (124, 228) and out.shape == (1, 124 * 228, 128)


@pytest.mark.parametrize(("stride", "pad", "crop"), [(2, 1, 0), (3, 1, 0), (1, 0, 1), (2, 0, 1)])
def test_a_smaller_output_is_the_full_output_at_the_windows_centres(stride, pad, crop):
    options = {"channels": 8, "group": 2, "dw_kernel_size": 3, "center_feature_scale": True}
    full, smaller = trained(**options), inbounds.DCNv4(**options, stride=stride, pad=pad)
    smaller.load_state_dict(full.state_dict())
    tokens = torch.randn(2, 7 * 8, 8)
    want = full(tokens, (7, 8)).view(2, 7, 8, 8)[
        :, crop : 7 - crop : stride, crop : 8 - crop : stride
    ]
    torch.testing.assert_close(smaller(tokens, (7, 8)), want.flatten(1, 2))


def test_module_options():
    bare = inbounds.DCNv4(8, group=2, without_pointwise=True, remove_center=True, act_layer="GELU")
    assert {k: tuple(v.shape) for k, v in bare.state_dict().items()} == {
        "offset_mask.weight": (48, 8),
        "offset_mask.bias": (48,),
    }
    assert not bare(torch.randn(1, 9, 8)).any()  # the weights start at zero, as upstream's do
    assert inbounds.DCNv4(8, output_bias=False).output_proj.bias is None
    assert trained(channels=8, pad=2)(torch.randn(1, 9, 8)).shape == (1, 25, 8)


@pytest.mark.gpu
def test_a_model_probed_on_the_cpu_gives_the_same_result_once_moved():
    layer, tokens = trained(channels=32, group=2), torch.randn(2, 49, 32)
    probed = layer(tokens).detach()
    assert_close([layer.cuda()(tokens.cuda()).detach()], [probed])


def test_the_function_under_upstreams_arguments():
    value, rows = torch.randn(3, 6, 5, 8), torch.randn(3, 3, 5, 32)
    got = inbounds.DCNv4Function.apply(value, rows, 3, 2, 2, 1, 1, 1, 1, 2, 2, 4, 1.5, 2, 1)
    want = dcnv4_truth(
        value, rows, (3, 2), (2, 1), 1, (1, 2), groups=2, offset_scale=1.5, remove_center=True
    )
    assert_close([got], [want])
    with pytest.raises(inbounds.ArgumentError, match="`group` times `group_channels`"):
        inbounds.DCNv4Function.apply(value, rows, 3, 2, 2, 1, 1, 1, 1, 2, 2, 16, 1.5, 2, 1)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ((2, 4, 4, 320), {}, "rows of 320 values, but 432 are needed.* 9 taps .* 16 groups"),
        ((2, 4, 4, 432), {"stride": 2}, r"\(2, 4, 4, 432\), but \(2, 2, 2, 432\) was expected"),
        ((2, 16, 432), {}, "`offset_mask` has shape"),
        ((2, 4, 4, 432), {"groups": 5}, "`groups` is 5, but there are 192 channels"),
        ((2, 4, 4, 432), {"groups": 16.0}, "`groups` is 16.0, which is not an integer"),
        ((2, 4, 4, 432), {"offset_scale": float("nan")}, "`offset_scale` is nan"),
        ((2, 6, 6, 432), {"kernel_size": 1, "remove_center": True}, "with no tap"),
    ],
)
def test_bad_arguments(target, rows, options, message):
    tensors = [torch.zeros(shape, device=target.device) for shape in ((2, 4, 4, 192), rows)]
    with pytest.raises(inbounds.ArgumentError, match=message):
        inbounds.dcnv4(*tensors, **{"groups": 16} | options, backend=target.backend)


@pytest.mark.parametrize("shape", [None, (5, 5), (-5, -6)])
def test_tokens_that_do_not_fill_the_map_are_refused(shape):
    with pytest.raises(inbounds.ArgumentError, match=r"30 tokens.*`shape=\(height, width\)`"):
        inbounds.DCNv4(8)(torch.zeros(1, 30, 8), shape)


def test_the_layer_warns_of_the_functions_names_for_its_arguments():
    with pytest.warns(UserWarning, match="ignores `groups`.*`group`"):
        assert inbounds.DCNv4(64, groups=8).group == 4
