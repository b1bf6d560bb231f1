"""Directives that write Markdown, mostly tables of the measurements in `benchmarks/`."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from tools.chapter import ROOT

Row = dict[str, Any]
WRITERS: dict[str, Callable[..., str]] = {}


def directive(writer: Callable[..., str]) -> Callable[..., str]:
    """Make a directive of a function that turns its argument, if any, into Markdown."""
    WRITERS[writer.__name__.replace("_", "-")] = writer
    return writer


def load(name: str, part: str | None = None) -> dict[str, Any]:
    path = ROOT / "benchmarks" / f"{name}.json"
    results = json.loads(path.read_text(encoding="utf-8"))
    return results[part] if part else results


def table(header: Sequence[str], rows: Sequence[Sequence[object]], style: str = "") -> str:
    if not rows:
        raise ValueError(f"There are no results for the table of {header}")
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([":::{table}", f":class: {style}", "", *lines, ":::"] if style else lines)


def span(values: Sequence[float]) -> str:
    low, high = (
        f"{value:.2f}" if value < 10 else f"{value:.0f}" for value in (min(values), max(values))
    )
    return low if low == high else f"{low} to {high}"


def environment(results: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in results["environment"].items()) + "."


def written(name: str, *arguments: str) -> str:
    """The Markdown that a directive stands for."""
    return WRITERS[name](*arguments)


class Drawn(SphinxDirective):
    optional_arguments = 1
    final_argument_whitespace = True

    def run(self) -> list[nodes.Node]:
        return self.parse_text_to_nodes(written(self.name, *self.arguments))


def setup(app: Sphinx) -> None:
    for name in WRITERS:
        app.add_directive(name, Drawn)
