"""What a report says, as a title and headed lines. The text and the page both show these."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from inbounds.diagnose.model.bounds import clipped
from inbounds.diagnose.model.circumstances import Coverage, Environment, Repro
from inbounds.diagnose.model.findings import (
    CLEAR,
    NOT_CHECKED,
    ORDER_ASSUMED,
    CallInfo,
    Check,
    Finding,
    Samples,
    Site,
    TensorInfo,
)

if TYPE_CHECKING:
    from inbounds.diagnose.report import Report

SAMPLES_SHOWN = 8
COMPILED_CODE = "compiled code"  # the kind of finding that names a region, and no tensor


class Code(NamedTuple):
    """A line of source, after a few words such as "made at"."""

    words: str
    site: Site


class Section(NamedTuple):
    heading: str
    lines: Sequence[str | Code]
    tensor: TensorInfo | None = None  # that it describes
    is_quoted: bool = False  # whether its lines are the script's own output


def title(report: "Report") -> str:
    """The verdict. Without a finding, it says how much was seen and what was left out."""
    if finding := report.finding:
        subject = f": {clipped(finding.tensor.label, 200)}" if finding.tensor else ""
        if finding.kind == COMPILED_CODE and finding.call and not subject:
            subject = f": `{clipped(finding.call.name, 200)}`"
        rank = "" if finding.rank is None else f" on rank {finding.rank}"
        return finding.kind.upper() + subject + rank + ("" if finding.sure else " (unsure)")

    checked = any(check.status != NOT_CHECKED for check in report.checks)
    if not checked:
        return "THE SCRIPT COULD NOT BE RUN" if report.error else "NOTHING CHECKED"

    coverage = report.coverage
    if report.error:
        seen = f", after {_amount(coverage)}" if coverage else ""
        return f"THE SCRIPT FAILED FOR ANOTHER REASON{seen}"

    verdict = f"NOTHING FOUND in {_seen(coverage)}" if coverage else "NOTHING FOUND"
    return f"{verdict}. Not checked: {', '.join(report.left_out)}" if report.left_out else verdict


def sections(report: "Report") -> list[Section]:
    found: list[Section] = []
    if report.finding:
        found += _finding_sections(report.finding)
    elif report.error:
        found.append(Section("Error", report.error.splitlines(), is_quoted=True))

    found += [
        Section("Repro", _repro_lines(report.repro)),
        Section("Clear", _check_lines(report.checks, CLEAR)),
        Section("Unchecked", _check_lines(report.checks, NOT_CHECKED)),
        Section("Notes", report.notes),
        Section("Run with", _setting_lines(report)),
    ]
    return [section for section in found if section.lines]


def place(site: Site) -> str:
    """A file of the user's from the working directory, and a library's from its package."""
    file = site.file.removeprefix(os.path.join(os.getcwd(), ""))
    for folder in ("/site-packages/", "/dist-packages/"):
        file = file.rpartition(folder)[2]
    return f"{file}:{site.line}"


def call_place(call: CallInfo) -> str:
    """A call and the user's line, for use in a sentence."""
    return f"{call.name} at {place(call.stack[0])}" if call.stack else call.name


def environment_line(environment: Environment) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions)
    gpus = {name: environment.gpus.count(name) for name in environment.gpus}
    named = [f"{count} x {name}" if count > 1 else name for name, count in gpus.items()]
    return f"{versions}; {', '.join(named) or 'no GPU'}"


