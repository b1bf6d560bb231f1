"""The file that `--save` writes and `--against` reads. It holds digests, and no tensor."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.repeat.runs import Traces, by_name
from inbounds.repeat.trace import Trace

KIND, FORMAT = "inbounds repeat record", 1


class Record(NamedTuple):
    target: list[str]
    seed: int | None
    traces: Traces


def save(record: Record, path: Path, limit: int) -> None:
    """Each process's first `limit` steps. An earlier file is replaced only by a whole one."""
    contents = {
        "kind": KIND,
        "format": FORMAT,
        "target": record.target,
        "seed": record.seed,
        "processes": [_lines(trace, limit) for trace in record.traces.values()],
    }
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(json.dumps(contents, separators=(",", ":")) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _lines(trace: Trace, limit: int) -> list[Any]:
    lines, steps = [], 0
    for line in trace.lines:
        steps += line[0] == trace.unit
        if steps > limit:
            break
        if line[0] == trace.unit or line[0] not in ("step", "call"):
            lines.append(line)
    return lines


def load(path: Path) -> Record:
    """Raises ValueError, saying what is wrong with the file."""
    try:
        return _from_json(json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be used as a record: {error}") from None


def _from_json(contents: Any) -> Record:
    if not isinstance(contents, dict) or contents.get("kind") != KIND:
        raise ValueError("`inbounds repeat --save` did not write it")
    if contents.get("format") != FORMAT:
        raise ValueError(
            f"its `format` is {contents.get('format')!r}, and this version of inbounds reads "
            f"{FORMAT}. Upgrade inbounds"
        )
    for field, kinds in (("target", list), ("seed", int | None), ("processes", list)):
        if not isinstance(contents.get(field, ...), kinds):
            raise ValueError(f"`{field}` is missing or damaged")

    traces = [Trace() for _ in contents["processes"]]
    for trace, lines in zip(traces, contents["processes"], strict=True):
        for line in lines if isinstance(lines, list) else [lines]:
            trace.add(line)
    if not any(trace.steps for trace in traces):
        raise ValueError("`processes` has no steps")
    return Record(contents["target"], contents["seed"], by_name(traces))
