"""The operator contract: a call that plays a tape gives the bits of one that does not."""

import gc
import weakref

import pytest
import torch

import inbounds
from inbounds.ops.grid_sample.function import OPERATOR
from inbounds.runtime import tape
from tests.contract.problems import OPERATORS, PROBLEMS
from tests.support import (
    METHODS,
    TRITON_TARGETS,
    assert_same_bits,
    evaluate,
    forget_tapes,
    scatter_method,
)

on_triton = pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
HALF_OR_GROUPED = [(PROBLEMS[i], "sorting", torch.float16) for i in (0, 5, 6)]


def shifted(tensor, by):
    """The same values, strided and further into their storage."""
    room = tensor.new_zeros(by + 2 * tensor.numel())
    return room[by::2].view(tensor.shape).copy_(tensor)


@on_triton
@pytest.mark.parametrize(
    ("problem", "method", "dtype"),
    [(p, m, torch.float32) for p in OPERATORS for m in METHODS] + HALF_OR_GROUPED,
    ids=str,
)
def test_a_tape_plays_on_other_values_at_other_addresses(
    problem, method, dtype, target, monkeypatch
):
    function = problem.on(target, 1)
    first = [shifted(t, 8) for t in problem.inputs(1, dtype, target.device)]
    second = [shifted(t * 0.75, 24) for t in first]
    with scatter_method(method):
        expected = evaluate(function, second)
        evaluate(function, first)
        played = []
        play = tape._Tape.play
        monkeypatch.setattr(tape._Tape, "play", lambda *a: played.append(1) or play(*a))
        assert_same_bits(evaluate(function, second), expected)
    assert len(played) == 2 + problem.name.startswith("sparse_grid")  # which first locates


@on_triton
def test_arguments_that_share_a_storage_or_lose_their_alignment(target):
    def sample(image, grid):
        return inbounds.grid_sample(image, grid, align_corners=True, backend="triton")

    both = torch.rand(17, device=target.device)
    image, grid, odd = (both[i : i + 8].view(1, 2, 2, 2) for i in (0, 8, 9))
    expected = [sample(image.clone(), g.clone()) for g in (grid, odd)]
    forget_tapes()
    for _ in range(3):
        sample(image, grid)
    assert list(OPERATOR.taped_forward.tapes.values()) == [tape._UNRECORDABLE]
    for _ in range(3):
        assert_same_bits([sample(image, grid.clone()), sample(image, odd)], expected)


@on_triton
def test_tapes_are_few_and_hold_no_tensor(target, monkeypatch):
    monkeypatch.setattr(tape, "TAPES_KEPT", 2)
    for width in (1, 2, 3):
        image, grid = (torch.rand(1, 1, width, 2, device=target.device) for _ in range(2))
        for _ in range(3):
            inbounds.grid_sample(image, grid, align_corners=True, backend="triton")
    assert len(OPERATOR.taped_forward.tapes) == 1
    gone = weakref.ref(image.untyped_storage())
    del image
    gc.collect()
    assert gone() is None
