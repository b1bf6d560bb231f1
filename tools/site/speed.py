"""The tables of each operator's speed, and of the detectors' cost."""

from tools.site.tables import Row, directive, environment, load, span, table

OPERATORS = {
    "grid_sample": "`grid_sample`",
    "deform_conv2d": "`deform_conv2d`",
    "dcnv4": "DCNv4",
    "dcnv3": "DCNv3",
    "ms_deform_attn": "deformable attention",
    "sparse grid": "the sparse grid",
    "rays and meshes": "its rays and meshes",
}


def speed_up(row: Row, key: str = "eager_ms") -> float:
    """The original's time over ours, by the clock unless another key is given."""
    return row["peer"][key] / row["ours"][key]


def marked(row: Row) -> str:
    return f"{speed_up(row):.2f}×" + (", **slower**" if speed_up(row) < 1 else "")


def growth(row: Row, key: str) -> float:
    return round(row["ten_times"][key] / row["once"][key], 1)


def both(row: Row, key: str, decimals: int = 3) -> str:
    figures = (float(f"{round(row[side][key], decimals):.3g}") for side in ("peer", "ours"))
    return " / ".join(f"{figure:g}" if figure else "<0.01" for figure in figures)


def name(row: Row) -> str:
    return f"{row['operator']}, {row['case']}"


def with_spread(row: Row) -> str:
    low, high = row["spread"]
    slower = "<br>**slower**" if speed_up(row) < 1 else ""
    return f"{speed_up(row):.2f}×<br><small>{low:.2f} to {high:.2f}</small>{slower}"


def verdict(row: Row) -> str:
    """The target for time, and every target that was missed."""
    target = f"{round(row['target'], 2):g}×" if row["target"] else "memory"
    words = ["**missed**:", *row["missed"]] if row["missed"] else ["met"]
    return f"{target}<br><small>{'<br>'.join(words)}</small>"


def shortfall(row: Row, what: str) -> list[str]:
    """The target, and what was measured."""
    if what == "time":
        return [f"a speed-up of {round(row['target'], 2):g}×", f"{speed_up(row):.3g}×"]
    if what == "memory":
        return [
            f"at most {row['memory_target']:g}× the memory",
            f"{1 / speed_up(row, 'peak_mib'):.3g}×",
        ]
    return ["no compilation", str(sum(row["compilations"].values()))]


def rows_of(operator: str) -> list[Row]:
    return [row for row in load("results")["rows"] if row["operator"] == operator]


def against_originals(operator: str) -> list[Row]:
    return [row for row in rows_of(operator) if not row["against_itself"]]


@directive
def speed_environment() -> str:
    return environment(load("results"))


@directive
def speed_headline() -> str:
    rows = []
    for operator, title in OPERATORS.items():
        speed_ups = [speed_up(row) for row in against_originals(operator)]
        wins = [value for value in speed_ups if value >= 1]
        losses = [value for value in speed_ups if value < 1]
        counts = [
            f"{len(part)} of {len(speed_ups)} cases, at {span(part)}×" if part else "no case"
            for part in (wins, losses)
        ]
        met = [not row["missed"] for row in rows_of(operator)]
        rows.append([title, *counts, f"{sum(met)} of {len(met)} cases"])
    return table(["Operator", "Faster in", "Slower in", "On target in"], rows)


@directive
def speed_ups(operator: str) -> str:
    rows = [[row["case"], row["shapes"], marked(row)] for row in against_originals(operator)]
    return table(["Case", "Shapes", "Speed-up"], rows)


@directive
def speed_table(operator: str) -> str:
    rows = [
        [
            f"{row['case']}<br><small>{row['shapes']}; against {row['peer']['name']}</small>",
            with_spread(row),
            verdict(row),
            both(row, "eager_ms"),
            both(row, "gpu_ms"),
            f"{row['peer']['launches']} / {row['ours']['launches']}",
            both(row, "peak_mib", decimals=2),
        ]
        for row in rows_of(operator)
    ]
    header = ["Case", "Speed-up", "Target", "Clock, ms", "GPU, ms", "Launches", "Peak MiB"]
    return table(header, rows, "speed many-columns")


@directive
def speed_misses() -> str:
    results = load("results")
    rows = [[name(r), *shortfall(r, what)] for r in results["rows"] for what in r["missed"]]
    rows += [
        [f"{r['operator']}, first call", f"at most {r['target']} s", f"{r['seconds']} s"]
        for r in results["first_calls"]
        if r["missed"]
    ]
    return table(["Case", "Target", "Measured"], rows) if rows else "Every target is met."


@directive
def speed_gpu_losses() -> str:
    compared = [row for operator in OPERATORS for row in against_originals(operator)]
    losses = [row for row in compared if speed_up(row, "gpu_ms") < 1]
    rows = [[name(row), f"{speed_up(row, 'gpu_ms'):.2f}×"] for row in losses]
    return table(["Case", "Speed-up in GPU time"], rows) if rows else "There is no such case."


@directive
def speed_first_calls() -> str:
    rows = [
        [name(r), r["seconds"], f"{r['target']} s, {'**missed**' if r['missed'] else 'met'}"]
        for r in load("results")["first_calls"]
    ]
    return table(["Case", "First call, s", "Target"], rows)


@directive
def speed_compilations() -> str:
    counted = [row for row in load("results")["rows"] if row["compilations"] is not None]
    rows = [[name(row), sum(row["compilations"].values())] for row in counted]
    return table(["Case", "Kernels compiled"], rows)


@directive
def speed_scaling() -> str:
    results = load("scaling")
    rows = [
        [name(r), *(f"{growth(r, key)}×" for key in ("gpu_ms", "peak_mib"))]
        for r in results["rows"]
    ]
    header = ["Case", "GPU time at 10×", "Memory at 10×"]
    return f"{table(header, rows)}\n\n{environment(results)}"


@directive
def speed_plain(device: str) -> str:
    results = load("plain", device)
    columns = {"eager_ms": "Clock, ms", "saved_mib": "Kept, MiB"}
    columns |= {"peak_mib": "Peak MiB"} if device == "cuda" else {}
    rows = [[r["case"], marked(r), *(both(r, key) for key in columns)] for r in results["rows"]]
    return f"{table(['Case', 'Speed-up', *columns.values()], rows)}\n\n{environment(results)}"


@directive
def detector_cost() -> str:
    results = load("detectors")
    plain, *watched = results["rows"]

    def step(row: Row, network: str) -> str:
        return f"{row[network]:.1f} ms, {row[network] / plain[network]:.2f}×"

    rows = [
        [r["run"], f"{r['seconds']:.1f}", r["steps"], step(r, "resnet_ms"), step(r, "small_ms")]
        for r in results["rows"]
    ]
    rows.append(["the whole diagnosis", f"{sum(r['seconds'] for r in watched):.1f}", "", "", ""])
    header = ["Run", "Seconds", "Steps", "A step of ResNet-18", "A step of the small layers"]
    return f"{table(header, rows)}\n\n{environment(results)}"
