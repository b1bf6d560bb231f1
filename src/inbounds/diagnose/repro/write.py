"""Write a finding's repro into a folder, and run it to see that it fails in the same way."""

import os
from pathlib import Path

from inbounds._base import errors
from inbounds.diagnose.driver.isolation import isolate
from inbounds.diagnose.driver.outcome import Kind, Outcome, classify
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.circumstances import Repro
from inbounds.diagnose.model.findings import RAW_KERNEL, Finding
from inbounds.diagnose.model.plan import SIDES, CallId, Side
from inbounds.diagnose.render import rows
from inbounds.diagnose.report import Report
from inbounds.diagnose.repro import script
from inbounds.diagnose.repro.messages import (
    TENSORS,
    CallFailed,
    CallSpelled,
    CannotSpell,
    SaveCall,
    TensorsSaved,
)
from inbounds.diagnose.repro.script import Symptom

SCRIPT = "repro.py"
_GUARD_SOURCE = Path(__file__).parents[1] / "probe" / script.GUARD_SOURCE
# The kinds of finding whose call may pass, unless there are guard pages.
_SILENT = ("out of bounds", "32-bit overflow", "bad index", "crash")


def checked_folder(given: str | os.PathLike[str]) -> Path:
    """Find out now that it will not do, and not after minutes of work."""
    folder = Path(given)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise errors.ArgumentError(
            f"`repro` is {str(folder)!r}, but {str(nearest)!r} is no folder that can be written."
        )
    for name in (SCRIPT, TENSORS):
        if os.path.lexists(folder / name):
            raise errors.ArgumentError(
                f"`repro` is {str(folder)!r}, which already has a {name}. Name another folder."
            )
    return folder


def hand_on(runner: Runner, report: Report, folder: Path) -> Repro:
    """Whatever becomes of the repro, the diagnosis keeps its report."""
    try:
        return _hand_on(runner, report, folder)
    except OSError as error:
        return _none(f"it could not be written: {error}")
    except KeyboardInterrupt:
        return _none("Ctrl-C came before it was checked")


def _hand_on(runner: Runner, report: Report, folder: Path) -> Repro:
    finding = report.finding
    if finding is None:
        return _none("there is no finding")
    call = finding.call
    if call and call.kind == RAW_KERNEL:
        return _none("of a raw kernel only the pointers are seen, so its launch cannot be written")
    if call is None or call.occurrence is None:
        return _none("no single call shows this bug")

    call_id = CallId(call.name, call.occurrence, call.strand)
    replay = runner.replay("save the call for the repro", SaveCall(call_id))
    saved, spelled = replay.last(TensorsSaved), replay.last(CallSpelled)
    if refusal := replay.last(CannotSpell):
        return _none(refusal.reason)
    if saved is None or spelled is None:
        return _none("a replay did not come to the call again")

    symptom, expected = _expectation(finding, replay)
    may_be_silent = symptom == Symptom.FAILS and saved.uses_gpu and finding.kind in _SILENT
    if not (expected or may_be_silent):
        return _none("the call does not fail by itself, so this bug takes more than one call")

    _write_new(folder, {TENSORS: saved.data, **dict(spelled.files), SCRIPT: b""})
    env = {name: value for name, value in runner.env.items() if name != "PYTHONPATH"}
    attempts: list[Side | None] = [None] * bool(expected)
    for guard in [*attempts, *(SIDES if may_be_silent else ())]:
        if guard == SIDES[0]:
            _write_new(folder, {script.GUARD_SOURCE: _GUARD_SOURCE.read_bytes()})
        source = script.source(_header(report, saved), saved, spelled, symptom, guard)
        (folder / SCRIPT).write_text(source, encoding="utf-8")

        runner.progress("check that the repro fails")
        outcome = isolate(folder / SCRIPT, env=env, timeout=runner.limits.timeout)
        if _fails_alike(outcome, expected):
            return Repro(str(folder / SCRIPT), True, _confirmation(outcome, saved, guard))

    ending = f"it ended otherwise ({outcome})" if outcome.reason else "it did not fail"
    return Repro(str(folder / SCRIPT), False, f"NOT CONFIRMED. When it was run, {ending}")


def _none(reason: str) -> Repro:
    return Repro(None, False, reason)


def _expectation(finding: Finding, replay: Run) -> tuple[Symptom, str]:
    """What the script looks for, and the words that its failure must have, if they are known."""
    if finding.kind == "drift":
        return Symptom.DRIFTS, f"AssertionError: {script.DIFFERS}"
    if failed := replay.last(CallFailed):
        return Symptom.FAILS, failed.message
    if finding.kind == "NaN or infinity":
        symptom = Symptom.NAN if "nan" in str(finding.value) else Symptom.INFINITY
        return symptom, f"AssertionError: {script.NOT_FINITE}"
    return Symptom.FAILS, replay.outcome.reason if replay.died else ""


def _fails_alike(outcome: Outcome, expected: str) -> bool:
    """With no words to expect, it must be a fault, which only guard pages can bring about."""
    kind, fault = classify(1, expected)
    if not expected or kind == Kind.CUDA_FAULT:
        return outcome.kind == Kind.CUDA_FAULT and (not expected or outcome.reason == fault)
    return outcome.kind != Kind.CLEAN and outcome.reason.endswith(expected)


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    """A file of the user's is never replaced. One that has the right bytes already is left."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if not ((folder / name).is_file() and data and (folder / name).read_bytes() == data):
            with (folder / name).open("xb") as file:
                file.write(data)


def _header(report: Report, saved: TensorsSaved) -> list[str]:
    assert report.finding is not None
    lines = [f"A repro of {rows.title(report)}", report.finding.what]
    if saved.left_out:
        lines.append(f"Too large to save, and filled with zeros: {', '.join(saved.left_out)}.")
    if report.environment:
        lines.append(f"Seen with {rows.environment_line(report.environment)}.")
    return lines


def _confirmation(outcome: Outcome, saved: TensorsSaved, guard: Side | None) -> str:
    detail = f'run by itself, it fails in the same way ("{outcome.reason}")'
    if guard:
        detail += ", under guard pages that it sets up"
    if saved.left_out:
        detail += f", with zeros for `{'`, `'.join(saved.left_out)}`, too large to save"
    return detail
