"""Run the script with poison in its fresh memory and with zeros, and compare what it gets out."""

import dataclasses
import functools
from collections.abc import Callable

from inbounds.diagnose.detectors.unwritten import effects
from inbounds.diagnose.detectors.unwritten.effects import Effect
from inbounds.diagnose.detectors.unwritten.messages import (
    ELSEWHERE,
    AllocatedElsewhere,
    FillFreshMemory,
    Filling,
    FollowFreshMemory,
    FreshMemoryUsed,
    Origin,
    PoisonMet,
    Use,
)
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Stage,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.model.findings import Finding, TensorInfo
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import place

ORIGINS_TRIED = 4  # at most so many get a trial of their own
# Fillings for a trial and for its control. A comparison with NaN is false, as one with zero may be,
# and dividing by zero gives NaN too. So if poison is read and seems harmless, ones are tried.
_USUAL = (Filling.POISON, Filling.ZEROS)
_FURTHER = ((Filling.POISON, Filling.ONES), (Filling.ONES, Filling.ZEROS))

Filled = Callable[[Filling], Run]


def explain(evidence: Evidence) -> Verdict:
    first_run = evidence.first_run
    if not first_run.last(FreshMemoryUsed):
        return Clear(first_run)

    filled = functools.cache(functools.partial(_run, evidence))
    poisoned = filled(Filling.POISON)
    uses = {met.use for met in poisoned.all(PoisonMet)}
    fails_as_ever = _failed_call(poisoned) is not None and (
        _failed_call(poisoned) == _failed_call(first_run)
    )
    if not uses and fails_as_ever:
        return Clear(poisoned)
    if uses <= {Use.GIVEN, Use.COPIED} and not effects.is_spoiled(poisoned):
        return Clear(poisoned)

    for trial, control in (_USUAL, *(_FURTHER if Use.READ in uses else ())):
        if effect := effects.of(filled(trial), filled(control), poisoned):
            verdict = _confirm(evidence, filled, trial, control, effect)
            if isinstance(verdict, Found) and _may_be_an_overrun(first_run, poisoned):
                return dataclasses.replace(verdict, unless_explained=True)
            return verdict

    if poisoned.error and not first_run.error:
        return Unchecked(f"with fresh memory filled the script failed: {poisoned.error}")
    evidence.notes += _notes(poisoned)
    return Clear(poisoned)


def _run(
    evidence: Evidence, filling: Filling, only: Origin | None = None, rest: Filling = Filling.ZEROS
) -> Run:
    purpose = f"put {filling.value} in {'one allocation alone' if only else 'fresh memory'}"
    elsewhere = evidence.first_run.last(AllocatedElsewhere) is not None
    return evidence.runner.run(purpose, [FillFreshMemory(filling, only, rest, elsewhere)])


def _failed_call(run: Run) -> object:
    return run.failure.call_id if run.failure else None


def _may_be_an_overrun(first_run: Run, poisoned: Run) -> bool:
    """A kernel that leaves its tensors may come upon the poison in their neighbours.

    If the first run was refused by a check, no run under guard pages would get any further.
    """
    failure = first_run.failure
    if failure and (failure.exception or failure.is_device_assert):
        return False
    uses = {met.use for met in poisoned.all(PoisonMet)}
    return not uses & {Use.READ, Use.EXPORTED, Use.GIVEN} or bool(uses & {Use.KEPT, Use.LEFT})


def _confirm(
    evidence: Evidence, filled: Filled, trial: Filling, control: Filling, effect: Effect
) -> Verdict:
    """Fill one origin at a time as the trial did, and the rest as the control did."""
    usual, poisoned = filled(control), filled(Filling.POISON)
    if effect.finite and not effects.agree_until(effect.finite, usual, _run(evidence, control)):
        return Unchecked("unwritten elements are passed on, and the results vary in any case")

    elsewhere = {event.origin: None for event in evidence.first_run.all(AllocatedElsewhere)}
    all_meetings = [
        dataclasses.replace(met, origin=origin)
        for met in poisoned.all(PoisonMet)
        for origin in (elsewhere if met.origin == ELSEWHERE else [met.origin])
    ]
    likeliest_first = sorted(reversed(all_meetings), key=lambda met: met.use > Use.LEFT)
    origins = list(dict.fromkeys(met.origin for met in likeliest_first))
    for only in (*origins[:ORIGINS_TRIED], None):
        repeated = effects.of(_run(evidence, trial, only, control), usual, poisoned)
        if repeated is None or repeated.signature != effect.signature:
            continue

        meetings = [met for met in all_meetings if only in (None, met.origin)]
        filling = _in_words(trial, meetings)
        shown = f"With {filling} there {effect.words}, and with {control.value} it does not."
        return Found(_finding(meetings, effect, shown, sure=only is not None))
    return Unchecked(f"a run with {trial.value} in fresh memory went wrong once, and not again")


