"""What a report says of the search's verdicts and runs. Nothing reads these words back."""

import re
from collections.abc import Sequence

from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Found,
    Inconclusive,
    NotReached,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.outcome import Kind
from inbounds.diagnose.driver.runs import Limits, Run
from inbounds.diagnose.model.bounds import clipped
from inbounds.diagnose.model.events import (
    BlindSpot,
    BlindSpotEntered,
    Died,
    Hook,
    Limit,
    LoaderWorkerStarted,
    RegionMet,
    Survived,
    Traceback,
    WeightsSpoiled,
)
from inbounds.diagnose.model.findings import CLEAR, FOUND, NOT_CHECKED, CallInfo, Check, Finding
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import counted, place
from inbounds.diagnose.render.text import stack_lines

LOG_LINES = 10
LONG_SILENCE = 30.0  # seconds
CRASH = "crash"
_WATCHING_LIMITS = (Limit.SECONDS, Limit.STEPS, Limit.TIMEOUT)
_FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)*")
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")

# A few words for the first line, and a note.
BLIND_SPOTS = {
    BlindSpot.THREADS: (
        "the main thread",
        "torch was imported in a thread, so the main thread was not watched. Import it at the top.",
    ),
    BlindSpot.PROCESSES: (
        "forked processes",
        "The script calls `os.fork` by itself. Nothing in those processes was watched.",
    ),
}
LOADER_WORKERS = "A loader's workers are not watched. Set `num_workers=0`, and ask again."
MISSING_HOOKS = {
    Hook.OPERATORS: "operators cannot be watched in this version of PyTorch",
    Hook.COMPOSITE_OPERATORS: "extensions' operators cannot be watched in this version of PyTorch",
    Hook.TRITON_KERNELS: "kernels cannot be watched in this version of Triton",
}


def check(detector: Detector, verdict: Verdict, limits: Limits) -> Check:
    match verdict:
        case Found():
            return Check(detector.name, FOUND, "")
        case Clear(run, remark):
            detail = _extent(run, limits) + (f", {remark}" if remark else "")
            return Check(detector.name, CLEAR, detail)
        case Unchecked(reason):
            return Check(detector.name, NOT_CHECKED, reason)
        case Inconclusive():
            reason = "a call failed, but replays did not trace that to one tensor"
            return Check(detector.name, NOT_CHECKED, reason)
        case NotReached():
            return Check(detector.name, NOT_CHECKED, "the search ends at a finding")


def blind_spots(run: Run) -> list[str]:
    notes = [BLIND_SPOTS[event.spot][1] for event in run.all(BlindSpotEntered)]
    if "in DataLoader worker" in (run.error or ""):
        notes.append(LOADER_WORKERS)
    if "No space left" in run.outcome.log and run.error:
        notes.append("The script's writes go to a temporary folder. Set TMPDIR to a larger disk.")
    if "EOFError: EOF when reading" in (run.error or ""):
        notes.append("The script gets no standard input. Pipe it in: `-- sh -c 'yes | ...'`.")
    return notes


def loader_workers(run: Run) -> list[str]:
    """A note for a search that found nothing, if a part of the data was made out of its sight."""
    return [LOADER_WORKERS] if run.last(LoaderWorkerStarted) else []


def survived(error: Survived) -> str:
    where = f" at {place(error.stack[0])}" if error.stack else ""
    return (
        f'The script caught an error{where} ("{clipped(error.message, 200)}"), and went on. To '
        "have that examined, let it end the script."
    )


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "a failure"


def limit(which: Limit, limits: Limits) -> str:
    if which == Limit.INTERRUPT:
        return "Ctrl-C"
    if which == Limit.WINDOW:
        return "it was past the failure"
    return f"`--{which} {getattr(limits, which):g}`"


def cut_short(run: Run) -> list[str]:
    """A note, if an option stopped this run."""
    return [_raise(run.limit)] if run.limit in _WATCHING_LIMITS and run.limit else []


def all_cut_short() -> list[str]:
    return [_raise(which) for which in _WATCHING_LIMITS]


def went_another_way(run: Run, how: str) -> str:
    return f'A later run ("{run.purpose}") went another way: {how}.'


def trouble(run: Run) -> str:
    """What went wrong in a run, as a sentence."""
    if spoiled := run.last(WeightsSpoiled):
        return f"After {counted(spoiled.step, 'step')}, {spoiled.symptom}."
    return (
        f'The script fails after {run.outcome.seconds:,.0f} s ("{clipped(str(run.error), 200)}").'
    )


def end_of_following(run: Run, limits: Limits) -> str | None:
    if run.last(WeightsSpoiled):
        return "it went NaN or infinite"
    if run.limit:
        return limit(run.limit, limits)
    return "it failed" if run.error else None


def stalled(followed: Run) -> list[str]:
    """A note, if a follow pass was stopped long after its last sign of life."""
    seconds = followed.outcome.seconds
    times = [moments[-1].time for moments in followed.moments.values()]
    idle = seconds - max(times, default=seconds)
    if not followed.limit or idle < max(LONG_SILENCE, seconds / 2):
        return []
    return [
        f"Followed, it made no step and called no module in its last {idle:,.0f} s. It may hang."
    ]


