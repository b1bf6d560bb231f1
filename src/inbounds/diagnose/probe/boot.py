"""Where every Python process of a run begins, before its own first line.

Nothing here imports torch until the script does, so the script can still set variables first.
"""

import importlib
from pathlib import Path

from inbounds._base.imports import when_imported
from inbounds.diagnose.model.journal import Journal, read_plan
from inbounds.diagnose.probe import entropy
from inbounds.diagnose.probe.lifetime import Lifetime
from inbounds.diagnose.probe.seeds import Seeds


def start(folder: str) -> None:
    """Carry out the plan that the parent has left in this folder."""
    plan = read_plan(Path(folder))
    lifetime = Lifetime(Journal(Path(folder)))
    seeds = Seeds()
    if not any(request.needs_entropy for request in plan.requests):
        entropy.hold(lifetime)

    def on_torch(_: object) -> None:
        importlib.import_module(f"{__package__}.main").start(plan, lifetime, seeds)

    when_imported("torch", on_torch)