def _in_words(filling: Filling, meetings: list[PoisonMet]) -> str:
    if filling != Filling.POISON or not meetings:
        return filling.value
    dtype = meetings[0].tensor.dtype
    return "NaN" if "float" in dtype or "complex" in dtype else "large values"


def _finding(meetings: list[PoisonMet], effect: Effect, shown: str, sure: bool) -> Finding:
    related = [("shows at", effect.site)] if effect.site else []
    if not meetings:
        return Finding(
            kind=DETECTOR.name,
            tensor=None,
            call=None,
            what=f"The script depends on what fresh memory holds. {shown} No tensor was seen to.",
            remedy="Look for a `torch.empty` that should be `torch.zeros`.",
            chapter=chapters.UNWRITTEN_BUFFER,
            sure=False,
            related=tuple(related),
        )

    met = min(meetings, key=lambda met: met.use)
    origin = met.origin
    others = [other for other in meetings if other.origin == origin]
    holder = next((other for other in (met, *others) if other.tensor.names), met)
    left = next((other for other in others if other.use == Use.LEFT), None)
    if left and left is not met and left.call.stack:
        related.insert(0, (f"{left.call.name} left them unwritten at", left.call.stack[0]))

    part = f"{met.count:,} of the {met.total:,} elements that" if met.count < met.total else "what"
    return Finding(
        kind=DETECTOR.name,
        tensor=_as_allocated(holder.tensor, origin),
        call=met.call,
        what=(
            f"{_allocator(origin)} allocated it, and nothing ever wrote {part} this call gets. "
            f"{shown}"
        ),
        remedy=_remedy(origin, partly_written=left is not None),
        chapter=chapters.UNWRITTEN_BUFFER,
        sure=sure,
        position=holder.position,
        related=tuple(entry for entry in related if entry[1] not in met.call.stack[:1]),
    )


def _as_allocated(tensor: TensorInfo, origin: Origin) -> TensorInfo:
    """A copy counts as made where its unwritten original was."""
    if origin.line in (None, tensor.made_at):
        return tensor
    return dataclasses.replace(tensor, made_at=origin.line, made_by=origin.library, module=None)


def _allocator(origin: Origin) -> str:
    call = f"`{origin.call.removeprefix('aten::')}`"
    is_plain = origin.entry is None or not origin.call.startswith("aten::")
    return call if is_plain else f"{call}, inside `{origin.entry}`,"


def _remedy(origin: Origin, partly_written: bool) -> str:
    if partly_written:
        return (
            "Make the kernel write every element: check its grid and its masks. If it is meant to "
            "skip some, allocate the tensor with zeros."
        )
    loaded = (
        "A loader fills in only what the checkpoint holds, and a buffer with `persistent=False` is "
        "not in it. Compute it again after loading, or, in a transformers model of your own, in "
        "`_init_weights`."
    )
    if origin.library:
        return f"Give it its values after the library has made it. {loaded}"
    if origin.line and "to_empty" in origin.line.source:
        return f"Give it its values after `to_empty`. {loaded}"
    package = "numpy" if origin.call.startswith("numpy.") else "torch"
    return f"Write all of it before it is read, or allocate it with `{package}.zeros`."


def _notes(poisoned: Run) -> list[str]:
    """For poison that had no effect, where it may yet have one."""
    sentences = {
        Use.READ: "a call reads elements that nothing had written, but no result changed with them",
        Use.EXPORTED: (
            "elements that nothing had written leave PyTorch, as a list, an array or a file. What "
            "becomes of them there was not seen"
        ),
    }
    notes = {}
    for met in poisoned.all(PoisonMet):
        if met.use in sentences and met.call.stack and met.use not in notes:
            notes[met.use] = f"At {place(met.call.stack[0])}, {sentences[met.use]}."
    return list(notes.values())


DETECTOR = Detector(
    name="unwritten memory",
    explain=explain,
    stage=Stage.FIRST_RUN,
    first_run=(FollowFreshMemory(),),
    skip_name="unwritten",
)
