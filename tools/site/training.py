"""The tables of whole networks in deterministic mode."""

import statistics

from tools.site.tables import Row, directive, environment, load, table

MEDIAN_TARGET, WORST_TARGET = 1.05, 1.25


def cost(row: Row, side: str = "ours") -> float:
    """A step's time on that side, over stock PyTorch's."""
    return row["ms"][side] / row["ms"]["stock"]


def rough(value: float) -> str:
    return f"{value:.0e}" if value else "0"


def network(row: Row) -> str:
    return f"{row['network']}<br><small>{row['precision']}</small>"


def weights(are_identical: bool) -> str:
    return "same" if are_identical else "differ"


@directive
def training_repeat() -> str:
    results = load("training", "repeat")
    rows = [
        [
            f"{row['network']}<br><small>{row['source']}; {row['precision']}</small>",
            f"{weights(row['stock_repeats'])} / {weights(row['ours_repeats'])}",
            rough(row["first_gap"]),
            f"{rough(row['stocks_own_gap'])} / {rough(row['largest_gap'])}",
        ]
        for row in results["rows"]
    ]
    header = ["Network", "Weights: stock / ours", "First gap", "Largest gap to stock: stock / ours"]
    return f"{table(header, rows, 'speed')}\n\n{environment(results)}"


def cost_table(rows: list[Row]) -> str:
    cells = [
        [
            f"{row['network']}<br><small>{row['precision']}; "
            f"{' × '.join(map(str, row['size']))}</small>",
            row["ms"]["stock"],
            f"{cost(row):.2f}×<br><small>{'{:.2f} to {:.2f}'.format(*row['spread'])}</small>",
            f"{cost(row, 'libraries'):.2f}×",
        ]
        for row in rows
    ]
    return table(["Network", "Stock, ms", "Cost", "cuDNN and attention alone"], cells, "speed")


@directive
def training_timing() -> str:
    results = load("training", "timing")
    return f"{cost_table(results['rows'])}\n\n{environment(results)}"


@directive
def training_cost_of(name: str) -> str:
    rows = [row for row in load("training", "timing")["rows"] if row["network"] == name]
    cells = [[row["precision"], row["ms"]["stock"], f"{cost(row):.2f}×"] for row in rows]
    return table(["Precision", "Stock, ms", "Cost"], cells)


@directive
def training_memory_of(names: str) -> str:
    cells = [
        [network(row), *("{stock:g} / {ours:g}".format(**row[key]) for key in ("ms", "peak_mib"))]
        for row in load("training", "timing")["rows"]
        if row["network"] in names.split(", ")
    ]
    return table(["Network", "A step, ms: stock / ours", "Peak MiB: stock / ours"], cells)


@directive
def training_headline() -> str:
    rows = sorted(load("training", "timing")["rows"], key=cost)
    median = statistics.median(map(cost, rows))
    within = sum(cost(row) <= WORST_TARGET for row in rows)

    def named(row: Row) -> str:
        return f"{cost(row):.2f}×, {row['network']} in {row['precision']}"

    cells = [
        ["Median", f"{median:.2f}×", f"{MEDIAN_TARGET}×"],
        ["Best", named(rows[0]), ""],
        ["Worst", named(rows[-1]), f"{WORST_TARGET}×, met in {within} of {len(rows)} cases"],
    ]
    return table(["A step's time, over stock's", "Measured", "Target"], cells)
