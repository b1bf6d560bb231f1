"""Bad index: the one element of an argument that is enough to make a call fail.

No table says which argument of which call is an index. All integers are set to zero, and the most
extreme values are put back one at a time.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from inbounds.diagnose.guard import Side
from inbounds.diagnose.probe.calls import Call, alias, unravel
from inbounds.diagnose.probe.replay import Replay
from inbounds.diagnose.report import BAD_INDEX, Finding
from inbounds.diagnose.runs import Failure, Runner

CHAPTER = "chapter 3, torch-ash (chapters/03_sparse_grid.ipynb)"
EXTREMES = 16  # distinct values tried from each end


class Values(Replay):
    def examine(self, call: Call) -> None:
        suspects = {
            i: (alias(tensor), alias(tensor).clone())
            for i, (_, tensor) in enumerate(call.tensors())
            if self._is_suspect(tensor) and self.plan["only"] in (None, i)
        }
        for tensor, _ in suspects.values():
            tensor.fill_(_harmless(tensor))
        if suspects:
            self.trial(call)
        if self.plan["only"] is not None:
            return
        for i, (tensor, original) in suspects.items():
            for position in _extremes(original):
                tensor[position] = value = original[position]
                self.trial(
                    call, index=self.arguments[i], position=self.names.position(tensor, position),
                    value=str(value.item()), argument=i, alone=len(suspects) == 1,
                )  # fmt: skip
                tensor[position] = _harmless(tensor)

    def _is_suspect(self, tensor: Tensor) -> bool:
        if tensor.is_floating_point():
            return self.plan["floats"] and tensor.numel() > 0
        return tensor.dtype != torch.bool and not tensor.is_complex() and tensor.numel() > 0


def _harmless(tensor: Tensor) -> float:
    return 0.5 if tensor.is_floating_point() else 0


def _extremes(tensor: Tensor) -> Iterator[tuple[int, ...]]:
    """Where the largest and the smallest values first occur, outermost first. NaN is largest."""
    flat = tensor.double().nan_to_num(torch.inf) if tensor.is_floating_point() else tensor.long()
    flat = flat.flatten()
    distinct = flat.unique()
    ends = zip(distinct[-EXTREMES:].tolist()[::-1], distinct[:EXTREMES].tolist(), strict=True)
    for value in dict.fromkeys(itertools.chain(*ends)):
        yield unravel(int((flat == value).nonzero()[0]), tensor.shape)


def locate(runner: Runner, failure: Failure, guard: Side | None) -> dict[str, Any]:
    """The element's `index`, `position` and `value`, the `call`, and whether that is `sure`."""
    kinds = [False] * failure.integers + [True] * failure.asserted
    for floats in kinds if failure.inside else ():
        purpose = f"put back one {'number' if floats else 'integer'} at a time"
        run = runner.replay(purpose, Values, failure, guard, floats=floats, only=None)
        if found := dict(run.culprit(failure)):
            only, sure = found.pop("argument"), found.pop("alone")
            if not sure:  # zeros in the other arguments may have been what made this value bad
                purpose = "replace that argument alone"
                check = runner.replay(purpose, Values, failure, guard, floats=floats, only=only)
                sure = check.survived
            return found | {"call": run.last("reached")["call"], "sure": sure}
    return {}


def element(found: dict[str, Any]) -> str:
    """As in "element [2, 5] of `labels`, which is 10"."""
    where = f"element {list(found['position'])} of " if found["position"] else ""
    return f"{where}{found['index'].label}, which is {found['value']}"


def explain(runner: Runner, failure: Failure, guard: Side | None = None) -> Finding | None:
    found = locate(runner, failure, guard)
    if not found:
        return None
    what = (
        f'The call fails ("{failure.message}") on {element(found)}. It passes with harmless '
        "values, and fails again when that one is put back."
    )
    others = [a for a in found["call"].arguments if a != found["index"]][:3]
    sizes = ", ".join(f"{argument.label} is {argument.shape}" for argument in others)
    remedy = "Check the code that computes it against the range that the call accepts"
    remedy += f": {sizes}." if sizes else "."
    return Finding(BAD_INDEX, found["index"], what=what, remedy=remedy, chapter=CHAPTER, **found)
