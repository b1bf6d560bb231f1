"""A report as one screen of text."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from inbounds.diagnose.model.findings import (
    CLEAR,
    NOT_CHECKED,
    CallInfo,
    Check,
    Finding,
    Site,
    TensorInfo,
)

WIDTH = 100
MARGIN = 11  # the column of headings
Row = tuple[str, str]  # a heading, which may be empty, and its text


def render(
    finding: Finding | None, checks: Sequence[Check], notes: Sequence[str], error: str | None
) -> str:
    rows: list[Row] = []
    if finding:
        rows += _finding_rows(finding)
    elif error:
        rows += _headed("Error", error.splitlines())
    rows += _headed("Clear", _check_lines(checks, CLEAR))
    rows += _headed("Unchecked", _check_lines(checks, NOT_CHECKED))
    rows += _headed("Notes", notes)

    title = _printable(_title(finding, checks, error))
    return "\n".join([title, "", *map(_wrapped, rows)]).rstrip()


def place(site: Site) -> str:
    here = os.path.join(os.getcwd(), "")
    return f"{site.file.removeprefix(here)}:{site.line}"


def stack_lines(sites: Iterable[Site]) -> list[str]:
    """The two innermost lines and the outermost."""
    stack = list({place(site): site for site in sites}.values())
    del stack[2:-1]
    return [f"{'from' if i else 'at'} {_source_line(site)}" for i, site in enumerate(stack)]


def _title(finding: Finding | None, checks: Sequence[Check], error: str | None) -> str:
    if finding:
        subject = f": {finding.tensor.label}" if finding.tensor else ""
        return finding.kind.upper() + subject + ("" if finding.sure else " (unsure)")

    checked = any(check.status != NOT_CHECKED for check in checks)
    if error:
        return "THE SCRIPT FAILED FOR ANOTHER REASON" if checked else "THE SCRIPT COULD NOT BE RUN"
    return "NOTHING FOUND" if checked else "NOTHING CHECKED"


def _finding_rows(finding: Finding) -> Iterator[Row]:
    if finding.tensor:
        yield from _headed("Tensor", _tensor_lines(finding.tensor))
    if finding.index and finding.index != finding.tensor:
        yield from _headed("Index", _tensor_lines(finding.index))
    if finding.call:
        yield from _headed("Call", _call_lines(finding.call))
    yield "What", finding.what
    yield "Remedy", finding.remedy
    yield "Read", f"The Offending Tensor: {finding.chapter}"


def _check_lines(checks: Sequence[Check], status: str) -> list[str]:
    """Detectors that have the same to say share a line."""
    by_detail: dict[str, list[str]] = {}
    for check in checks:
        if check.status == status:
            by_detail.setdefault(check.detail, []).append(check.detector)
    return [f"{', '.join(detectors)}: {detail}" for detail, detectors in by_detail.items()]


def _tensor_lines(tensor: TensorInfo) -> list[str]:
    names = [tensor.label, *(f"also `{name}`" for name in tensor.names[1:])]
    if tensor.names:  # otherwise the label is the role
        names.append(tensor.role)
    lines = [", ".join(names), f"{tensor.shape} {tensor.dtype} on {tensor.device}"]
    if tensor.made_at:
        lines.append(f"made at {_source_line(tensor.made_at)}")
    return lines


def _call_lines(call: CallInfo) -> list[str]:
    title = f"{call.name} ({call.kind})" + (", in the backward pass" if call.backward else "")
    return [title, *stack_lines(call.stack)]


def _source_line(site: Site) -> str:
    room = max(WIDTH - MARGIN - len(f"made at {place(site)}: "), 40)
    source = site.source if len(site.source) <= room else site.source[: room - 3] + "..."
    return f"{place(site)}: {source}" if source else place(site)


def _headed(heading: str, lines: Sequence[str]) -> list[Row]:
    return [("" if i else heading, line) for i, line in enumerate(lines)]


def _wrapped(row: Row) -> str:
    heading, text = row
    return textwrap.fill(
        _printable(text),
        WIDTH,
        initial_indent=heading.ljust(MARGIN),
        subsequent_indent=" " * (MARGIN + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """Names, source lines and messages are the user's, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
