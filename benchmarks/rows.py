"""From measurements to the rows of `results.json`, with their verdicts, and a line for each."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from benchmarks.cases import FIRST_CALL_TARGET_S, SMALLEST_PEAK_MIB, Case
from benchmarks.jobs import OURS

Row = dict[str, Any]


def middle_half(values: Sequence[float]) -> list[float]:
    low, _, high = statistics.quantiles(values, n=4, method="inclusive")
    return [round(low, 4), round(high, 4)]


def timed_row(case: Case, sides: dict[str, Row], compiled: list[str] | None) -> Row:
    """`sides` is from `jobs.check_and_time`, and `compiled` from `jobs.compile_kernels`."""
    costs = {
        name: {
            "eager_ms": round(statistics.median(side["rounds_ms"]), 4),
            "eager_spread_ms": middle_half(side["rounds_ms"]),
            "peak_mib": side["peak_mib"],
        }
        for name, side in sides.items()
    }
    ours = costs.pop(OURS)
    fastest = min(costs, key=lambda name: costs[name]["eager_ms"])
    peer = costs.pop(fastest)
    rounds = zip(sides[fastest]["rounds_ms"], sides[OURS]["rounds_ms"], strict=True)
    speed_ups = [theirs / mine for theirs, mine in rounds]
    missed = {
        "time": peer["eager_ms"] / ours["eager_ms"] < (case.target or 0),
        "memory": ours["peak_mib"] > max(case.memory_target * peer["peak_mib"], SMALLEST_PEAK_MIB),
        "compilations": bool(compiled),
    }
    return {
        "operator": case.operator,
        "case": case.name,
        "shapes": case.shapes,
        "against_itself": case.against_itself,
        "target": case.target,
        "memory_target": case.memory_target,
        "missed": [what for what, is_missed in missed.items() if is_missed],
        "spread": middle_half(speed_ups),
        "rounds": len(speed_ups),
        "compilations": None if compiled is None else dict(Counter(compiled)),
        "ours": ours,
        "peer": {"name": fastest, **peer},
        "slower_peers": costs,
    }


def first_call_row(case: Case, seconds: float) -> Row:
    return {
        "operator": case.operator,
        "case": case.name,
        "seconds": round(seconds, 2),
        "target": FIRST_CALL_TARGET_S,
        "missed": ["time"] if seconds > FIRST_CALL_TARGET_S else [],
    }


def verdict(row: Row) -> str:
    return f"MISSED {', '.join(row['missed'])}" if row["missed"] else "met"


def pair(row: Row, key: str, digits: int = 3) -> str:
    peer, ours = (float(f"{row[side][key]:.{digits}g}") for side in ("peer", "ours"))
    return f"{peer:g}/{ours:g}"


def timed_line(row: Row) -> str:
    speed_up, (low, high) = row["peer"]["eager_ms"] / row["ours"]["eager_ms"], row["spread"]
    target = f"target {row['target']:.3g}" if row["target"] else "no target"
    parts = [
        f"{speed_up:.2f}x ({low:.2f}-{high:.2f}) of {row['peer']['name']}, {target}",
        f"{pair(row, 'eager_ms')} ms",
        f"{pair(row, 'peak_mib')} MiB",
    ]
    if row["compilations"] is not None:
        parts.append(f"{sum(row['compilations'].values())} compilations")
    return "; ".join([*parts, verdict(row)])


def profiled_line(row: Row) -> str:
    return f"{pair(row, 'gpu_ms')} ms; {pair(row, 'launches', 6)} launches"


def first_call_line(row: Row) -> str:
    return f"{row['seconds']:.2f} s, target {row['target']}; {verdict(row)}"
