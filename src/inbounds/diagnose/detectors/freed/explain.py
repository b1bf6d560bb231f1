"""Put the first run's suspects, from streams and from CUDA graphs, to an experiment."""

from collections import Counter
from dataclasses import replace

from inbounds.diagnose.detectors.freed.messages import (
    Described,
    GraphTried,
    Hazard,
    HoldUpStreams,
    Overtaken,
    OverwriteFreed,
    StaleReplay,
    StaleReplayReached,
    Unordered,
    WatchGraphs,
    WatchStreams,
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
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.findings import Finding, Site
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import place

STREAM_RACE = "stream race"  # the kind of a finding in which nothing is freed


def explain(evidence: Evidence) -> Verdict:
    runner, first_run = evidence.runner, evidence.first_run
    stale_replays = first_run.all(StaleReplay)
    for stale in stale_replays:
        if finding := _try_graph(runner, stale):
            return Found(finding)

    suspects = tuple(first_run.all(Unordered))
    if suspects and (verdict := _try_streams(evidence, suspects)):
        return verdict
    if stale_replays:
        return Unchecked(
            f"a CUDA graph is replayed after a tensor of its own was freed"
            f"{_at(stale_replays[0].freed_at)}, but no trial showed that to matter"
        )
    return Clear(first_run)


def _try_streams(evidence: Evidence, suspects: tuple[Unordered, ...]) -> Verdict | None:
    """None if the trial shows that the streams do wait for each other."""
    runner, env = evidence.runner, None
    trial = runner.run("hold up a stream", [HoldUpStreams(suspects)])
    tries = Counter(suspect.earlier_at for suspect in suspects)
    if not trial.last(Overtaken) and 1 in tries.values():
        # Loading a kernel for its first launch makes all streams wait, which can hide one race.
        env = {"CUDA_MODULE_LOADING": "EAGER"}
        trial = runner.run("the same, with every kernel loaded", [HoldUpStreams(suspects)], env=env)

    overtaken = trial.last(Overtaken)
    if overtaken is None:
        if trial.error in (None, evidence.first_run.error):
            if env:  # there was just one chance to see it
                evidence.notes.append(
                    f"Nothing was seen to wait for a stream's call{_at(suspects[0].earlier_at)} "
                    "before another used its memory, but holding it up showed no race."
                )
            return None
        return Unchecked(
            f"nothing was seen to wait for a stream's call{_at(suspects[0].earlier_at)}, and with "
            f"that stream held up the script failed: {trial.error}"
        )

    mended = HoldUpStreams((overtaken.suspect,), mended=True)
    control = runner.run("the same, with the streams in order", [mended], env=env)
    described = control.last(Described)
    sure = described is not None and control.last(Overtaken) is None
    describe = _freed_early if overtaken.suspect.hazard == Hazard.REUSES else _race
    finding = describe(overtaken, sure)
    if described is None:
        return Found(finding)

    tensor, made_at = described.tensor, overtaken.suspect.made_at
    if made_at and made_at != tensor.made_at:  # the upload matters, and not what was uploaded
        tensor = replace(tensor, made_at=made_at, made_by=None, module=None)
    return Found(replace(finding, tensor=tensor, call=described.call))


def _freed_early(overtaken: Overtaken, sure: bool) -> Finding:
    suspect = overtaken.suspect
    what = (
        f"It is made on {suspect.later_stream}, and freed while {suspect.earlier_stream} still has "
        "this call to run on it. With that stream held up, the next tensor took its memory and "
        "overwrote it before the call ran."
    )
    return Finding(
        kind=DETECTOR.name,
        tensor=None,
        call=None,
        what=f"{what} With `record_stream` that did not happen." if sure else what,
        remedy=(
            "Call `tensor.record_stream(stream)` with the stream that uses it. Or make the stream "
            "that it was made on wait for that one, with `wait_stream`, before it is freed."
        ),
        chapter=chapters.STREAM_RACE,
        sure=sure,
        related=_known(("freed at", suspect.freed_at), ("overwritten at", overtaken.at)),
    )


def _race(overtaken: Overtaken, sure: bool) -> Finding:
    suspect = overtaken.suspect
    does, did = ("reads", "written") if suspect.hazard == Hazard.READS else ("overwrites", "used")
    what = (
        f"This call {does} it on {suspect.later_stream}, and does not wait until "
        f"{suspect.earlier_stream} has {did} it. With that stream held up, this call ran first."
    )
    return Finding(
        kind=STREAM_RACE,
        tensor=None,
        call=None,
        what=f"{what} With a wait between the two it did not." if sure else what,
        remedy="Before this call, make its stream wait for the other, with `wait_stream`.",
        chapter=chapters.STREAM_RACE,
        sure=sure,
        related=_known((f"to be {did} first at", suspect.earlier_at)),
    )


def _try_graph(runner: Runner, stale: StaleReplay) -> Finding | None:
    run = runner.run("overwrite what a CUDA graph has captured", [OverwriteFreed(stale)])
    reached, tried = run.last(StaleReplayReached), run.last(GraphTried)
    if reached is None or (tried and not (tried.reads or tried.writes)):
        return None

    if tried is None:
        shown = "The graph could not be replayed as an experiment."
    elif tried.writes:
        shown = "With other values put there, as the next tensor would, a replay overwrote them."
    else:
        shown = (
            "With other values put there, as the next tensor would, a replay gave other results "
            "than with the tensor kept."
        )
    return Finding(
        kind=DETECTOR.name,
        tensor=reached.tensor,
        call=reached.captured_by,
        what=(
            "A CUDA graph captured its address in this call, and is replayed after it has been "
            f"freed. {shown}"
        ),
        remedy=(
            "Keep it for as long as the graph. To give the graph new values, write them into it "
            "with `.copy_()`: a new tensor under the same name is not the one that was captured."
        ),
        chapter=chapters.STREAM_RACE,
        sure=tried is not None,
        related=_known(
            ("freed at", stale.freed_at), ("replayed at", next(iter(reached.replay.stack), None))
        ),
        step=reached.replay.step,
    )


def _known(*lines: tuple[str, Site | None]) -> tuple[tuple[str, Site], ...]:
    return tuple((words, site) for words, site in lines if site)


def _at(site: Site | None) -> str:
    return f" at {place(site)}" if site else ""


DETECTOR = Detector(
    name="freed memory",
    explain=explain,
    stage=Stage.FIRST_RUN,
    first_run=(WatchStreams(), WatchGraphs()),
    needs_gpu=True,
    skip_name="freed",
)