def watched_late(followed: Run) -> str:
    steps = f" and {counted(followed.position.steps, 'step')}" if followed.position.steps else ""
    return (
        f"Followed at full speed, the script went wrong after {followed.outcome.seconds:,.0f} s"
        f"{steps}. Later runs were watched only near that point, and count their calls from there."
    )


def also_found(finding: Finding) -> str:
    subject = f" in {finding.tensor.label}" if finding.tensor else ""
    where = f" at {place(finding.call.stack[0])}" if finding.call and finding.call.stack else ""
    return f"There is also {finding.kind}{subject}{where}. To see that, pass `--follow 0`."


def compilation(first_run: Run, followed: Run | None) -> list[str]:
    if not first_run.last(RegionMet):
        return []
    if followed is None:
        return ["`torch.compile` was turned off, so the code that it generates was not checked."]
    return [
        "Calls were watched with `torch.compile` off. Its code was only run, to see if it fails."
    ]


def ending(run: Run) -> str:
    """The last lines that the script printed, and why it stopped."""
    log, traceback = run.outcome.log, run.last(Traceback)
    stack = traceback.stack if traceback else ()
    if traceback and (traceback.rank is not None or len(run.processes) > 1):
        whose = "one process" if traceback.rank is None else f"rank {traceback.rank}"
        log = f"In {whose}:"  # a launcher's summary ends the log, and says less
    if stack:  # the user's lines say more than the last frames, which are a library's or our own
        log = _FRAMES.sub("\n", log)

    lines = list(filter(None, _COLOURS.sub("", log).splitlines()))[-LOG_LINES:]
    if not any(f"{run.error}" in line for line in lines):
        if lines and f"{run.error}".startswith(lines[-1]):  # as a syntax error, less its place
            lines.pop()
        lines.append(f"{run.error}")
    return "\n".join([*map(clipped, lines), *stack_lines(stack)])


def unexplained(followed: Run) -> Finding | None:
    """The finding for what went wrong in a follow pass, if that is more than an ordinary error."""
    if followed.last(WeightsSpoiled):
        return Finding(
            kind="NaN or infinity",
            tensor=None,
            call=None,
            what=f"{trouble(followed)} A watched run did not show where it begins.",
            remedy="Seed every generator, so that a replay goes the same way, and ask again.",
            chapter=chapters.YOUR_OWN_BUG,
            sure=False,
        )
    is_fault = followed.failure or followed.outcome.kind in (Kind.CUDA_FAULT, Kind.SIGNAL)
    return crash(followed) if is_fault else None


def crash(run: Run, is_provoked: bool = False) -> Finding:
    """The finding for a fault or a signal that no detector has explained."""
    fault, died = run.failure, run.last(Died)
    if died and run.outcome.kind == Kind.SIGNAL:
        what = f"The script dies of {died.signal}"
    else:
        what = f'The script fails ("{fault.message if fault else run.error}")'

    call = fault.call if fault and fault.call_id.occurrence else None
    if fault and fault.call_id.occurrence:
        where = "in" if fault.inside_call else "in code that is not watched, some time after"
        what += f" {where} call {fault.call_id.occurrence:,} of {fault.call_id.name}"
    if call is None and died and died.stack:
        is_known = fault is not None and fault.inside_call
        name = fault.call_id.name if fault and is_known else "the line that was running"
        call = CallInfo(name, "call" if is_known else "Python", died.stack, backward=False)
    if call is None and fault and fault.call and fault.call.stack:
        call = CallInfo("the line that met the fault", "Python", fault.call.stack, backward=False)
    if is_provoked:
        what += f', in our run "{run.purpose}", though not in the first'

    return Finding(
        kind=CRASH,
        tensor=None,
        call=call,
        what=f"{what}. No experiment traced that to one tensor.",
        remedy=_crash_remedy(run),
        chapter=chapters.METHOD,
        sure=False,
        step=run.position.steps + 1 if run.position.steps else None,
        rank=died.rank if died else None,
    )


def _crash_remedy(run: Run) -> str:
    if run.outcome.kind != Kind.SIGNAL:
        return "Run it under `compute-sanitizer`, which sees shared memory and each kernel's lines."
    if run.outcome.reason == "SIGKILL":
        return (
            "The kernel sends that when memory runs out: see `dmesg`, and the job's memory limit."
        )
    if run.outcome.reason in ("SIGTERM", "SIGINT", "SIGHUP", "SIGALRM"):
        return "That asks a process to end. Look for a watchdog, a scheduler or a time limit."
    return "This is on the host. Run it under `gdb --args python ...` for the native stack."


def _raise(which: Limit) -> str:
    return f"Later calls were not seen. Raise `--{which}` to look further."


def _extent(run: Run, limits: Limits) -> str:
    """How much of the script was seen."""
    calls = counted(run.position.calls, "call")
    if run.limit:
        return f"{calls}, until {limit(run.limit, limits)}"
    return f"{calls}, to the failure" if run.error else f"{calls}, to the end"
