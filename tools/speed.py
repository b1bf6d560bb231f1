"""Sphinx directives that draw the book's speed figures from `benchmarks/results.json`."""

import json
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

RESULTS = Path(__file__).parents[1] / "benchmarks" / "results.json"
Row = dict[str, Any]


def ratio(row: Row) -> float:
    return row["peer"]["gpu_ms"] / row["ours"]["gpu_ms"]


def verdict(row: Row) -> str:
    if row["target"] is None:
        return ""
    return f"{row['target']:g}×, {'met' if ratio(row) >= row['target'] else '**missed**'}"


def both(row: Row, key: str) -> str:
    return " / ".join(f"{float(f'{row[side][key]:.3g}'):g}" for side in ("ours", "peer"))


def largest_kernels(row: Row) -> str:
    kernels = list(row["ours"]["kernels_ms"].items())[:4]
    return ", ".join(f"`{name.removesuffix('_kernel')[:28]}` {ms:.2f}" for name, ms in kernels)


class Speed(SphinxDirective):
    """The directive's name picks the columns, and its argument the operator."""

    optional_arguments = 1
    final_argument_whitespace = True

    def run(self) -> list[nodes.Node]:
        results = json.loads(RESULTS.read_text(encoding="utf-8"))
        if self.name == "speed-environment":
            named = (f"{name}: {value}" for name, value in results["environment"].items())
            return self.parse_text_to_nodes("; ".join(named) + ".")
        rows = [row for row in results["rows"] if self.arguments in ([], [row["operator"]])]
        if not rows:
            raise self.error(f"{RESULTS.name} has no rows for {self.arguments}")

        if self.name == "speed-ratios":
            header = ["Case", "Shapes", "Peer's time / ours"]
            cells = [[r["case"], r["shapes"], f"{ratio(r):.2f}×"] for r in rows if r["target"]]
        elif self.name == "speed-misses":
            header = ["Case", "Our largest kernels, ms"]
            missed = [r for r in rows if ratio(r) < (r["target"] or 0)]
            cells = [[f"{r['operator']}, {r['case']}", largest_kernels(r)] for r in missed]
        else:
            header = ["Case", "Ratio", "Target", "GPU ms", "Eager ms", "Peak MiB"]
            cells = [
                [f"{r['case']}<br><small>{r['shapes']}; {r['peer']['name']}</small>"]
                + [f"{ratio(r):.2f}×", verdict(r)]
                + [both(r, key) for key in ("gpu_ms", "eager_ms", "peak_mib")]
                for r in rows
            ]
        lines = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *cells)]
        table = self.parse_text_to_nodes("\n".join(lines))
        table[0]["classes"] += ["speed"] if self.name == "speed-table" else []
        return table


def setup(app: Sphinx) -> dict[str, bool]:
    for name in ("environment", "misses", "ratios", "table"):
        app.add_directive(f"speed-{name}", Speed)
    return {"parallel_read_safe": True}