def stack_code(sites: Iterable[Site]) -> list[Code]:
    """The two innermost lines and the outermost."""
    stack = list({place(site): site for site in sites}.values())
    del stack[2:-1]
    return [Code("from" if i else "at", site) for i, site in enumerate(stack)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _amount(coverage: Coverage) -> str:
    steps = f" and {counted(coverage.steps, 'step')}" if coverage.steps else ""
    processes = f" of {coverage.processes} processes" if coverage.processes > 1 else ""
    return counted(coverage.calls, "call") + steps + processes


def _seen(coverage: Coverage) -> str:
    if not coverage.stopped_by:
        return f"{_amount(coverage)}, to the script's end"

    seen = f"the first {_amount(coverage)}, until {coverage.stopped_by}"
    if coverage.followed_seconds is None:
        return seen

    steps = f" and {counted(coverage.followed_steps, 'step')}" if coverage.followed_steps else ""
    stop = coverage.followed_until or "it was stopped"
    end = "to its end" if coverage.followed_to_end else f"until {stop}"
    return f"{seen}. Unwatched, it ran for {coverage.followed_seconds:,.0f} s{steps}, {end}"


def _finding_sections(finding: Finding) -> Iterator[Section]:
    if finding.tensor:
        yield Section("Tensor", _tensor_lines(finding.tensor), finding.tensor)
    if finding.index and finding.index != finding.tensor:
        yield Section("Index", _tensor_lines(finding.index), finding.index)
    yield Section("Sample", _sample_lines(finding))
    if finding.call:
        yield Section("Call", _call_lines(finding.call))
    if finding.step:
        yield Section("Step", [_step_line(finding.step)])
    yield Section("What", [finding.what, *(Code(*related) for related in finding.related)])
    yield Section("Remedy", [finding.remedy])
    yield Section("Read", [f"The Offending Tensor: {finding.chapter}"])


def _tensor_lines(tensor: TensorInfo) -> list[str | Code]:
    names = [tensor.label, *(f"also `{name}`" for name in tensor.names[1:])]
    if tensor.names:  # otherwise the label is the role
        names.append(tensor.role)

    lines: list[str | Code] = [
        ", ".join(names),
        f"{tensor.shape} {tensor.dtype} on {tensor.device}"
        + (f", made in `{tensor.module}`" if tensor.module else ""),
    ]
    if tensor.made_at:
        lines.append(Code("made at", tensor.made_at))
    if tensor.made_by:
        lines.append(Code("by" if tensor.made_at else "made by", tensor.made_by))
    return lines


def _sample_lines(finding: Finding) -> list[str]:
    holder = finding.index or finding.tensor
    samples = holder.samples if holder else None
    if finding.sample is None:
        return [f"one of those at {_indices(samples)} in the data set"] if samples else []

    line = f"index {finding.sample} in the data set"
    if samples is None:
        return [line]
    in_whole = dict(zip(samples.indices, samples.in_whole, strict=False))
    if finding.sample in in_whole:
        line += f", which is a `Subset`: index {in_whole[finding.sample]} in the whole"
    if samples.order == ORDER_ASSUMED and len(samples.indices) > 1:
        return [line, f"if `collate_fn` keeps the order of its batch, {_indices(samples)}"]
    return [line]


def _indices(samples: Samples) -> str:
    shown = ", ".join(map(str, samples.indices[:SAMPLES_SHOWN]))
    more = len(samples.indices) - SAMPLES_SHOWN
    return f"indices {shown}" + (f" and {more:,} more" if more > 0 else "")


def _call_lines(call: CallInfo) -> list[str | Code]:
    name = f"{call.name} ({call.kind})"
    name += f", in `{call.module}`" if call.module else ""
    name += ", in the backward pass" if call.backward else ""
    library = [Code("by", call.library)] if call.library else []
    return [name, *library, *stack_code(call.stack)]


def _step_line(step: int) -> str:
    if step == 1:
        return "1, before any optimizer step had ended"
    return f"{step:,}, after {counted(step - 1, 'optimizer step')}"


def _repro_lines(repro: Repro | None) -> list[str]:
    if repro is None:
        return []
    return [f"{repro.script}: {repro.detail}" if repro.script else f"none: {repro.detail}"]


def _check_lines(checks: Sequence[Check], status: str) -> list[str]:
    """Detectors that have the same to say share a line."""
    by_detail: dict[str, list[str]] = {}
    for check in checks:
        if check.status == status:
            by_detail.setdefault(check.detail, []).append(check.detector)
    return [f"{', '.join(detectors)}: {detail}" for detail, detectors in by_detail.items()]


def _setting_lines(report: "Report") -> list[str]:
    parts = [environment_line(report.environment)] if report.environment else []
    options = [f"--{name} {value:g}" for name, value in report.limits]
    if options := options + ["--strict"] * report.strict:
        parts.append(f"`{' '.join(options)}`")
    return ["; ".join(parts)] if parts else []
