"""A report as one screen of text."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from inbounds.diagnose.model.bounds import clipped, printable
from inbounds.diagnose.model.findings import Site
from inbounds.diagnose.render import rows
from inbounds.diagnose.render.rows import Code, place

if TYPE_CHECKING:
    from inbounds.diagnose.report import Report

__all__ = ["place", "render", "stack_lines"]

WIDTH = 100
MARGIN = 11  # the column of headings


def render(report: "Report") -> str:
    """The title is never wrapped, so that the first line is the whole verdict."""
    lines = [printable(rows.title(report)), ""]
    for heading, texts, *_ in rows.sections(report):
        lines += [_wrapped("" if i else heading, text) for i, text in enumerate(texts)]
    return "\n".join(lines).rstrip()


def stack_lines(sites: Iterable[Site]) -> list[str]:
    """The two innermost lines and the outermost."""
    return [_source_line(code) for code in rows.stack_code(sites)]


def _source_line(code: Code) -> str:
    where, source = f"{code.words} {place(code.site)}", code.site.source
    room = max(WIDTH - MARGIN - len(f"{where}: "), 40)
    if len(source) > room:
        source = source[: room - 3] + "..."
    return f"{where}: {source}" if source else where


def _wrapped(heading: str, line: str | Code) -> str:
    return textwrap.fill(
        printable(clipped(_source_line(line) if isinstance(line, Code) else line)),
        WIDTH,
        initial_indent=heading.ljust(MARGIN),
        subsequent_indent=" " * (MARGIN + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )
