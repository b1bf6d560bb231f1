"""A report as HTML that needs no other file, no script and no network."""

import html
import re
import shlex
from typing import TYPE_CHECKING

from inbounds.diagnose.model.bounds import clipped, printable
from inbounds.diagnose.render import drawing, rows
from inbounds.diagnose.render.rows import Code, Section

if TYPE_CHECKING:
    from inbounds.diagnose.report import Report

# Every rule is scoped, and takes its text colour from around it, so that it suits any notebook.
STYLE = """
.inbounds-report { font: 15px/1.5 system-ui, sans-serif; max-width: 60em; overflow-wrap: anywhere }
.inbounds-report h2 { font-size: 1.25em; margin: 0; padding: .3em .7em; border-left: .3em solid }
.inbounds-report h2.finding { border-color: #d6336c }
.inbounds-report h2.partial { border-color: #e8a013 }
.inbounds-report h2.clear { border-color: #2f9e44 }
.inbounds-report .row { display: flex; flex-wrap: wrap; padding: .45em 0;
  border-top: 1px solid #8884 }
.inbounds-report .heading { flex: 0 0 7em; font-weight: 600 }
.inbounds-report .lines { flex: 1 1 20em; min-width: 0 }
.inbounds-report p { margin: .15em 0; text-align: left }
.inbounds-report .command { margin: .6em 0 }
.inbounds-report code { font: .9em ui-monospace, monospace; white-space: pre-wrap; color: inherit;
  background: #8882; padding: .1em .25em; border-radius: 3px }
.inbounds-report figure { margin: .6em 0 .2em; text-align: left }
.inbounds-report figcaption { font-size: .85em }
.inbounds-report svg { max-width: 100%; height: auto }
"""


def document(report: "Report") -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{_text(rows.title(report))}</title>\n</head>\n"
        f'<body style="margin: 1.5em">\n{fragment(report)}\n</body>\n</html>\n'
    )


def fragment(report: "Report") -> str:
    """For a notebook, whose MathJax is told that a `$` in a source line is only a `$`."""
    parts = [
        '<div class="inbounds-report tex2jax_ignore mathjax_ignore">',
        f"<style>{STYLE}</style>",
        f'<h2 class="{_tone(report)}">{_prose(rows.title(report))}</h2>',
        f'<p class="command"><code>{_text(shlex.join(report.command))}</code></p>',
        *(_row(section, report) for section in rows.sections(report)),
        "</div>",
    ]
    return "\n".join(parts)


def _tone(report: "Report") -> str:
    if report.finding:
        return "finding"
    return "partial" if report.error or report.left_out else "clear"


def _row(section: Section, report: "Report") -> str:
    lines = [f"<p>{_line(line, section.is_quoted)}</p>" for line in section.lines]
    if section.tensor and (finding := report.finding):
        holds_element = section.tensor == (finding.index or finding.tensor)
        element = (finding.position, finding.value) if holds_element else (None, None)
        lines.append(drawing.figure(section.tensor, *element))
    heading = f'<div class="heading">{section.heading}</div>'
    return f'<div class="row">{heading}<div class="lines">{"".join(lines)}</div></div>'


def _line(line: str | Code, is_quoted: bool) -> str:
    if isinstance(line, str):
        return f"<code>{_text(line)}</code>" if is_quoted else _prose(line)
    where = _text(f"{line.words} {rows.place(line.site)}")
    return f"{where}: <code>{_text(line.site.source)}</code>" if line.site.source else where


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _text(text: str) -> str:
    return html.escape(printable(clipped(text)))
