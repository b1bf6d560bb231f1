"""Drift: the first call that gives different bits when it is repeated on the same inputs.

The repeats happen on the spot and their bytes are compared, so no hash stands in for equality, and
an unseeded script cannot be mistaken for a drifting one.
"""

import contextlib
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from inbounds.diagnose import gpu
from inbounds.diagnose.detectors import raw_drift
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import Call, Snapshot, fits, flat, is_plain, tensors_in
from inbounds.diagnose.probe.gradients import as_gradient
from inbounds.diagnose.probe.journal import Journal
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.seeds import SEED
from inbounds.diagnose.report import DRIFT, Finding
from inbounds.diagnose.runs import Run, Runner
from inbounds.diagnose.text import place

CHAPTER = "chapter 4, grid_sample (chapters/04_grid_sample.ipynb)"
REPEATS, REPEATS_FOR_A_CURE = 3, 12
CUDNN, UNWRITTEN, UNSEEDED, FLAG = "cudnn", "unwritten", "unseeded", "flag"


class Difference(NamedTuple):
    number: int  # of the output
    role: str
    tensor: Tensor
    where: Tensor  # flat, true for each element that differs
    largest: float


class Repeats(raw_drift.Digests):
    def __init__(self, plan: dict[str, Any], journal: Journal) -> None:
        super().__init__(plan, journal)
        self._repeated = self._passed_over = 0
        self._excused: set[str] = set()  # calls that differ in a way that is only noted
        self._unseeded = False

    def summary(self) -> dict[str, Any]:
        found = {"repeated": self._repeated, "unseeded": self.seeds.drawn_unseeded()}
        return super().summary() | found | {"passed_over": self._passed_over}

    def run(self, call: Call) -> Any:
        if not _is_repeatable(call) or gpu.capturing():
            return call.invoke()
        signature = (call.name, *((t.shape, t.dtype) for t in tensors_in(call.args)))
        if call.name not in self._excused and self._sparing.is_due(signature):
            self._examine(call)
        if self._unseeded or not _may_draw(call) or call.foreign:
            return call.invoke()
        ours = [generator for generator in _generators(call) if generator.initial_seed() == SEED]
        before = [generator.get_state() for generator in ours]
        result = call.invoke()
        if not all(g.get_state().equal(state) for g, state in zip(ours, before, strict=True)):
            self._unseeded = True
            self.journal.emit("drawn", call=places.here(call.name, call.kind))
        return result

    def _examine(self, call: Call) -> None:
        given = [t for t in tree_leaves((call.args, call.kwargs)) if isinstance(t, Tensor)]
        if not (all(map(is_plain, given)) and fits(given)):  # what it writes could not be undone
            self._passed_over += 1
            return
        difference = cause = None
        try:
            with _repeating(call) as again:
                if difference := _compare(again, REPEATS):
                    cause = self._cause(again, difference)
        except Exception:  # the call itself will raise it too, unless it was for lack of memory
            self._passed_over += difference is None
        else:
            self._repeated += 1
        if difference is None:
            return
        if cause in (None, FLAG):
            names = Names()
            self.journal.emit(
                "drift", tensor=as_gradient(names, call, difference.tensor, difference.role),
                call=names.describe_call(call),
                differing=int(difference.where.sum()), largest=difference.largest,
                curable=cause == FLAG,
            )  # fmt: skip
            self.finish()
        self._excused.add(call.name)
        self.journal.emit("excused", cause=cause, call=places.here(call.name, call.kind))

    def _cause(self, again: Callable[[], Any], difference: Difference) -> str | None:
        if not torch.backends.cudnn.deterministic and gpu.holds(difference.tensor):
            with _flags(everything=False):
                if _compare(again, REPEATS_FOR_A_CURE) is None:
                    return CUDNN
        asked = torch.are_deterministic_algorithms_enabled()
        with _flags(everything=True):  # this mode also fills new memory, with NaN or the maximum
            filled = flat(again()[difference.number][1])
            is_float = filled.is_floating_point() or filled.is_complex()
            fill = filled.isnan() if is_float else filled == _largest(filled.dtype)
            if not (difference.where & ~fill).any():
                return UNWRITTEN
            if asked or _compare(again, REPEATS_FOR_A_CURE) is not None:
                return None
        return UNSEEDED if self._unseeded else FLAG


def _is_repeatable(call: Call) -> bool:
    operator = call.operator
    if operator is None:  # a method may change its object, and that cannot be undone
        return "self" not in call.parameters[:1]
    if not call.foreign and operator.namespace != "aten":
        return False
    return "empty" not in call.name and torch.Tag.inplace_view not in operator.tags


def _may_draw(call: Call) -> bool:
    return call.foreign or torch.Tag.nondeterministic_seeded in call.operator.tags


def _generators(call: Call) -> list[torch.Generator]:
    given = [v for v in (*call.args, *call.kwargs.values()) if isinstance(v, torch.Generator)]
    return [*given, torch.default_generator, *torch.cuda.default_generators]


