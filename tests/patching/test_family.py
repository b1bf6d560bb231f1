"""Other libraries' entry points give what an independent float64 function gives."""

import importlib
import io
import pkgutil
import sys
import types
from functools import partial
from importlib import metadata

import pytest
import torch
from torchvision.ops import deform_conv2d

import inbounds
from inbounds.patching.family import attention, dcnv3, dcnv4, mmcv, transformers
from tests.contract.problems.dcnv3 import dcnv3_truth
from tests.contract.problems.dcnv4 import dcnv4_truth
from tests.contract.problems.ms_deform_attn import attention_truth
from tests.patching import libraries
from tests.patching.libraries import SHAPES, WINDOW_OPTIONS
from tests.support import DEVICES, assert_close, evaluate

OPTIONS = {**WINDOW_OPTIONS, "groups": 2, "offset_scale": 1.5}


@pytest.fixture(params=[*DEVICES, pytest.param("interpreter", marks=pytest.mark.triton)])
def device(request, monkeypatch):
    if request.param != "interpreter":
        return request.param
    if torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU here")
    monkeypatch.setattr("inbounds.runtime.operator.uses_triton", lambda *_: True)
    return "cpu"


def truth(function, tensors):
    """The output and the gradients. The last tensor is the output's gradient."""
    *inputs, grad = (tensor.cpu().double() for tensor in tensors)
    return evaluate(function, inputs, grad)


def plain_attention(device):
    return truth(partial(attention_truth, shapes=SHAPES), libraries.attention_inputs(device))


def test_deformable_detrs_extension(device):
    out = attention.ms_deform_attn_forward(*libraries.attention_forward(device))
    gradients = attention.ms_deform_attn_backward(*libraries.attention_backward(device))
    assert_close([out, *gradients], plain_attention(device))


def test_an_error_is_shown_even_if_the_caller_swallows_it():
    value, *rest = libraries.attention_forward("cpu")
    with pytest.warns(RuntimeWarning, match="but `value` has 15"), pytest.raises(ValueError):
        attention.ms_deform_attn_forward(value[:, 1:], *rest)


def test_mmcvs_attention(device):
    *tensors, step = libraries.mmcv_attention_backward(device)
    out = mmcv.ms_deform_attn_forward(*tensors[:5], im2col_step=step)
    mmcv.ms_deform_attn_backward(*tensors, im2col_step=step)
    assert_close([out, *tensors[6:]], plain_attention(device))


def test_flash_attention_takes_a_softmax_over_all_levels(device):
    def function(value, packed):
        weights = packed[..., 12:].softmax(3).unflatten(3, (2, 3))
        locations = packed[..., :12].unflatten(3, (2, 3, 2))
        return attention_truth(value, locations, weights, shapes=SHAPES)

    value, shapes, starts, packed, grad, *_ = libraries.flash_backward(device)
    expected = truth(function, [value, packed, grad])
    out = dcnv4.flash_deform_attn_forward(*libraries.flash_forward(device))
    gradients = dcnv4.flash_deform_attn_backward(*libraries.flash_backward(device))
    assert_close([out, *gradients], expected)

    def apply(value, packed):
        return dcnv4.FlashDeformAttnFunction.apply(value, shapes, starts, packed, 64, 3)

    assert_close(evaluate(apply, [value, packed], grad), expected)
    with pytest.raises(inbounds.ArgumentError, match=r"each of 8 points.*Check `K`"):
        dcnv4.FlashDeformAttnFunction.apply(value, shapes, starts, packed, 64)


@pytest.mark.parametrize("last", [(), (0,)], ids=["version 1.0", "version 1.1"])
def test_internimages_extension(device, last):
    out = dcnv3.dcnv3_forward(*libraries.dcnv3_forward(device), *last)
    gradients = dcnv3.dcnv3_backward(*libraries.dcnv3_backward(device), *last)
    expected = truth(partial(dcnv3_truth, **OPTIONS), libraries.dcnv3_inputs(device))
    assert_close([out, *gradients], expected)


def test_its_last_argument_removes_the_centre(device):
    inputs = libraries.made(device, (1, 3, 3, 2), (1, 3, 3, 16), (1, 3, 3, 8), (1, 3, 3, 2))
    window = (3, 3, *[1] * 7, 2, 1.0)
    out = dcnv3.dcnv3_forward(*inputs[:3], *window, 256, 1)
    gradients = dcnv3.dcnv3_backward(*inputs[:3], *window, inputs[3], 256, 1)
    assert_close(
        [out, *gradients], truth(partial(dcnv3_truth, groups=1, remove_center=True), inputs)
    )


@pytest.mark.parametrize("softmax", [False, True])
def test_dcnv4s_extension(device, softmax):
    def function(value, rows):
        offsets, weights = rows[..., :36].unflatten(3, (2, 18)).split([12, 6], 4)
        rows = torch.cat([offsets, weights.softmax(4) if softmax else weights], 4).flatten(3)
        return dcnv4_truth(value, rows, **OPTIONS)

    out = dcnv4.dcnv4_forward(*libraries.dcnv4_forward(device, softmax))
    gradients = dcnv4.dcnv4_backward(*libraries.dcnv4_backward(device, softmax))
    assert_close([out, *gradients], truth(function, libraries.dcnv4_inputs(device)))


def torchvisions(x, offset, weight, bias=None, mask=None):
    return deform_conv2d(x, offset, weight, bias, *list(WINDOW_OPTIONS.values())[1:], mask)


