"""Deformable attention and DCNv3, against what the real extensions gave on a GPU."""

import json
from functools import partial

import pytest
import torch

import inbounds
from tests.support import assert_close, evaluate, golden

DTYPES = ["float32", "float64"]


def check(function, data, names, device, dtype):
    inputs = [data[name].to(device, getattr(torch, dtype)) for name in names]
    expected = [data[f"{dtype}/output"], *(data[f"{dtype}/grad_{name}"] for name in names)]
    assert_close(evaluate(function, inputs, data["grad_output"]), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", ["four levels", "odd sizes"])
def test_attention_matches_deformable_detrs(target, case, dtype):
    data = golden("family", f"attention/{case}/")

    def attend(value, *points):
        levels = data["shapes"], data["starts"]
        return inbounds.ms_deform_attn(value, *levels, *points, backend=target.backend)

    check(attend, data, ("value", "locations", "weights"), target.device, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", ["plain", "strided", "no centre", "oblong"])
def test_dcnv3_matches_internimages(target, case, dtype):
    data = golden("family", f"dcnv3/{case}/")
    dcnv3 = partial(inbounds.dcnv3, **json.loads(data["options"]), backend=target.backend)
    check(dcnv3, data, ("input", "offset", "mask"), target.device, dtype)
