"""The tables of each operator's speed, and of the detectors' cost."""

from tools.site.tables import Row, directive, environment, load, span, table

OPERATORS = {
    "grid_sample": "`grid_sample`",
    "deform_conv2d": "`deform_conv2d`",
    "dcnv4": "DCNv4",
    "sparse grid": "the sparse grid",
}


def speed_up(row: Row, key: str = "eager_ms") -> float:
    """The original's time over ours, by the clock unless another key is given."""
    return row["peer"][key] / row["ours"][key]


def marked(row: Row) -> str:
    return f"{speed_up(row):.2f}×" + (", **slower**" if speed_up(row) < 1 else "")


def growth(row: Row, key: str) -> float:
    return round(row["ten_times"][key] / row["once"][key], 1)


def both(row: Row, key: str) -> str:
    figures = (float(f"{row[side][key]:.3g}") for side in ("peer", "ours"))
    return " / ".join(f"{figure:g}" if figure else "<0.01" for figure in figures)


def rows_of(operator: str) -> list[Row]:
    return [row for row in load("results")["rows"] if row["operator"] == operator]


@directive
def speed_environment() -> str:
    return environment(load("results"))


@directive
def speed_headline() -> str:
    rows = []
    for operator, title in OPERATORS.items():
        speed_ups = [speed_up(row) for row in rows_of(operator)]
        wins = [value for value in speed_ups if value >= 1]
        losses = [value for value in speed_ups if value < 1]
        counts = [
            f"{len(part)} of {len(speed_ups)} cases, at {span(part)}×" if part else "no case"
            for part in (wins, losses)
        ]
        rows.append([title, *counts])
    return table(["Operator", "Faster in", "Slower in"], rows)


@directive
def speed_ups(operator: str) -> str:
    rows = [[row["case"], row["shapes"], marked(row)] for row in rows_of(operator)]
    return table(["Case", "Shapes", "Speed-up"], rows)


@directive
def speed_table(operator: str) -> str:
    rows = [
        [f"{row['case']}<br><small>{row['shapes']}; against {row['peer']['name']}</small>"]
        + [marked(row)]
        + [both(row, key) for key in ("eager_ms", "gpu_ms", "peak_mib")]
        for row in rows_of(operator)
    ]
    return table(["Case", "Speed-up", "Clock, ms", "GPU, ms", "Peak MiB"], rows, "speed")


@directive
def speed_gpu_losses() -> str:
    losses = [row for row in load("results")["rows"] if speed_up(row, "gpu_ms") < 1]
    rows = [
        [f"{row['operator']}, {row['case']}", f"{speed_up(row, 'gpu_ms'):.2f}×"] for row in losses
    ]
    return table(["Case", "Speed-up in GPU time"], rows)


@directive
def speed_scaling() -> str:
    results = load("scaling")
    rows = [
        [f"{r['operator']}, {r['case']}", r["first_call_s"]]
        + [f"{growth(r, key)}×" for key in ("gpu_ms", "peak_mib")]
        for r in results["rows"]
    ]
    header = ["Case", "First call, s", "GPU time at 10×", "Memory at 10×"]
    return f"{table(header, rows)}\n\n{environment(results)}"


@directive
def detector_cost() -> str:
    results = load("detectors")
    plain, *watched = results["rows"]

    def slowdown(row: Row) -> str:
        return f"{row['step_ms'] / plain['step_ms']:.1f}×"

    rows = [
        [r["run"], f"{r['seconds']:.1f}", r["steps"], r["step_ms"], slowdown(r)]
        for r in results["rows"]
    ]
    rows.append(["the whole diagnosis", f"{sum(r['seconds'] for r in watched):.1f}", "", "", ""])
    header = ["Run", "Seconds", "Steps", "ms a step", "Slowdown"]
    return f"{table(header, rows)}\n\n{environment(results)}"
