"""The tables of each operator's speed, and of the detectors' cost."""

from tools.results import Row, directive, environment, load, table


def ratio(row: Row) -> float:
    return row["peer"]["gpu_ms"] / row["ours"]["gpu_ms"]


def verdict(row: Row) -> str:
    if row["target"] is None:
        return ""
    return f"{row['target']:g}×, {'met' if ratio(row) >= row['target'] else '**missed**'}"


def both(row: Row, key: str) -> str:
    figures = (float(f"{row[side][key]:.3g}") for side in ("ours", "peer"))
    return " / ".join(f"{figure:g}" if figure else "<0.01" for figure in figures)


def largest_kernels(row: Row) -> str:
    kernels = list(row["ours"]["kernels_ms"].items())[:4]
    return ", ".join(f"`{name.removesuffix('_kernel')[:28]}` {ms:.2f}" for name, ms in kernels)


def rows_of(operator: str) -> list[Row]:
    return [row for row in load("results")["rows"] if row["operator"] == operator]


@directive
def speed_environment() -> str:
    return environment(load("results"))


@directive
def speed_ratios(operator: str) -> str:
    rows = [[r["case"], r["shapes"], f"{ratio(r):.2f}×"] for r in rows_of(operator) if r["target"]]
    return table(["Case", "Shapes", "Peer's time / ours"], rows)


@directive
def speed_misses() -> str:
    missed = [row for row in load("results")["rows"] if ratio(row) < (row["target"] or 0)]
    rows = [[f"{row['operator']}, {row['case']}", largest_kernels(row)] for row in missed]
    return table(["Case", "Our largest kernels, ms"], rows)


@directive
def speed_table(operator: str) -> str:
    rows = [
        [f"{row['case']}<br><small>{row['shapes']}; {row['peer']['name']}</small>"]
        + [f"{ratio(row):.2f}×", verdict(row)]
        + [both(row, key) for key in ("gpu_ms", "eager_ms", "peak_mib")]
        for row in rows_of(operator)
    ]
    return table(["Case", "Ratio", "Target", "GPU ms", "Eager ms", "Peak MiB"], rows, "speed")


@directive
def speed_scaling() -> str:
    results = load("scaling")
    rows = [
        [f"{r['operator']}, {r['case']}", r["first_call_s"]]
        + [f"{r['ten_times'][key] / r['once'][key]:.1f}×" for key in ("gpu_ms", "peak_mib")]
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