@contextlib.contextmanager
def _repeating(call: Call) -> Iterator[Callable[[], list[tuple[str, Tensor]]]]:
    """Gives a function that makes the call from the present state and returns what it wrote."""
    arguments = call.tensors()
    # Schemas do not own up to every write: cuDNN's batch norm and RNNs change their arguments.
    snapshot = Snapshot([tensor for _, tensor in arguments])
    states: list[tuple[Callable[[Any], object], Any]] = []
    if _may_draw(call):
        states += [(generator.set_state, generator.get_state()) for generator in _generators(call)]
    if call.foreign:
        states.append((random.setstate, random.getstate()))
        if numpy := sys.modules.get("numpy.random"):
            states.append((numpy.set_state, numpy.get_state()))
    written: list[int] | None = None

    def restore() -> None:
        snapshot.restore()
        for set_state, state in states:
            set_state(state)

    def again() -> list[tuple[str, Tensor]]:
        nonlocal written
        restore()
        result = call.invoke()
        results = result if isinstance(result, list | tuple) else [result]
        outputs = [(f"result {i + 1}", t) for i, r in enumerate(results) for t in tensors_in(r)]
        written = snapshot.written() if written is None else written
        outputs += [arguments[i] for i in written]
        # PyTorch passes its scratch space around as bytes.
        return [(role, t) for role, t in outputs if call.foreign or t.dtype != torch.uint8]

    try:
        yield again
    finally:
        restore()


def _compare(again: Callable[[], list[tuple[str, Tensor]]], repeats: int) -> Difference | None:
    first = [flat(tensor) for _, tensor in again()]
    for _ in range(repeats - 1):
        for number, (expected, (role, tensor)) in enumerate(zip(first, again(), strict=True)):
            got = flat(tensor)
            if got.numel() and not got.view(torch.uint8).equal(expected.view(torch.uint8)):
                bytes_differ = got.view(torch.uint8) != expected.view(torch.uint8)
                where = bytes_differ.view(len(got), -1).any(1)
                gap = got[where].to(torch.complex128) - expected[where].to(torch.complex128)
                return Difference(number, role, tensor, where, float(gap.abs().max()))
    return None


def _largest(dtype: torch.dtype) -> int:
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


@contextlib.contextmanager
def _flags(everything: bool) -> Iterator[None]:
    """cuDNN's deterministic flag, and with `everything` PyTorch's too."""
    c = torch._C
    cudnn, mode = c._get_cudnn_deterministic(), c._get_deterministic_algorithms()
    warn_only = c._get_deterministic_algorithms_warn_only()
    c._set_cudnn_deterministic(True)
    if everything:
        c._set_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        c._set_cudnn_deterministic(cudnn)
        c._set_deterministic_algorithms(mode, warn_only=warn_only)


def explain(runner: Runner, run: Run) -> Finding | None:
    """Read a run under `Repeats`."""
    remedy = (
        "Float atomics are the usual cause. Use an implementation that adds in a fixed order, as "
        "`inbounds run` does for sampling operators."
    )
    if drift := run.last("drift"):
        what = (
            f"Repeated on identical inputs, the call gave other bits in {drift['differing']} of "
            f"its values, by up to {drift['largest']:.1e}. "
        )
        own = drift["call"].name.startswith("aten::")
        what += "No seed can cure that." if own else "It drifts, or keeps state of its own."
        remedy = f"PyTorch's deterministic mode does not cure it. {remedy}"
        if drift["curable"]:
            remedy = "Call `torch.use_deterministic_algorithms(True)`. With it, this call repeated."
    elif drift := raw_drift.compare(runner, run):
        what = (
            "In two runs with one seed, every tensor whose pointer was taken held the same bits "
            "before the launch, and this one held other bits after it. The launch's other "
            "arguments could not be seen, and may have differed."
        )
    else:
        return None
    return Finding(
        DRIFT, drift["tensor"], drift["call"], what, remedy, CHAPTER, "drift" in run.events
    )


def notes(run: Run) -> Iterator[str]:
    """Reasons for runs to differ that are no bug in any call."""

    def at(event: dict[str, Any]) -> str:
        call = event["call"]
        return call.name + (f" at {place(call.stack[0])}" if call.stack else "")

    sources = [at(event) for event in run.events.get("drawn", ())]
    if sources := sources + [f"`{name}`" for name in run.last("end").get("unseeded", ())]:
        yield f"Unseeded: {', '.join(sources)} drew random numbers with no seed, so runs differ."
    if count := run.last("end").get("passed_over"):
        yield f"{count:,} calls were not repeated: they raised, or were sparse, nested or huge."
    reasons = {
        CUDNN: "varies, as cuDNN may until `torch.backends.cudnn.deterministic` is set",
        UNSEEDED: "varies until `torch.use_deterministic_algorithms(True)` is called",
        UNWRITTEN: "returns values that depend on memory which it never wrote",
    }
    for cause, reason in reasons.items():
        events = [event for event in run.events.get("excused", ()) if event["cause"] == cause]
        events = [e for e in events if cause != UNWRITTEN or not e["call"].name.startswith("aten:")]
        if events:
            yield f"{at(events[0])} {reason}."
