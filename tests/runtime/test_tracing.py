"""Sizes act as integers do and placeholders as tensors do, for every call that a plan accepts."""

import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inbounds.runtime.plans.cache import PlanCache
from inbounds.runtime.plans.sizes import Arithmetic, evaluate

FORMULAS = st.sampled_from(
    [
        operator.add,
        operator.sub,
        operator.mul,
        min,
        max,
        lambda a, b: -(-a // (b * b + 1)),
        lambda a, b: a % (b * b + 1),
        lambda a, b: 100 // (a * a + 1) - 7 % (b * b + 1),
        lambda a, b: a << 2 if a else b,
        lambda a, b: a if a == b else 3 - b,
        lambda a, b: a if a >= b else 0,
        lambda a, b: max(a, 0).bit_length(),
        lambda a, b: a & -a,
    ]
)
FACTS = st.tuples(st.integers(-9, 9), st.integers(-9, 9))


@settings(max_examples=300)
@given(st.lists(FORMULAS, min_size=1, max_size=3), FACTS, FACTS)
def test_instructions_give_what_python_would_or_refuse(formulas, traced, other):
    def compute(a, b):
        for formula in formulas:
            a, b = formula(a, b), a
        return a

    arithmetic = Arithmetic(traced)
    result = arithmetic.register_of(compute(*arithmetic.facts))
    assert evaluate(arithmetic.instructions, traced)[result] == compute(*traced)
    values = evaluate(arithmetic.instructions, other)
    assert values is None or values[result] == compute(*other)


STEPS = [
    lambda x: x.permute(2, 0, 1),
    lambda x: x.mT,
    lambda x: x.movedim(-1, 0),
    lambda x: x[1:],
    lambda x: x[..., :2],
    lambda x: x[:, 1:9],
    lambda x: x[None, 0] if x.shape[0] else x,
    lambda x: x.flatten(1).unsqueeze(1),
    lambda x: x.flatten(0, 1).unsqueeze(-1),
    lambda x: x.flatten(0, 1).unflatten(0, (x.shape[1], x.shape[0])),
    lambda x: x.reshape(x.shape[2], x.shape[0], x.shape[1]),
    lambda x: x.contiguous(),
    lambda x: x.to(torch.float64),
    lambda x: torch.empty_like(x).copy_(x),
    lambda x: x.sum(1).unsqueeze(0),
    lambda x: x.cumsum(2, dtype=x.dtype),
    lambda x: x.sort(stable=True)[0],
    lambda x: torch.bmm(x, x.mT),
]


@st.composite
def tensors(draw):
    shape = draw(st.tuples(*[st.integers(1, 3)] * 3))
    step, start = draw(st.integers(1, 2)), draw(st.integers(0, 3))
    values = torch.arange(60.0)[start::step][: shape[0] * shape[1] * shape[2]] % 7
    return values.view(shape).permute(draw(st.permutations(range(3))))


@pytest.mark.skipif(torch.cuda.is_available(), reason="launchers refuse the CPU beside a GPU")
@settings(max_examples=200)
@given(st.lists(st.sampled_from(STEPS), max_size=4), st.lists(tensors(), min_size=1, max_size=4))
@pytest.mark.triton
def test_a_plan_gives_what_its_launcher_gives_on_real_tensors(steps, calls):
    def launcher(x):
        for step in steps:
            x = step(x)
        return [x.clone()]

    cache = PlanCache(launcher, ["x"])
    for x in calls:
        assert cache((x,), ())[0].equal(launcher(x)[0])
