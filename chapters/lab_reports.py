"""What `inbounds diagnose` says about a chapter's script, in a form fit for a page."""

import json
from pathlib import Path
from typing import Any

import lab

from inbounds.diagnose import Report, diagnose

CHAPTERS = Path(__file__).resolve().parent


def diagnosed(script: Path, *args: object) -> Report:
    """Run the diagnosis and print it, with each path cut down to its file name."""
    usual_allocator = dict.fromkeys(lab.ALLOCATOR_SETTINGS)
    report = diagnose(script, *args, env=usual_allocator, progress=None)
    data = json.loads(report.to_json(), object_hook=_quote_only_our_own)
    report = Report.from_json(lab.without_paths(json.dumps(data)))
    print(report)
    return report


def _quote_only_our_own(entry: dict[str, Any]) -> dict[str, Any]:
    if "source" in entry:
        file = Path(entry["file"]).resolve()
        entry["file"] = file.name
        if CHAPTERS not in file.parents or "site-packages" in file.parts:
            entry["source"] = ""
    return entry
