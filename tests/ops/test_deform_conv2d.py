from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import inbounds
from tests.support import (
    CPU,
    DEVICES,
    INTERPRETER,
    TARGETS,
    TRITON_TARGETS,
    assert_close,
    assert_same_bits,
    evaluate,
    seeded,
)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def call(function, names, **options):
    return lambda *tensors: function(**dict(zip(names, tensors, strict=True)), **options)


def compare(target, tensors, dtype=torch.float64, **options):
    ours = call(inbounds.deform_conv2d, tensors, backend=target.backend, **options)
    theirs = call(torchvision.ops.deform_conv2d, tensors, **options)
    got = evaluate(ours, [tensor.to(target.device, dtype) for tensor in tensors.values()])
    assert_close(got, evaluate(theirs, tensors.values()))


@st.composite
def convolutions(draw):
    groups, offset_groups = draw(st.sampled_from([1, 2, 3])), draw(st.sampled_from([1, 2, 3]))
    channels = draw(
        st.sampled_from([n for n in (1, 2, 3, 6, 12) if n % groups == n % offset_groups == 0])
    )
    kernel, stride, padding, dilation = (draw(pairs(*r)) for r in ((1, 3), (1, 3), (0, 2), (1, 2)))
    size = [d * (k - 1) + draw(st.integers(1, 3)) for k, d in zip(kernel, dilation, strict=True)]
    out = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(size, kernel, stride, padding, dilation, strict=True)
    ]
    batch, outputs = draw(st.integers(1, 2)), groups * draw(st.integers(1, 2))
    taps, step = offset_groups * kernel[0] * kernel[1], draw(st.sampled_from([1, 2, 1000]))
    tensors = {
        "input": seeded(batch, channels, *size),
        "offset": (seeded(batch, 2 * taps, *out, seed=2) * step).round() / step,
        "weight": seeded(outputs, channels // groups, *kernel, seed=3),
    }
    optional = {"bias": seeded(outputs, seed=4), "mask": seeded(batch, taps, *out, seed=5)}
    tensors |= {name: tensor for name, tensor in optional.items() if draw(st.booleans())}
    return tensors, {"stride": stride, "padding": padding, "dilation": dilation}


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_random_convolutions_match_torchvision(target):
    @settings(max_examples=100 if target == CPU else 12)
    @given(convolutions())
    def check(case):
        compare(target, case[0], **case[1])

    check()


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_batch_that_takes_several_passes(target, groups, monkeypatch):
    monkeypatch.setattr("inbounds.ops.deform_conv2d.kernels.LARGEST_WORKSPACE", 0)
    shapes = {"input": (3, 4, 3, 3), "offset": (3, 18, 1, 1), "weight": (4, 4 // groups, 3, 3)}
    compare(target, {name: seeded(*shape) for name, shape in shapes.items()})


@pytest.mark.parametrize("device", DEVICES)
def test_the_module_is_torchvisions(device):
    def build(cls, **options):
        torch.manual_seed(3)
        return cls(4, 6, (3, 2), stride=2, padding=(1, 0), groups=2, **options).to(device)

    for options in ({}, {"bias": False, "dilation": (1, 2)}):
        ours, theirs = (build(m.DeformConv2d, **options) for m in (inbounds, torchvision.ops))
        assert repr(ours) == repr(theirs)
        assert_same_bits(ours.state_dict().values(), theirs.state_dict().values())
        torch.nn.init.normal_(theirs.weight)
        ours.load_state_dict(theirs.state_dict(), strict=True)
        tensors = [
            torch.randn(2, n, *size, device=device)
            for n, size in ((4, (5, 8)), (12, (3, 4 - len(options) // 2)))
        ]
        torch.testing.assert_close(ours(*tensors), theirs(*tensors))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_torchvisions_dtype(device, dtype):
    ours, theirs = (m.DeformConv2d(2, 2, 3).to(device) for m in (inbounds, torchvision.ops))
    ours.load_state_dict(theirs.state_dict())
    image = torch.randn(1, 2, 4, 4, device=device, dtype=dtype)
    offset = torch.randn(1, 18, 2, 2, device=device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        got = ours(image, offset)
        assert got.dtype == (theirs(image, offset).dtype if device == "cuda" else dtype)
    want = theirs(image.float(), offset.float())
    assert_close([got.detach()], [want.detach()], roundings=3)
    got.sum().backward()
    assert ours.weight.grad.dtype == torch.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offset": (2, 16, 3, 3)}, "`offset` has 16 channels, but each offset group needs 18"),
        ({"offset": (2, 54, 3, 3)}, "divisor of the input's 4 channels"),
        ({"offset": (2, 18, 5, 5)}, r"`offset` has shape \(2, 18, 5, 5\), but \(2, 18, 3, 3\)"),
        ({"offset": (1, 18, 3, 3)}, r"`offset` has shape \(1, 18, 3, 3\)"),
        ({"mask": (2, 18, 3, 3)}, r"`mask` has shape \(2, 18, 3, 3\), but \(2, 9, 3, 3\)"),
        ({"weight": (6, 3, 3, 3)}, r"`weight` has shape \(6, 3, 3, 3\), but `input` has 4"),
        ({"weight": (5, 2, 3, 3)}, "groups divides 4 and C_out"),
        ({"bias": (5,)}, r"`bias` has shape \(5,\), but \(6,\)"),
        ({"stride": 0}, "`stride` is 0"),
        ({"padding": -1}, "`padding` is -1"),
        ({"padding": "same"}, "`padding` is 'same'"),
        ({"padding": 2**32}, "Keep each of these below"),
        ({"dilation": 3}, "spans 7x7 pixels.*only 5x5"),
    ],
)
def test_bad_arguments(target, change, message):
    given = {"input": (2, 4, 5, 5), "offset": (2, 18, 3, 3), "weight": (6, 4, 3, 3)} | change
    given |= {
        k: torch.zeros(v, device=target.device) for k, v in given.items() if isinstance(v, tuple)
    }
    with pytest.raises(inbounds.ArgumentError, match=message):
        inbounds.deform_conv2d(**given, backend=target.backend)


@pytest.mark.gpu
def test_a_tall_batch_twice_in_a_row():
    shapes = [(8, 9, 1000, 110), (8, 18, 1000, 110), (9, 9, 3, 3)]
    inputs = [seeded(*shape).float() for shape in shapes]
    inputs[1] = (inputs[1] * 256).round() / 256
    ours = partial(inbounds.deform_conv2d, padding=1)
    first, second = (evaluate(ours, [t.cuda() for t in inputs]) for _ in range(2))
    assert_same_bits(first, second)
    theirs = partial(torchvision.ops.deform_conv2d, padding=1)
    assert_close(first, evaluate(theirs, [tensor.double() for tensor in inputs]))


class Count(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


def test_512_groups_of_one_channel(target):
    if target == INTERPRETER:
        pytest.skip("too slow in the interpreter")
    tensors = {"input": seeded(1, 512, 4, 4), "offset": seeded(1, 18, 2, 2)}
    compare(target, tensors | {"weight": seeded(512, 1, 3, 3)})
    counts = []
    for per_group in (1, 512):  # nothing loops over groups; the benchmarks have the times
        inputs = [t.to(target.device) for t in (*tensors.values(), seeded(512, per_group, 3, 3))]
        with Count() as count:
            evaluate(partial(inbounds.deform_conv2d, backend=target.backend), inputs)
        counts.append(count.calls)
    assert counts[0] <= counts[1] + 5


def test_the_mask_of_a_tap_outside_the_image_is_ignored(target):
    values = ([1.0], [0.0, 9.0], [1.0], [float("nan")])
    inputs = [torch.tensor(value, device=target.device).view(1, -1, 1, 1) for value in values]
    function = call(
        inbounds.deform_conv2d, ("input", "offset", "weight", "mask"), backend=target.backend
    )
    assert not any(result.any() for result in evaluate(function, inputs))


def test_window_sizes_may_be_numpy_values():
    tensors = [torch.ones(shape) for shape in ((1, 1, 3, 3), (1, 2, 2, 3), (1, 1, 1, 1))]
    out = inbounds.deform_conv2d(*tensors, stride=np.array([2, 1]), dilation=np.int64(1))
    assert out.shape == (1, 1, 2, 3)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_scaled_loss_overflows_no_float32_parameter_under_autocast(target, groups):
    """A parameter's gradient sums over every pixel, so it passes 65504 long before the others."""
    image, offset = seeded(2, 4, 6, 6).abs().half(), seeded(2, 18, 4, 4).half() / 8
    inputs = [image, offset, (seeded(4, 4 // groups, 3, 3) / 16).half().float(), seeded(4).float()]
    inputs, grad = [t.to(target.device) for t in inputs], torch.full((2, 4, 4, 4), 2.0**13)
    forward = partial(inbounds.deform_conv2d, backend=target.backend)
    got = evaluate(torch.autocast(target.device, torch.float16)(forward), inputs, grad)
    want = evaluate(torchvision.ops.deform_conv2d, [t.double() for t in inputs], grad)
    assert min(want[3].min(), want[4].min()) > 65504
    assert_close(got, want, torch.float16, roundings=3)

    with pytest.raises(inbounds.ArgumentError, match=r"`weight` is torch\.float32"):
        forward(*inputs)


def test_a_wrong_size_is_named_before_a_wrong_dtype_and_in_torchvisions_words():
    layer = inbounds.DeformConv2d(2, 2, 3, padding=1)
    x, offset, mask = (torch.ones(1, n, 4, 4, dtype=torch.float64) for n in (2, 18, 9))
    with pytest.raises(RuntimeError, match="the shape of the offset"):
        layer(x, offset[:, :2])
    with pytest.raises(RuntimeError, match=r"mask.shape\[1\] is not valid"):
        layer(x, offset, mask[:, :2])
