"""The recorder, in scripts that compile, trace, export or transform their models."""

import functools
import itertools
import multiprocessing
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from inbounds.repeat import hooks
from inbounds.repeat.runs import Reader
from tests.repeat.test_causes import verdict

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("repeat")]

OPTIONS = {"backend": "eager", "fullgraph": True}


class Net(nn.Linear):
    def __init__(self, drift):
        super().__init__(4, 3)
        self.drift = drift  # neither a weight nor an input, like a kernel's order of sums

    def forward(self, x):
        return super().forward(x) + self.drift

    def predict(self, x):
        return self(x).softmax(1)


def function(model):
    def predict(x):
        return model(x).softmax(1)

    return torch.compile(predict, **OPTIONS)


def decorated_method(model):
    class Service:
        @torch.compile(**OPTIONS)
        def answer(self, x):
            return {"scores": model(x)}

    return Service().answer


def nested(model):
    inner = torch.compile(lambda model, x: model(x), **OPTIONS)
    return torch.compile(lambda x: inner(model, x) * 2, **OPTIONS)


def in_place(model):
    model.compile(**OPTIONS)
    return model


def new_forward(model):
    model.forward = torch.compile(model.forward, **OPTIONS)
    return model


def differentiated(model):
    return torch.func.grad(lambda x: model(x).sum())


def count(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert counter.get_total_flops() == 2 * 5 * 4 * 3


FORMS = {
    "function": (function, "predict's output"),
    "decorated method": (decorated_method, "answer's output['scores']"),
    "nested": (nested, "<lambda>'s output"),
    "module": (lambda model: torch.compile(model, **OPTIONS), "Net's output"),
    "method": (lambda model: torch.compile(model.predict, **OPTIONS), "Net's output"),
    "in place": (in_place, "Net's output"),
    "new forward": (new_forward, "Net's output"),
    "twice": (lambda model: torch.compile(function(model), **OPTIONS), "predict's output"),
    "torch.func.grad": (differentiated, "Net's output"),
    "torch.func.jvp": (lambda model: lambda x: torch.func.jvp(model, (x,), (x,)), "Net's output"),
    "dispatch mode": (lambda model: functools.partial(count, model), "Net's output"),
}


def fake(model, x):
    with FakeTensorMode():
        nn.Linear(2, 2)(torch.ones(2)).sum().backward()


def with_a_branch(model, x):
    make_fx(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), tracing_mode="fake")(x)


# These run a model only to learn what it does. Its later calls must still be compared.
TRACERS = {
    "fake tensors": fake,
    "a branch": with_a_branch,
    "jit.trace": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True),
}


def record(form, run):
    """The third run drifts. The eager call is all that a blind recorder would compare."""
    os.makedirs(f"{form}/{run}")
    hooks.start(f"{form}/{run}")
    torch.manual_seed(0)
    drift = torch.rand(3, generator=torch.Generator().manual_seed(run // 3))
    features, model = nn.Linear(2, 4)(torch.ones(5, 2)).detach(), Net(drift)
    if form == "training":
        return train(model, features + drift.sum())
    if form in TRACERS:
        TRACERS[form](model, features)
    call = FORMS[form][0](model) if form in FORMS else model
    return [call(features) for _ in range(2)]


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @torch.compile(backend="eager")
    def step(x):
        model(x).sum().backward()
        optimizer.step()

    step(batch)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    command = [sys.executable, "-m", __name__]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=env, check=True)
    return lambda form, run: Reader(folder / form / str(run)).traces()


@pytest.mark.parametrize("form", [*FORMS, *TRACERS])
def test_each_real_call_is_compared_once(traces, form):
    assert verdict(traces(form, 1), traces(form, 2)).startswith("identical for 3 calls")
    text = verdict(traces(form, 1), traces(form, 3))
    tensor = FORMS[form][1] if form in FORMS else "Net's output"
    assert text.startswith("different at call 2") and tensor in text


def test_the_data_of_a_step_that_is_compiled_whole_is_seen(traces):
    assert verdict(traces("training", 1), traces("training", 2)) == "identical for 1 step"
    text = verdict(traces("training", 1), traces("training", 3))
    assert "step's input[0]" in text and "the data. " in text


@pytest.mark.parametrize("form", FORMS)
def test_weights_that_were_not_seen_are_noted(traces, form):
    notes = traces(form, 1)["rank 0"].notes
    assert len(notes) == (FORMS[form][1] != "Net's output")
    assert all("not the weights that it uses" in note for note in notes)


if __name__ == "__main__":
    torch.compile(torch.neg, **OPTIONS)(torch.ones(1))  # which imports much
    for arguments in itertools.product([*FORMS, *TRACERS, "training"], (1, 2, 3)):
        process = multiprocessing.get_context("fork").Process(target=record, args=arguments)
        process.start()
        process.join()
        assert process.exitcode == 0