def test_mmcvs_convolution_has_the_width_first(device):
    forward, inputs, parameters = (
        make(device)
        for make in (
            libraries.convolution_forward,
            libraries.convolution_backward_input,
            libraries.convolution_backward_parameters,
        )
    )
    mmcv.deform_conv_forward(*forward)
    mmcv.deform_conv_backward_input(*inputs)
    names = ("kW", "kH", "dW", "dH", "padW", "padH", "dilationW", "dilationH")
    named = dict(zip((*names, "group", "deformable_group"), libraries.WIDTH_FIRST, strict=True))
    for _ in range(2):  # it adds to what is there
        mmcv.deform_conv_backward_parameters(*parameters[:6], **named, scale=0.5, im2col_step=2)

    *tensors, _, _, grad = libraries.convolution_inputs(device)
    results = [forward[3], *inputs[3:5], parameters[3]]
    assert_close(results, truth(torchvisions, [*tensors, grad]))


@pytest.mark.parametrize("with_bias", [True, False])
def test_mmcvs_modulated_convolution(device, with_bias):
    forward, backward = libraries.modulated_forward(device), libraries.modulated_backward(device)
    mmcv.modulated_deform_conv_forward(*forward[:-1], with_bias=with_bias)
    mmcv.modulated_deform_conv_backward(*backward[:-1], with_bias)

    def function(x, offset, weight, bias, mask):
        return torchvisions(x, offset, weight, bias * with_bias, mask)

    x, weight, bias, offset, mask = backward[7:12]
    expected = truth(function, libraries.convolution_inputs(device))
    assert_close([forward[6], x, offset, weight, bias, mask], expected)


def test_offsets_for_other_groups_than_mmcv_was_told_of_are_refused():
    x, weight, offset, *rest = libraries.convolution_forward("cpu")
    with pytest.raises(inbounds.ArgumentError, match="`deform_groups`"):
        mmcv.deform_conv_forward(x, weight, offset[:, :12], *rest)


def test_transformers_three_forms(device):
    value, locations, weights, grad = tensors = libraries.attention_inputs(device)
    for function in (
        lambda v, *points: transformers.layer_forward(None, v, None, SHAPES, None, *points, 64),
        lambda v, *points: transformers.attention(v, SHAPES, *points),
        lambda v, *points: transformers.attention(v, libraries.levels(device)[0], *points),
    ):
        assert_close(evaluate(function, tensors[:3], grad), plain_attention(device))

    inputs = [value, locations.flatten(3, 4), weights.flatten(3)]
    results = evaluate(lambda v, *p: transformers.attention_v2(v, SHAPES, *p, [4, 2]), inputs, grad)
    expected = truth(partial(attention_truth, shapes=SHAPES, points=[4, 2]), [*inputs, grad])
    assert_close(results, expected)


V2 = "transformers.models.d_fine.modeling_d_fine:multi_scale_deformable_attention_v2"


@pytest.mark.parametrize(
    ("old", "new"), [('"default"', '"discrete"'), ("method=", "mode=")], ids=["method", "signature"]
)
def test_a_form_that_we_do_not_know_stays_with_transformers(packages, monkeypatch, old, new):
    monkeypatch.setattr("inbounds.patching.conditions.on_cuda", lambda *_: True)
    arguments, files = libraries.ENTRY_POINTS[V2]
    for path, text in files.items():
        packages(path, text.replace(old, new))
    with inbounds.patch():
        assert pkgutil.resolve_name(V2)(*arguments("cpu")) == "theirs"


def test_an_mmcv_without_its_extension_is_not_given_one(packages):
    packages("mmcv/__init__.py", "")
    with inbounds.patch(), pytest.raises(ModuleNotFoundError):
        importlib.import_module("mmcv._ext")


def test_the_stand_in_for_dcnv3_has_a_version(packages, monkeypatch):
    def distribution(project_name, version):
        return types.SimpleNamespace(key=project_name.lower(), version=version)

    known = types.SimpleNamespace(by_key={})
    older_tool = types.SimpleNamespace(working_set=known, Distribution=distribution, __spec__=None)
    monkeypatch.setitem(sys.modules, "pkg_resources", older_tool)
    with inbounds.patch():
        importlib.import_module("DCNv3")
        assert metadata.version("DCNv3") == known.by_key["dcnv3"].version == "1.1"
    assert not known.by_key


@pytest.mark.parametrize("is_built", [False, True])
def test_a_checkout_of_dcnv4_is_used_only_if_it_was_built(packages, is_built):
    packages("DCNv4/__init__.py", "from DCNv4 import ext; DCNv4 = 'theirs'")
    packages("src/dcnv4.h", "")
    if is_built:
        packages("DCNv4/ext.py", "")
    with inbounds.patch():
        layer = importlib.import_module("DCNv4").DCNv4
    assert layer == ("theirs" if is_built else inbounds.DCNv4)


def test_a_whole_model_that_names_upstreams_classes_loads(packages):
    model = torch.nn.ModuleList([inbounds.DCNv4(16, group=1), inbounds.FlashDeformAttn(8, 2, 2, 1)])
    model.append(pkgutil.resolve_name("inbounds.ops.dcnv4.gate:CenterFeatureScaleModule")())
    torch.save(model, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    saved = file.getvalue()
    for ours, theirs in (
        (b"dcnv4.module", b"dcnv4"),
        (b"dcnv4.gate", b"dcnv4"),
        (b"ms_deform_attn.module", b"flash_deform_attn"),
    ):
        name = b"cinbounds.ops.%s\n" % ours
        assert name in saved
        saved = saved.replace(name, b"cDCNv4.modules.%s\n" % theirs)

    with inbounds.patch():
        loaded = torch.load(io.BytesIO(saved), weights_only=False)
    assert list(map(type, loaded)) == list(map(type, model))
