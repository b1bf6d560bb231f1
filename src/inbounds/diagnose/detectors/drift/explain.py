"""Run the script with its calls repeated, and tell drift from other reasons for runs to differ."""

from collections.abc import Hashable, Iterator

from inbounds.diagnose.detectors.drift.messages import (
    Cause,
    DigestRawLaunches,
    DrewUnseeded,
    Drifted,
    DriftExcused,
    RawLaunchWrote,
    RepeatCalls,
    RepeatsEnded,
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
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Ended
from inbounds.diagnose.model.findings import CallInfo, Finding
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.text import place

FIXED_ORDER = (
    "Float atomics are the usual cause. Use an implementation that adds in a fixed order, as "
    "`inbounds run` does for sampling operators."
)
EXCUSES = {
    Cause.CUDNN: "varies, as cuDNN may until `torch.backends.cudnn.deterministic` is set",
    Cause.DEFAULT_ALGORITHM_UNSEEDED: (
        "varies until `torch.use_deterministic_algorithms(True)` is called"
    ),
    Cause.UNWRITTEN_MEMORY: "returns values that depend on memory which it never wrote",
}


def explain(evidence: Evidence) -> Verdict:
    runner, first_run = evidence.runner, evidence.first_run
    run = runner.run("repeat calls and compare bits", [RepeatCalls(), DigestRawLaunches()])
    evidence.notes += _notes(run)

    if drifted := run.last(Drifted):
        return Found(_call_finding(drifted))
    if launch := _drifting_launch(runner, run):
        return Found(_launch_finding(launch))

    first_end, end = first_run.last(Ended), run.last(Ended)
    if first_end and end and first_end.seed != end.seed:
        evidence.notes.append("The script gives PyTorch another seed in each run, so runs differ.")
    if run.last(RawLaunchWrote):
        evidence.notes.append(
            "Raw kernels were checked for drift only where two runs fed them alike."
        )

    if run.error and run.error != first_run.error:
        return Unchecked(f"with calls repeated the script failed: {run.error}")
    totals = run.last(RepeatsEnded)
    return Clear(run, remark=f"{totals.repeated:,} of them repeated" if totals else "")


def _drifting_launch(runner: Runner, run: Run) -> RawLaunchWrote | None:
    """The first raw launch that turned the same bytes into other bytes in a second run."""
    launches = run.all(RawLaunchWrote)
    if not launches:
        return None

    def inputs(launch: RawLaunchWrote) -> Hashable:
        return launch.after_call, launch.number, launch.before

    again = runner.run("compare raw launches with the last run's", [DigestRawLaunches()])
    outputs = {inputs(launch): launch.after for launch in again.all(RawLaunchWrote)}
    for launch in launches:
        if inputs(launch) in outputs and outputs[inputs(launch)] != launch.after:
            return launch
    return None


def _call_finding(drifted: Drifted) -> Finding:
    what = (
        f"Repeated on identical inputs, the call gave other bits in {drifted.differing} of its "
        f"values, by up to {drifted.largest_difference:.1e}. "
    )
    if _is_aten(drifted.call):
        what += "No seed can cure that."
    else:
        what += "It drifts, or keeps state of its own."

    if drifted.cause == Cause.DEFAULT_ALGORITHM:
        remedy = "Call `torch.use_deterministic_algorithms(True)`. With it, this call repeated."
    else:
        remedy = f"PyTorch's deterministic mode does not cure it. {FIXED_ORDER}"
    return Finding(DETECTOR.name, drifted.tensor, drifted.call, what, remedy, chapters.GRID_SAMPLE)


def _launch_finding(launch: RawLaunchWrote) -> Finding:
    return Finding(
        kind=DETECTOR.name,
        tensor=launch.tensor,
        call=launch.call,
        what=(
            "In two runs with one seed, every tensor whose pointer was taken held the same bits "
            "before the launch, and this one held other bits after it. The launch's other "
            "arguments could not be seen, and may have differed."
        ),
        remedy=FIXED_ORDER,
        chapter=chapters.GRID_SAMPLE,
        sure=False,
    )


def _notes(run: Run) -> Iterator[str]:
    """Reasons for runs to differ that are no bug in any call."""
    totals = run.last(RepeatsEnded)
    sources = [_where(event.call) for event in run.all(DrewUnseeded)]
    if totals:
        sources += [f"`{name}`" for name in totals.unseeded_modules]
    if sources:
        yield f"Unseeded: {', '.join(sources)} drew random numbers with no seed, so runs differ."

    if totals and totals.not_repeated:
        count = totals.not_repeated
        yield f"{count:,} calls were not repeated: they raised, or were sparse, nested or huge."

    for cause, excuse in EXCUSES.items():
        calls = [event.call for event in run.all(DriftExcused) if event.cause == cause]
        if cause == Cause.UNWRITTEN_MEMORY:  # PyTorch does not read what it leaves unwritten
            calls = [call for call in calls if not _is_aten(call)]
        if calls:
            yield f"{_where(calls[0])} {excuse}."


def _where(call: CallInfo) -> str:
    return f"{call.name} at {place(call.stack[0])}" if call.stack else call.name


def _is_aten(call: CallInfo) -> bool:
    return call.name.startswith("aten::")


DETECTOR = Detector(
    name="drift",
    explain=explain,
    stage=Stage.NO_FAULT,
    skip_name="drift",
)
