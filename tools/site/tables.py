"""Sphinx directives that draw the book's measured figures from the files in `benchmarks/`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

ROOT = Path(__file__).parents[2]
Row = dict[str, Any]
_WRITERS: dict[str, Callable[..., str]] = {}


def directive(writer: Callable[..., str]) -> Callable[..., str]:
    """Make a directive of a function that turns its argument, if any, into Markdown."""
    _WRITERS[writer.__name__.replace("_", "-")] = writer
    return writer


class Unmeasured(LookupError):
    """That benchmark has not been run to its end."""


def load(name: str, part: str | None = None) -> dict[str, Any]:
    path = ROOT / "benchmarks" / f"{name}.json"
    results = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    if not (results := results.get(part) if part else results):
        raise Unmeasured(name, part)
    return results


def table(header: Sequence[str], rows: Sequence[Sequence[object]], style: str = "") -> str:
    if not rows:
        raise ValueError(f"There are no results for the table of {header}")
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([":::{table}", f":class: {style}", "", *lines, ":::"] if style else lines)


def environment(results: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in results["environment"].items()) + "."


class Drawn(SphinxDirective):
    optional_arguments = 1
    final_argument_whitespace = True

    def run(self) -> list[nodes.Node]:
        try:
            text = _WRITERS[self.name](*self.arguments)
        except Unmeasured:
            text = "*No complete measurement is recorded yet.*"
        return self.parse_text_to_nodes(text)


def setup(app: Sphinx) -> None:
    for name in _WRITERS:
        app.add_directive(name, Drawn)
