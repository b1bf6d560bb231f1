"""The tables and the plot of whole networks under the switch."""

from matplotlib.figure import Figure

from tools.chapter import ROOT
from tools.site.tables import Row, directive, environment, load, span, table

PLOT = "_build/figures/training.png"
SIDES = ("patched", "deterministic")
OUTCOMES = {"identical": "identical weights", "differ": "different weights", "raises": "an error"}


def speed_up(row: Row, side: str) -> float:
    """Stock PyTorch's time for a step, over that of the "patched" or "deterministic" side."""
    return row["upstream_ms"] / row[f"{side}_ms"]


def speed_up_range(side: str, *networks: str) -> str:
    rows = [row for row in load("training", "timing")["rows"] if row["network"] in networks]
    return span([speed_up(row, side) for row in rows])


def rough(value: float) -> str:
    return f"{value:.0e}" if value else "0"


def batch(row: Row) -> str:
    return "{} × {}×{}".format(*row["size"])


@directive
def training_repeat() -> str:
    rows = [
        [
            r["network"],
            r["precision"],
            *(OUTCOMES[r[s]["outcome"]] for s in ("upstream", "patched")),
        ]
        for r in load("training", "repeat")["rows"]
    ]
    header = ["Network", "Precision", "Without the switch", "With it"]
    return f"{table(header, rows)}\n\n{environment(load('training', 'repeat'))}"


@directive
def training_agree() -> str:
    rows = [
        [r["network"]]
        + [f"{rough(a)} / {rough(b)}" for a, b in zip(r["patched"], r["rounding"], strict=True)]
        for r in load("training", "agree")["rows"]
    ]
    return table(["Network", "Loss: switch / rounding", "Gradient: switch / rounding"], rows)


@directive
def training_timing() -> str:
    results = load("training", "timing")
    rows = [
        [f"{r['network']}<br><small>{r['precision']}; batch of {batch(r)}</small>"]
        + [r["upstream_ms"]]
        + [f"{speed_up(r, side):.2f}× ({r[f'{side}_ms']} ms)" for side in SIDES]
        for r in results["rows"]
    ]
    header = ["Network", "Stock, ms", "Speed-up, switch alone", "With `--deterministic`"]
    return f"{table(header, rows, 'speed')}\n\n{environment(results)}"


@directive
def training_headline() -> str:
    kinds = {
        "RAFT and RT-DETR, which call `grid_sample`": ("RAFT", "RT-DETR"),
        "A deformable ResNet-50": ("deformable ResNet-50",),
        "A DCNv4 network": ("DCNv4 network",),
    }
    rows = [
        [kind, *(f"{speed_up_range(side, *networks)}×" for side in SIDES)]
        for kind, networks in kinds.items()
    ]
    return table(["Speed-up of a training step", "`inbounds run`", "With `--deterministic`"], rows)


@directive
def training_plot() -> str:
    rows = [row for row in load("training", "repeat")["rows"] if row["precision"] == "float32"]
    figure = Figure(figsize=(8, 5.5), dpi=130, layout="constrained", facecolor="white")
    for axes, row in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, rows, strict=True):
        for side, label, colour in (
            ("upstream", "without", "#d1492e"),
            ("patched", "with", "#2a6fb0"),
        ):
            gaps = row[side]["loss_gaps"]
            axes.plot(range(1, len(gaps) + 1), gaps, color=colour, label=f"{label} the switch")
        axes.set_title(row["network"])
        axes.set_yscale("symlog", linthresh=1e-6)
        axes.set(ylim=(-3e-7, 100), yticks=[0, 1e-6, 1e-4, 1e-2, 1, 100])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("training step")
    figure.supylabel("difference between the two runs' losses")
    (ROOT / PLOT).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(ROOT / PLOT)
    return f""":::{{figure}} /{PLOT}
:alt: One panel for each network. In each, a red line rises from zero and a blue one stays there.

Two seeded float32 runs of each network. Without the switch their losses part, and with it they are
equal at every step. Where PyTorch refuses to train without it, the error was made a warning.
:::"""
