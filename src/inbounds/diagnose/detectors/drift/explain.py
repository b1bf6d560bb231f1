"""Run the script with its calls repeated, and tell drift from other reasons for runs to differ."""

from collections.abc import Hashable, Iterator

from inbounds.diagnose.detectors.drift import between_runs
from inbounds.diagnose.detectors.drift.comparison import Comparison, late_seed
from inbounds.diagnose.detectors.drift.messages import (
    Autotuned,
    Cause,
    CudnnSearched,
    DigestRawLaunches,
    DrewUnseeded,
    Drifted,
    DriftExcused,
    RawLaunchWrote,
    RepeatCalls,
    RepeatsEnded,
    TraceRun,
    WeightsTraced,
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
from inbounds.diagnose.model.findings import CallInfo, Finding
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import call_place, counted

FIXED_ORDER = (
    "Float atomics are the usual cause. Use an implementation that adds in a fixed order. "
    "`inbounds run --deterministic` has one for PyTorch's, torchvision's and the deformable "
    "operators."
)
EXCUSES = {
    Cause.CUDNN: "varies, as cuDNN may until `torch.backends.cudnn.deterministic` is set",
    Cause.DEFAULT_ALGORITHM_UNSEEDED: (
        "varies until `torch.use_deterministic_algorithms(True)` is called"
    ),
    Cause.UNWRITTEN_MEMORY: "returns values that depend on memory which it never wrote",
}


def explain(evidence: Evidence) -> Verdict:
    runner = evidence.runner
    requests = [RepeatCalls(), DigestRawLaunches(), TraceRun()]
    run = runner.run("repeat calls and compare bits", requests)
    evidence.notes += _notes(run)

    if drifted := run.last(Drifted):
        return Found(_call_finding(drifted))
    if launch := _drifting_launch(runner, run):
        return Found(_launch_finding(launch))
    if run.error and run.error != evidence.first_run.error:
        return Unchecked(f"with calls repeated the script failed: {run.error}")

    comparison = Comparison(runner, run)
    if comparison.parting and (verdict := between_runs.judge(comparison, comparison.parting, run)):
        return verdict
    if comparison.second.error and not run.error:
        error = comparison.second.error
        return Unchecked(f"with sets in another order the script failed: {error}")
    steps = {len(each.all(WeightsTraced)) for each in (run, comparison.second)}
    if len(steps) > 1 and not (run.limit or comparison.second.limit):
        return Unchecked("two runs ended after different numbers of steps")
    return Clear(run, remark=_remark(run))


def _remark(run: Run) -> str:
    totals = run.all(RepeatsEnded)  # a run that had to be killed has none
    repeated = f"{sum(each.repeated for each in totals):,}" if totals else "some"
    given = []
    if _unseeded(run):
        given.append("the seeds")
    is_timed = any(isinstance(event, CudnnSearched | Autotuned) for event in run.events)
    if is_timed or any(_is_by_a_flag(each) for each in run.all(DriftExcused)):
        given.append("the choices of algorithm")
    condition = f" once {' and '.join(given)} that the notes name are fixed" if given else ""
    return f"{repeated} of them repeated, and two runs agree{condition}"


def _is_by_a_flag(excused: DriftExcused) -> bool:
    return excused.cause != Cause.UNWRITTEN_MEMORY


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
    if drifted.repeats > 2:
        what += f"That took {drifted.repeats} tries. "
    if _is_aten(drifted.call):
        what += "No seed can cure that."
    else:
        what += "It drifts, or keeps state of its own."

    if drifted.cause == Cause.DEFAULT_ALGORITHM:
        remedy = "Call `torch.use_deterministic_algorithms(True)`. With it, this call repeated."
    else:
        remedy = f"PyTorch's deterministic mode does not cure it. {FIXED_ORDER}"
    return Finding(
        kind=DETECTOR.name,
        tensor=drifted.tensor,
        call=drifted.call,
        what=what,
        remedy=remedy,
        chapter=chapters.GRID_SAMPLE,
        position=drifted.position,
    )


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


def _unseeded(run: Run) -> list[str]:
    """What drew with no seed. A seed that only comes late gets an experiment, and not a note."""
    draws = [] if late_seed(run) else run.all(DrewUnseeded)
    sources = [call_place(event.call) for event in draws]
    sources += [f"`{name}`" for each in run.all(RepeatsEnded) for name in each.unseeded_modules]
    return list(dict.fromkeys(sources))


def _notes(run: Run) -> Iterator[str]:
    """Reasons for runs to differ that are no bug in any call."""
    totals = run.all(RepeatsEnded)  # one for each process
    if named := ", ".join(_unseeded(run)):
        yield f"Unseeded: {named} drew random numbers with no seed, so runs differ."

    if number := sum(each.not_repeated for each in totals):
        count = counted(number, "call")
        yield f"Not repeated for drift: {count} that raised, or had sparse, nested or huge tensors."

    if run.last(RawLaunchWrote):
        yield "Raw kernels were checked for drift only where two runs fed them alike."
    if run.last(CudnnSearched):
        yield "`torch.backends.cudnn.benchmark` is on, so cuDNN may choose otherwise in each run."
    if autotuned := run.last(Autotuned):
        yield f"Triton tunes {autotuned.kernel} by timing it, and may choose otherwise in each run."

    for cause, excuse in EXCUSES.items():
        calls = [event.call for event in run.all(DriftExcused) if event.cause == cause]
        if cause == Cause.UNWRITTEN_MEMORY:  # PyTorch does not read what it leaves unwritten
            calls = [call for call in calls if not _is_aten(call)]
        if calls:
            yield f"{call_place(calls[0])} {excuse}."


def _is_aten(call: CallInfo) -> bool:
    return call.name.startswith("aten::")


DETECTOR = Detector(
    name=between_runs.KIND,
    explain=explain,
    stage=Stage.NO_FAULT,
    skip_name="drift",
)
