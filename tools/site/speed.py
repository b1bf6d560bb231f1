"""The tables of each operator's speed, and of the detectors' cost."""

from tools.site.tables import Row, directive, environment, load, table


def ratio(row: Row) -> float:
    return row["peer"]["gpu_ms"] / row["ours"]["gpu_ms"]


def memory_share(row: Row) -> float:
    return row["ours"]["peak_mib"] / row["peer"]["peak_mib"]


def met(it_is: bool) -> str:
    return "met" if it_is else "**missed**"


def verdict(row: Row) -> str:
    if row["target"] is None:
        return ""
    return f"{row['target']:g}×, {met(ratio(row) >= row['target'])}"


def growth(row: Row, key: str) -> float:
    return round(row["ten_times"][key] / row["once"][key], 1)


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
def speed_closest() -> str:
    close = [row for row in load("results")["rows"] if ratio(row) < 1.05 * (row["target"] or 0)]
    rows = [[f"{row['operator']}, {row['case']}", largest_kernels(row)] for row in close]
    return table(["Case", "Our largest kernels, ms"], rows)


@directive
def speed_other_targets() -> str:
    rows, scaling = load("results")["rows"], load("scaling")["rows"]
    targets = [r for r in rows if r["target"]]
    deform = [memory_share(r) for r in targets if r["operator"] == "deform_conv2d"]
    others = [memory_share(r) for r in targets if r["operator"] != "deform_conv2d"]
    measured = [
        ("Peak memory of `deform_conv2d`, over torchvision's", deform, 1, "×"),
        ("Peak memory of the others, over the peer's", others, 3, "×"),
        *[
            (f"Eager time of a tiny {r['operator']}", [r["ours"]["eager_ms"]], 0.4, " ms")
            for r in rows
            if r["case"] == "tiny"
        ],
        ("First call", [r["first_call_s"] for r in scaling], 15, " s"),
        ("GPU time at ten times the size", [growth(r, "gpu_ms") for r in scaling], 10, "×"),
        ("Memory at ten times the size", [growth(r, "peak_mib") for r in scaling], 10, "×"),
    ]
    lines = [
        [what, f"{max(values):.3g}{unit}", f"{most:g}{unit}, {met(max(values) <= most)}"]
        for what, values, most, unit in measured
    ]
    return table(["Figure", "Worst case", "At most"], lines)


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
