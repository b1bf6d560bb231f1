import collections
import dataclasses

import pytest
import torch
from torch import nn

from inbounds.diagnose import stray_tensors

ALL = (".to()", "state_dict()", "the optimizer")


def holding(**attributes):
    module = nn.Linear(1, 1)
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def test_an_alias_is_reported_once_with_every_path():
    offset = torch.zeros(1, 18, 4, 4, requires_grad=True)
    (stray,) = stray_tensors(holding(offset1=offset, main=nn.Sequential(holding(offset=offset))))
    assert stray.paths == ("offset1", "main.0.offset") and stray.missed_by == ALL
    assert (stray.shape, stray.device.type, stray.requires_grad) == ((1, 18, 4, 4), "cpu", True)
    assert "nn.Parameter" in stray.remedy


def test_containers_cycles_and_depth():
    @dataclasses.dataclass(slots=True)
    class Settings:
        anchors: dict

    loop, deep = [torch.zeros(1)], [torch.zeros(1)]
    for _ in range(3000):
        deep = [deep]
    pair = collections.namedtuple("Pair", "low high")(1, torch.zeros(1))
    model = holding(
        settings=Settings({"a": [0, (torch.zeros(1),)]}), loop=loop, pair=pair, deep=deep
    )
    loop += [loop, model]
    paths = {stray.path for stray in stray_tensors(model)}
    assert paths == {"settings.anchors['a'][1][0]", "loop[0]", "pair.high", "deep" + "[0]" * 3001}


def test_the_claims_agree_with_what_pytorch_does():
    model = holding(
        fixed=torch.zeros(1),
        learned=[nn.Parameter(torch.zeros(1))],
        layers=[nn.Linear(1, 1, bias=False)],
    )
    model.register_buffer("mean", torch.zeros(1))
    model.register_buffer("tuned", torch.zeros(1, requires_grad=True))
    model.shortcuts = [model.weight, model.mean]
    strays = stray_tensors(model)
    assert {stray.paths[-1]: stray.missed_by for stray in strays} == {
        "fixed": ALL[:2],
        "learned[0]": ALL,
        "layers[0].weight": ALL,
        "tuned": ALL[2:],
        "shortcuts[1]": ALL[:1],
    }
    assert "nn.ModuleList" in next(s.remedy for s in strays if s.path == "layers[0].weight")
    model.to(torch.float64)
    assert [t.dtype for t in model.shortcuts] == [torch.float64, torch.float32]
    assert (
        model.fixed.dtype == model.learned[0].dtype == model.layers[0].weight.dtype == torch.float32
    )
    assert set(model.state_dict()) == {"weight", "bias", "mean", "tuned"}


@pytest.mark.slow
def test_healthy_models_have_none():
    import torchvision

    shared = nn.Linear(2, 2)
    tied = nn.ModuleList(
        [shared, shared, nn.LSTM(2, 2), nn.LazyLinear(2), nn.ParameterList([torch.zeros(1)])]
    )
    normed = nn.utils.spectral_norm(nn.Linear(2, 2))
    for model in (tied, normed, torchvision.models.resnet18(), nn.TransformerEncoderLayer(4, 2, 4)):
        assert repr(stray_tensors(model)) == "No stray tensors."


@pytest.mark.slow  # an optimizer imports the compiler
def test_a_parameter_that_the_optimizer_lacks():
    model = nn.Linear(1, 1)
    (stray,) = stray_tensors(model, torch.optim.SGD([model.weight]))
    assert (stray.path, stray.missed_by) == ("bias", ALL[2:])


def test_non_persistent_buffers_are_listed_on_request():
    model = holding()
    model.register_buffer("cache", torch.zeros(1), persistent=False)
    assert not stray_tensors(model)
    assert [s.missed_by for s in stray_tensors(model, non_persistent=True)] == [ALL[1:2]]


def test_a_computed_tensor_gets_its_own_remedy():
    (stray,) = stray_tensors(holding(scaled=torch.ones(1, requires_grad=True) * 2))
    assert "computed from other tensors" in stray.remedy


def test_reports_show_names_as_text():
    strays = stray_tensors(holding(table={"<script>": torch.zeros(2)}))
    assert "table['<script>']\n  (2,) float32 on cpu\n  missed by .to(), state_dict()" in repr(
        strays
    )
    assert "<script>" not in strays._repr_html_() and "&lt;script&gt;" in strays._repr_html_()


def test_only_modules_are_inspected():
    with pytest.raises(TypeError, match="`model` is of type dict"):
        stray_tensors({})
