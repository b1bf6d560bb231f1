"""The operator contract: a wrong argument is a Python error that names it."""

import pytest
import torch

import inbounds
from tests.support import CPU, INTERPRETER, TRITON_TARGETS, Target, assert_same_bits


def test_each_tensor_on_the_wrong_device_is_named(operator, target):
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    before = function(*inputs)
    elsewhere = "cpu" if target.device == "cuda" else "meta"
    for index, name in list(enumerate(operator.shapes))[1:]:
        wrong = [t.to(elsewhere) if i == index else t for i, t in enumerate(inputs)]
        message = rf"`{name}` is on {elsewhere}, but `\w+` is on {target.device}.*register_buffer"
        with pytest.raises(inbounds.ArgumentError, match=message):
            function(*wrong)
    assert_same_bits([function(*inputs)], [before])


def test_each_tensor_of_the_wrong_dtype_is_named(operator, target):
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    for index, name in enumerate(operator.shapes):
        dtype = torch.float64 if index else torch.int32
        wrong = [t.to(dtype) if i == index else t for i, t in enumerate(inputs)]
        with pytest.raises(inbounds.ArgumentError, match=f"`{name}` is {dtype}, but .*Convert"):
            function(*wrong)


def test_coordinates_cut_short_are_named(operator, target):
    data, coordinates, *rest = operator.inputs(device=target.device)
    with pytest.raises(inbounds.ArgumentError, match=f"`{list(operator.shapes)[1]}` has"):
        operator.on(target)(data, coordinates[..., :1], *rest)


def test_an_unknown_backend_is_refused(operator):
    with pytest.raises(inbounds.ArgumentError, match=r"`backend` is 'cuda'.*'auto', 'triton'"):
        operator.on(Target("cpu", "cuda"))(*operator.inputs())


@pytest.mark.triton
def test_triton_never_falls_back(operator, monkeypatch):
    monkeypatch.setattr("inbounds._compat.triton.RUNS_ON_THE_CPU", False)
    with pytest.raises(inbounds.ArgumentError, match="needs CUDA tensors, but these are on cpu"):
        operator.on(INTERPRETER)(*operator.inputs())


def test_auto_is_the_reference_on_the_cpu(operator):
    inputs = operator.inputs()
    assert_same_bits([operator.on(Target("cpu", "auto"))(*inputs)], [operator.on(CPU)(*inputs)])


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_a_storage_freed_before_the_backward_pass_is_refused(operator, target):
    data, *rest = operator.inputs(device=target.device)
    out = operator.on(target)(data.requires_grad_(), *rest)
    data.untyped_storage().resize_(data.nbytes - 4)
    with pytest.raises(inbounds.ArgumentError, match=f"its storage has {data.nbytes - 4}"):
        out.sum().backward()
