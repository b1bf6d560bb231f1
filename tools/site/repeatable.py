"""The tables of PyTorch's own operators: what each does as it comes, and with our routes."""

from inbounds.patching.repeatable import REPEATABLE
from inbounds.patching.rows import AtenRoute
from tools.site.tables import Row, directive, environment, load, table

MODES = ("default", "flag", "ours")
SLOW = 2  # times the default's time, from which PyTorch's deterministic mode is called slow


def speed_up(row: Row) -> float:
    return row["ms"]["default"] / row["ms"]["ours"]


def is_missed(row: Row) -> bool:
    return row["target"] is not None and speed_up(row) < row["target"]


def case(row: Row) -> str:
    return f"{row['case']}<br><small>{' × '.join(map(str, row['shape']))}</small>"


def in_pytorchs_mode(row: Row) -> str:
    behaviour, ms = row["behaviour"]["flag"], row["ms"]
    if behaviour != "repeats":
        return "**drifts**" if behaviour == "drifts" else behaviour
    word = "slow" if ms["flag"] > SLOW * ms["default"] else "repeats"
    return f"{word}<br><small>{ms['flag']:.3g} ms</small>"


def against_the_target(row: Row) -> str:
    notes = ["{:.2f} to {:.2f}".format(*row["spread"])]
    if is_missed(row):
        notes.append(f"**misses** {row['target']:g}×")
    return f"{speed_up(row):.2f}×<br><small>{'<br>'.join(notes)}</small>"


def listed(title: str, names: list[str]) -> str:
    return f":::{{dropdown}} {title}\n{', '.join(f'`{name}`' for name in names)}\n:::"


@directive
def route_table(route: str) -> str:
    rows = [
        [
            case(row),
            f"{row['behaviour']['default']}<br><small>{row['ms']['default']:.3g} ms</small>",
            in_pytorchs_mode(row),
            against_the_target(row),
        ]
        for row in load("repeatable")["rows"]
        if row["route"] == route
    ]
    operators = [r.target for r in REPEATABLE if isinstance(r, AtenRoute) and r.name == route]
    header = ["Case", "By default", "PyTorch's mode", "Our speed-up"]
    replaced = listed("The operators that are replaced", list(dict.fromkeys(operators)))
    return f"{table(header, rows, 'speed')}\n\n{replaced}"


@directive
def route_targets() -> str:
    results = load("repeatable")
    tuned = [row for row in results["rows"] if row["target"] is not None]
    met = sum(not is_missed(row) for row in tuned)
    return f"**{met} of the {len(tuned)} cases with a target meet it.** {environment(results)}"


def short(row: Row) -> str:
    return row["name"].removeprefix("nn.functional.").removeprefix("torch.ops.aten.")


def compiled(row: Row) -> str:
    outcome = row.get("compiled", "not run")
    return "not compiled" if outcome.startswith("does not compile") else outcome


@directive
def sweep_table() -> str:
    results = load("sweep")
    examined = [row for row in results["rows"] if row["inputs"]]
    others = [row for row in results["rows"] if not row["inputs"]]
    plain = [row for row in examined if all(row[mode] == "repeats" for mode in MODES)]
    notable = sorted((row for row in examined if row not in plain), key=short)
    uncompiled = [row for row in examined if compiled(row) == "not compiled"]

    def ours(row: Row) -> str:
        if row.get("has_unwritten_output"):
            return "its padding differs"
        return row["ours"] + f"; compiled: {compiled(row)}" * (compiled(row) != row["ours"])

    rows = [[f"`{short(row)}`", row["default"], row["flag"], ours(row)] for row in notable]
    parts = [
        f"Of {len(results['rows'])} entries, {len(examined)} were examined. These {len(notable)} "
        f"drift or raise in stock PyTorch. {environment(results)}",
        table(["Operator", "By default", "PyTorch's mode", "Ours"], rows, "speed"),
        listed(f"The {len(plain)} that repeated in every mode", [*map(short, plain)]),
        listed(f"The {len(uncompiled)} that did not compile", [*map(short, uncompiled)]),
        listed(f"The {len(others)} that were not examined", [*map(short, others)]),
    ]
    return "\n\n".join(parts)
